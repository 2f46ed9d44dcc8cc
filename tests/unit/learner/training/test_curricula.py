"""When a curriculum moves on to its next lesson."""

import rollcast
from rollcast_common.data.steps import Episodes
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.watchers.curricula import Curricula
from rollcast_learner.training.watchers.stopping import stop_reason


class School:
    def __init__(self, **settings):
        self.config, self.stats, self.sent = rollcast.Config(steps=100, **settings), RunStats(), []
        self.curricula = Curricula(self.config, self.stats, SeedAllocator(0), self.receive)
        self.curricula.start()

    def receive(self, command):
        self.sent.append(command.lesson)

    def play(self, *returns, under=-1, policy="default"):
        """Episodes that began under one of the lessons that were sent. Returns the lessons."""
        lessons = [self.sent[under].revision] * len(returns)
        self.curricula.add_episodes(
            Episodes([*returns], [1] * len(returns), lessons=lessons), policy
        )
        return list(self.stats.training.lessons.values())


def curriculum(name="x", **settings):
    return {
        "parameters": {name: [0, 1, 2]},
        "thresholds": [5, 5],
        "min_lesson_length": 2,
    } | settings


def test_a_lesson_ends_when_the_mean_of_its_latest_episodes_exceeds_the_threshold():
    school = School(curricula={"a": curriculum()})
    assert school.play(9) == [0]
    assert school.play(1) == [0]
    assert school.play(float("nan"), 9) == [0]
    assert school.play(2) == [1]
    assert [lesson.parameters for lesson in school.sent] == [{"x": 0}, {"x": 1}]


def test_only_a_curriculums_own_change_of_lesson_discards_episodes():
    slow = curriculum("y", min_lesson_length=6)
    school = School(curricula={"quick": curriculum(), "slow": slow})
    assert school.play(9, 9, 9, 9, 9) == [1, 0]
    assert school.play(9, under=0) == [1, 1]
    assert school.play(9, 9, under=1) == [2, 1]
    assert school.sent[-1].parameters == {"x": 2, "y": 1}


def test_the_shortest_episodes_of_a_large_fleet_do_not_end_a_lesson():
    school = School(curricula={"a": curriculum(min_lesson_length=10)})
    school.stats.fleet.envs = 100
    assert school.play(*[9] * 60) == [0]
    school.stats.training.steps = 200  # The rest are in episodes that go on.
    assert school.play(*[9] * 60) == [0]
    assert school.play(*[0] * 30) == [0]
    assert school.play(*[9] * 6) == [1]


def test_smoothing_delays_an_advance():
    school = School(curricula={"a": curriculum(smoothing=0.5, min_lesson_length=1)})
    assert [school.play(earned) for earned in (0, 8, 8)] == [[0], [0], [1]]  # 0, 4, 6


def test_only_the_named_policys_episodes_count_and_never_a_frozen_ones_by_default():
    school = School(
        policies={"red": {}, "blue": {"frozen": True}},
        curricula={"a": curriculum(policy=["blue", None])},
    )
    assert school.play(9, 9, policy="red") == [0]
    assert school.play(9, 9, policy="blue") == school.play(9, 9, policy="blue") == [1]
    assert school.play(9, 9, policy="red") == [2]


def test_progress_needs_the_least_length_too():
    school = School(curricula={"a": curriculum(measure="progress", thresholds=[0.2, 0.5])})
    school.stats.training.progress = 0.3
    assert [school.play(0), school.play(0), school.play(0, 0)] == [[0], [1], [1]]


def test_stop_at_is_for_the_last_lesson_alone():
    school = School(curricula={"a": curriculum(min_lesson_length=150)}, lesson=1, stop_at=8)
    assert school.play(*[9] * 300) == [2] and stop_reason(school.config, school.stats) is None
    school.play(*[9] * 100)
    assert stop_reason(school.config, school.stats) == "stop_at"
