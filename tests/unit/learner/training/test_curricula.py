"""When a curriculum moves on to its next lesson."""

import random
from pathlib import Path

import numpy as np
import pytest

import rollcast
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_common.data.steps import Episodes
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.app.config.launch import prepare
from rollcast_learner.core.stats import RunStats
from rollcast_learner.storage.starts import Starts
from rollcast_learner.training.curricula import Curricula
from rollcast_learner.training.limits import stop_reason
from support.cases import cases
from support.paths import EXAMPLES
from support.processes import ENDLESS, metrics_of, sets, wait_until


class School:
    def __init__(self, **settings):
        self.config, self.stats, self.sent = rollcast.Config(steps=100, **settings), RunStats(), []
        self.curricula = Curricula(self.config, self.stats, Starts(0), self.sent.append)
        self.curricula.start()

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


def test_episodes_of_an_earlier_lesson_do_not_count_but_another_curriculums_change_is_no_matter():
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


def test_samplers_draw_what_they_say():
    given = {
        "u": {"uniform": [2, 4]},
        "g": {"gaussian": [10, 2]},
        "r": {"ranges": [[0, 1], [5, 8]]},
    }
    chance = random.Random(0)
    draws = [Lesson(0, given | {"c": [1, "a"]}).draw(chance) for _ in range(4000)]
    u, g, r = (np.array([draw[name] for draw in draws]) for name in given)
    assert 2 <= u.min() < 2.01 and 3.99 < u.max() <= 4 and draws[0]["c"] == [1, "a"]
    assert (g.mean(), g.std()) == pytest.approx((10, 2), abs=0.1)
    assert not ((r > 1) & (r < 5)).any() and (r > 5).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("vectorize", ["auto", "subprocess"])
def test_an_episode_has_the_parameters_and_the_revision_of_its_start(vectorize):
    curriculum = CurrentLesson(Lesson(7, {"low": 0.01, "high": 0.01}))
    pool = EnvPool(EnvSpec("CartPole-v1", vectorize=vectorize), 1, curriculum=curriculum)
    (envs,) = pool.batches(1)
    starts = [envs.reset(0).observation["observation"][0, 0]]
    curriculum.lesson = Lesson(8, {"low": 0.02, "high": 0.02})
    while len(starts) < 3:
        step = envs.step({"action": np.zeros(1, np.int64)})
        starts += list(step.observation["observation"][step.kind == 1, 0])
    pool.close()
    assert starts == pytest.approx([0.01, 0.02, 0.02]) and envs.episodes.take().lessons == [7, 8]


def test_a_vector_env_that_resets_itself_is_refused():
    with pytest.raises(rollcast.UsageError, match="parameters cannot reach"):
        EnvPool(EnvSpec("ALE/Pong-v5"), 1, curriculum=CurrentLesson(Lesson(0, {"x": 1}))).batches(1)


@cases(
    ("text", "words"),
    {
        "too few values": (
            "{parameters: {x: [1, 2]}, thresholds: [1, 2]}",
            r"3 lesson\(s\), but x has 2 value",
        ),
        "unknown policy": (
            "{parameters: {x: 1}, policy: red}",
            "names the policy 'red', which is unknown",
        ),
        "unknown sampler": ("{parameters: {x: {unifrom: [1, 2]}}}", "is no sampler"),
        "reversed range": ("{parameters: {x: {uniform: [2, 1]}}}", "a high below its low"),
        "progress over 1": (
            "{parameters: {x: [1, 2]}, thresholds: [50], measure: progress}",
            "from 0 to 1",
        ),
        "typo": ("{parameters: {x: [1, 2]}, treshold: 1}", "Did you mean 'thresholds'"),
        "parameter set twice": (
            "{parameters: {x: 1}}\n  b: {parameters: {x: 2}}",
            "both a and b set x",
        ),
    },
)
def test_a_bad_curriculum_is_refused(text, words):
    Path("run.yaml").write_text(f"curricula:\n  a: {text}\n")
    with pytest.raises(rollcast.UsageError, match=rf"run.yaml:\d.*{words}"):
        prepare(Path("run.yaml"), [])


def test_the_example_is_learned_lesson_by_lesson_and_a_resumed_run_keeps_its_place():
    doors = {"env": f"{EXAMPLES / 'doors_env.py'}:Doors", "run_dir": "run", "metrics_port": 0}
    summary = rollcast.train(EXAMPLES / "doors.yaml", **doors, steps=1e6, stop_at=0.8, seed=0)
    assert (summary.stop_reason, summary.lessons) == ("stop_at", {"length": 3})
    assert metrics_of("run")[-1]["lesson/length"] == 3
    assert max(rollcast.evaluate("run").lengths) == 12
    assert max(rollcast.evaluate("run", lesson=0).lengths) == 1

    again = rollcast.train(run_dir="run", resume=True)
    assert (again.stop_reason, again.steps, again.lessons) == (
        "stop_at",
        summary.steps,
        {"length": 3},
    )
    assert rollcast.train(run_dir="run", resume=True, updates=1, lesson=1).lessons == {"length": 1}


def test_an_actor_that_joins_late_gets_the_current_lesson(start):
    lessons = "{pay: {parameters: {bonus: [0, 100]}, thresholds: [-1], min_lesson_length: 5}}"
    settings = sets(env="toy_agents:Crowd", env__kwargs="{kinds: [cat]}", curricula=lessons)
    learner = start("learner", *ENDLESS, *settings, "--debug", "--inference=central")
    first = start("actor", "--learner", learner.address, "--trust-learner")
    wait_until(lambda: learner.metric("lesson/pay") == 1, "the second lesson")
    first.kill()
    start("actor", "--learner", learner.address, "--trust-learner")
    assert float(learner.expect(r"return (\S+), length \d+, actor 2\.")[1]) >= 100
