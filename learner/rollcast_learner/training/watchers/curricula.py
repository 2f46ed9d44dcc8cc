"""Keeps track of each curriculum's lesson, and moves it on when its threshold is passed."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.lessons import Lesson
from rollcast_common.logs import log
from rollcast_learner.core.config.task import CurriculumConfig, TaskConfig, for_lesson
from rollcast_learner.core.episode_tracker import RECENT_EPISODES, Coverage
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.stats import PolicyStats, RunStats
from rollcast_learner.serving.messages import SetLesson
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.watcher import TurnPlan, Watcher

_REVISIONS_PER_INCARNATION = 1 << 32


class _Window(Coverage):
    """Holds the latest returns since some step, and tells whether they are a fair sample yet."""

    def __init__(self, size: int, steps: int) -> None:
        self.returns: deque[float] = deque(maxlen=size)
        super().__init__(steps)

    @property
    def mean(self) -> float:
        return math.fsum(self.returns) / len(self.returns)

    def add(self, earned: float, length: int) -> None:
        self.returns.append(earned)
        self.count(1, length)


class _Curriculum:
    """One curriculum's lesson, and the returns that were earned in it."""

    def __init__(self, config: CurriculumConfig, stats: RunStats, lesson: int) -> None:
        self.config = config
        self._stats = stats
        self.enter(lesson, since=0)

    def enter(self, lesson: int, since: int) -> None:
        self.lesson = lesson
        self.since = since
        """Episodes that began before this many advances of the run's curricula do not count."""
        self.policy = for_lesson(self.config.policy, lesson)
        self.min_episodes = for_lesson(self.config.min_lesson_length, lesson)
        self.window = _Window(max(1, self.min_episodes), self._steps())
        self.reward: float | None = None

    def add(self, earned: float, length: int) -> None:
        self.window.add(earned, length)
        if len(self.window.returns) >= self.min_episodes:
            mean, kept = self.window.mean, for_lesson(self.config.smoothing, self.lesson)
            self.reward = mean if self.reward is None else kept * self.reward + (1 - kept) * mean

    def passed(self) -> str | None:
        """Returns in words why the lesson is over, or None if it is not."""
        config, lesson, stats = self.config, self.lesson, self._stats
        if lesson == config.last_lesson or len(self.window.returns) < self.min_episodes:
            return None
        measure = for_lesson(config.measure, lesson)
        if measure == "reward" and not self.window.is_fair(self._steps(), _all_envs(stats)):
            return None
        value = self.reward if measure == "reward" else stats.training.progress
        if value is None or value <= config.thresholds[lesson]:
            return None
        return f"{measure} {value:.4g} is above {config.thresholds[lesson]:g}"

    def _steps(self) -> int:
        stats = self._stats.training
        return (stats.policies.get(self.policy, PolicyStats()) if self.policy else stats).steps


@dataclass
class Curricula(Watcher):
    """Moves the curricula on by the leader's episodes. Other ranks take lessons from its plan."""

    config: TaskConfig
    stats: RunStats
    seeds: SeedAllocator
    send: Callable[[SetLesson], None]

    def __post_init__(self) -> None:
        config, stats = self.config, self.stats
        first = config.lessons_at(config.lesson or 0)
        self._curricula = {
            name: _Curriculum(c, stats, first[name]) for name, c in config.curricula.items()
        }
        self._final = _Window(RECENT_EPISODES, 0)
        """The returns of the episodes that began after the last advance."""

    def start(self) -> None:
        """Sets the first lessons. Call it once the incarnation is known, and before actors join."""
        for name, each in self._curricula.items():
            log.info("The curriculum %s is at %s.", name, _describe(each))
        self._announce()

    def add_episodes(self, episodes: Episodes, policy: str) -> None:
        """Ignores episodes from before this start, and from actors that know no lessons."""
        base = self.seeds.incarnation * _REVISIONS_PER_INCARNATION
        frozen, stats = self.config.is_frozen(policy), self.stats
        ended = zip(episodes.returns, episodes.lengths, episodes.lessons, strict=False)
        for earned, length, revision in ended:
            if not is_valid_number(earned):
                continue
            for each in self._curricula.values():
                counts = policy == each.policy if each.policy else not frozen
                if counts and revision >= base + each.since:
                    each.add(earned, length)
            if not frozen and revision >= base + self._advances():
                self._final.add(earned, length)
            self.advance()
        full = len(self._final.returns) == RECENT_EPISODES
        if full and self._at_last() and self._final.is_fair(stats.training.steps, _all_envs(stats)):
            stats.training.final_lesson_return = self._final.mean

    def advance(self) -> None:
        for name, each in self._curricula.items():
            if why := each.passed():
                each.enter(each.lesson + 1, self._advances() + 1)
                self._final = _Window(RECENT_EPISODES, self.stats.training.steps)
                self.stats.restart_trends()
                log.info("The curriculum %s moves on to %s, as %s.", name, _describe(each), why)
                self._announce()

    def propose(self, plan: TurnPlan) -> None:
        plan.lessons = self.stats.training.lessons

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.lessons != self.stats.training.lessons:
            for name, lesson in plan.lessons.items():
                self._curricula[name].enter(lesson, 0)
            self._announce()

    def get_state(self) -> dict[str, Any]:
        courses = {
            name: {"lesson": c.lesson, "returns": [*c.window.returns], "reward": c.reward}
            for name, c in self._curricula.items()
        }
        return {"courses": courses, "final_return": self.stats.training.final_lesson_return}

    def resume(self, state: dict[str, Any], first_lesson: int | None) -> None:
        """Restores `state`, unless the config's `lesson` is no longer `first_lesson`."""
        saved = state.get("courses", {}) if self.config.lesson == first_lesson else {}
        self._final = _Window(RECENT_EPISODES, self.stats.training.steps)
        for name, each in self._curricula.items():
            own = saved.get(name, {"lesson": each.lesson, "returns": [], "reward": None})
            each.enter(min(own["lesson"], each.config.last_lesson), 0)
            each.window.returns.extend(own["returns"])
            each.reward = own["reward"]
        if saved and saved.keys() == self._curricula.keys() and self._at_last():
            self.stats.training.final_lesson_return = state["final_return"]

    def _at_last(self) -> bool:
        return all(c.lesson == c.config.last_lesson for c in self._curricula.values())

    def _advances(self) -> int:
        return sum(each.lesson for each in self._curricula.values())

    def _announce(self) -> None:
        lessons = {name: curriculum.lesson for name, curriculum in self._curricula.items()}
        self.stats.training.lessons = lessons
        if self._curricula:
            revision = self.seeds.incarnation * _REVISIONS_PER_INCARNATION + self._advances()
            self.send(SetLesson(Lesson(revision, self.config.parameters_of(lessons))))


def _all_envs(stats: RunStats) -> int:
    """Returns at least 1, or a resumed run without actors would take any sample as fair."""
    return max(1, stats.all_envs)


def _describe(curriculum: _Curriculum) -> str:
    config, lesson = curriculum.config, curriculum.lesson
    values = ", ".join(f"{k}: {v}" for k, v in config.values(lesson).items())
    return f"lesson {lesson} of 0 to {config.last_lesson} ({values})"
