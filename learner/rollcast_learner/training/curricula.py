"""Which lesson each curriculum is at, and when it moves on."""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from rollcast_common.data.steps import Episodes
from rollcast_common.envs.lessons import Lesson
from rollcast_learner.core.config.curricula import CurriculumConfig, for_lesson
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.core.episode_tracker import RECENT_EPISODES, Coverage
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.stats import PolicyStats, RunStats
from rollcast_learner.storage.seeds import SeedAllocator

log = logging.getLogger("rollcast")

_REVISIONS_PER_INCARNATION = 1 << 32


class _Window(Coverage):
    """The latest returns since some moment, and whether they are a fair sample yet."""

    def __init__(self, size: int, steps: int) -> None:
        self.returns: deque[float] = deque(maxlen=size)
        super().__init__(steps)

    @property
    def mean(self) -> float:
        return math.fsum(self.returns) / len(self.returns)

    def add(self, earned: float, length: int) -> None:
        self.returns.append(earned)
        self.count(1, length)


class _Course:
    """One curriculum's standing."""

    def __init__(self, config: CurriculumConfig, stats: RunStats, lesson: int) -> None:
        self.config = config
        self._stats = stats
        self.enter(lesson, since=0)

    def enter(self, lesson: int, since: int) -> None:
        self.lesson = lesson
        self.since = since
        """Episodes that began before this many advances of the run's curricula do not count."""
        self.policy = for_lesson(self.config.policy, lesson)
        self.length = for_lesson(self.config.min_lesson_length, lesson)
        self.window = _Window(max(1, self.length), self._steps())
        self.reward: float | None = None

    def add(self, earned: float, length: int) -> None:
        self.window.add(earned, length)
        if len(self.window.returns) >= self.length:
            mean, kept = self.window.mean, for_lesson(self.config.smoothing, self.lesson)
            self.reward = mean if self.reward is None else kept * self.reward + (1 - kept) * mean

    def passed(self) -> str | None:
        """What has ended the lesson, in words."""
        config, lesson, stats = self.config, self.lesson, self._stats
        if lesson == config.last_lesson or len(self.window.returns) < self.length:
            return None
        measure = for_lesson(config.measure, lesson)
        if measure == "reward" and not self.window.is_fair(self._steps(), _all_envs(stats)):
            return None
        value = self.reward if measure == "reward" else stats.training.progress
        if value is None or value <= config.thresholds[lesson]:
            return None
        return f"{measure} {value:.4g} is above {config.thresholds[lesson]:g}"

    def _steps(self) -> int:
        return (
            self._stats.training.policies.get(self.policy, PolicyStats())
            if self.policy
            else self._stats.training
        ).steps


class Curricula:
    """The leader's decides. Those of other ranks `follow` it."""

    def __init__(
        self,
        config: TaskConfig,
        stats: RunStats,
        starts: SeedAllocator,
        on_lesson: Callable[[Lesson], None],
    ) -> None:
        self._config = config
        self._stats = stats
        self._starts = starts
        self._on_lesson = on_lesson
        first = config.lessons_at(config.lesson or 0)
        self._courses = {
            name: _Course(c, stats, first[name]) for name, c in config.curricula.items()
        }
        self._final = _Window(RECENT_EPISODES, 0)
        """Of the episodes that began after the last advance."""

    def start(self) -> None:
        """Once the incarnation is known, and before any actor is let in."""
        for name, course in self._courses.items():
            log.info("The curriculum %s is at %s.", name, _describe(course))
        self._announce()

    def add_episodes(self, episodes: Episodes, policy: str) -> None:
        """One from before this start, or from an actor that knows no lessons, does not count."""
        base = self._starts.incarnation * _REVISIONS_PER_INCARNATION
        frozen, courses = self._config.is_frozen(policy), self._courses.values()
        stats = self._stats
        ended = zip(episodes.returns, episodes.lengths, episodes.lessons, strict=False)
        for earned, length, revision in ended:
            if not is_valid_number(earned):
                continue
            for course in courses:
                counts = policy == course.policy if course.policy else not frozen
                if counts and revision >= base + course.since:
                    course.add(earned, length)
            if not frozen and revision >= base + self._advances():
                self._final.add(earned, length)
            self.advance()
        full = len(self._final.returns) == RECENT_EPISODES
        if full and self._at_last() and self._final.is_fair(stats.training.steps, _all_envs(stats)):
            stats.training.final_lesson_return = self._final.mean

    def advance(self) -> None:
        for name, course in self._courses.items():
            if why := course.passed():
                course.enter(course.lesson + 1, self._advances() + 1)
                self._final = _Window(RECENT_EPISODES, self._stats.training.steps)
                log.info("The curriculum %s moves on to %s, as %s.", name, _describe(course), why)
                self._announce()

    def follow(self, lessons: dict[str, int]) -> None:
        if lessons != self._stats.training.lessons:
            for name, lesson in lessons.items():
                self._courses[name].enter(lesson, 0)
            self._announce()

    def get_state(self) -> dict[str, Any]:
        courses = {
            name: {"lesson": c.lesson, "returns": [*c.window.returns], "reward": c.reward}
            for name, c in self._courses.items()
        }
        return {"courses": courses, "final_return": self._stats.training.final_lesson_return}

    def resume(self, state: dict[str, Any], first_lesson: int | None) -> None:
        """`first_lesson` is the run's `lesson` until now. A new one beats the checkpoint."""
        saved = state.get("courses", {}) if self._config.lesson == first_lesson else {}
        self._final = _Window(RECENT_EPISODES, self._stats.training.steps)
        for name, course in self._courses.items():
            own = saved.get(name, {"lesson": course.lesson, "returns": [], "reward": None})
            course.enter(min(own["lesson"], course.config.last_lesson), 0)
            course.window.returns.extend(own["returns"])
            course.reward = own["reward"]
        if saved and saved.keys() == self._courses.keys() and self._at_last():
            self._stats.training.final_lesson_return = state["final_return"]

    def _at_last(self) -> bool:
        return all(c.lesson == c.config.last_lesson for c in self._courses.values())

    def _advances(self) -> int:
        return sum(course.lesson for course in self._courses.values())

    def _announce(self) -> None:
        self._stats.training.lessons = {
            name: course.lesson for name, course in self._courses.items()
        }
        if self._courses:
            revision = self._starts.incarnation * _REVISIONS_PER_INCARNATION + self._advances()
            self._on_lesson(
                Lesson(revision, self._config.parameters_of(self._stats.training.lessons))
            )


def without_scores(state: dict[str, Any]) -> dict[str, Any]:
    """What `Curricula.get_state` gave, with the lessons that were reached but no returns."""
    courses = state.get("courses", {}).items()
    blank = {name: course | {"returns": [], "reward": None} for name, course in courses}
    return {"courses": blank, "final_return": None}


def _all_envs(stats: RunStats) -> int:
    """A resumed run has none at first, and has seen nothing under this start."""
    return max(1, stats.all_envs)


def _describe(course: _Course) -> str:
    values = ", ".join(f"{k}: {v}" for k, v in course.config.values(course.lesson).items())
    return f"lesson {course.lesson} of 0 to {course.config.last_lesson} ({values})"
