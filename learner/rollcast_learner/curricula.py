"""Which lesson each curriculum is at, and when it moves on."""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from rollcast_common.lessons import Lesson
from rollcast_common.steps import Episodes
from rollcast_learner.checkpoints.starts import Starts
from rollcast_learner.config.policies import CurriculumConfig, of_lesson
from rollcast_learner.config.run import Config
from rollcast_learner.experience.screening import is_sound
from rollcast_learner.reporting.stats import RECENT_EPISODES, Stats

log = logging.getLogger("rollcast")

_REVISIONS_PER_INCARNATION = 1 << 32


class _Course:
    """One curriculum's standing."""

    def __init__(self, config: CurriculumConfig, lesson: int) -> None:
        self.config = config
        self.enter(lesson, since=0)

    def enter(self, lesson: int, since: int) -> None:
        self.lesson = lesson
        self.since = since
        """Episodes that began before this many advances of the run's curricula do not count."""
        self.length = of_lesson(self.config.min_lesson_length, lesson)
        self.returns: deque[float] = deque(maxlen=max(1, self.length))
        self.reward: float | None = None

    def add(self, earned: float) -> None:
        self.returns.append(earned)
        if len(self.returns) >= self.length:
            mean = math.fsum(self.returns) / len(self.returns)
            kept = of_lesson(self.config.smoothing, self.lesson)
            self.reward = mean if self.reward is None else kept * self.reward + (1 - kept) * mean

    def passed(self, progress: float) -> str | None:
        """What has ended the lesson, in words."""
        config, lesson = self.config, self.lesson
        if lesson == config.last_lesson or len(self.returns) < self.length:
            return None
        measure = of_lesson(config.measure, lesson)
        value = self.reward if measure == "reward" else progress
        if value is None or value <= config.thresholds[lesson]:
            return None
        return f"{measure} {value:.4g} is above {config.thresholds[lesson]:g}"


class Curricula:
    """The leader's decides. Those of other ranks `follow` it."""

    def __init__(
        self, config: Config, stats: Stats, starts: Starts, on_lesson: Callable[[Lesson], None]
    ) -> None:
        self._config = config
        self._stats = stats
        self._starts = starts
        self._on_lesson = on_lesson
        first = config.lessons(config.lesson or 0)
        self._courses = {name: _Course(c, first[name]) for name, c in config.curricula.items()}
        self._final_returns: deque[float] = deque(maxlen=RECENT_EPISODES)

    def start(self) -> None:
        """Once the incarnation is known, and before any actor is let in."""
        for name, course in self._courses.items():
            log.info("The curriculum %s is at %s.", name, _describe(course))
        self._announce()

    def add_episodes(self, episodes: Episodes, policy: str) -> None:
        """One from before this start, or from an actor that knows no lessons, does not count."""
        base = self._starts.incarnation * _REVISIONS_PER_INCARNATION
        frozen, courses = self._config.is_frozen(policy), self._courses.values()
        for earned, revision in zip(episodes.returns, episodes.lessons, strict=False):
            if not is_sound(earned):
                continue
            for course in courses:
                wanted = of_lesson(course.config.policy, course.lesson)
                counts = policy == wanted if wanted else not frozen
                if counts and revision >= base + course.since:
                    course.add(earned)
            final = all(course.lesson == course.config.last_lesson for course in courses)
            if final and not frozen and revision >= base + max(c.since for c in courses):
                self._final_returns.append(earned)
            self.advance()
        if len(self._final_returns) == RECENT_EPISODES:
            self._stats.final_lesson_return = math.fsum(self._final_returns) / RECENT_EPISODES

    def advance(self) -> None:
        for name, course in self._courses.items():
            if why := course.passed(self._stats.progress):
                course.enter(course.lesson + 1, self._advances() + 1)
                log.info("The curriculum %s moves on to %s, as %s.", name, _describe(course), why)
                self._announce()

    def follow(self, lessons: dict[str, int]) -> None:
        if lessons != self._stats.lessons:
            for name, lesson in lessons.items():
                self._courses[name].enter(lesson, 0)
            self._announce()

    def get_state(self) -> dict[str, Any]:
        return {
            name: {"lesson": course.lesson, "returns": [*course.returns], "reward": course.reward}
            for name, course in self._courses.items()
        }

    def resume(self, state: dict[str, Any], first_lesson: int | None) -> None:
        """`first_lesson` is the run's `lesson` until now. A new one beats the checkpoint."""
        if self._config.lesson != first_lesson:
            return
        for name in self._courses.keys() & state.keys():
            course, saved = self._courses[name], state[name]
            course.enter(min(saved["lesson"], course.config.last_lesson), 0)
            course.returns.extend(saved["returns"])
            course.reward = saved["reward"]

    def _advances(self) -> int:
        return sum(course.lesson for course in self._courses.values())

    def _announce(self) -> None:
        self._stats.lessons = {name: course.lesson for name, course in self._courses.items()}
        if self._courses:
            revision = self._starts.incarnation * _REVISIONS_PER_INCARNATION + self._advances()
            self._on_lesson(Lesson(revision, self._config.parameters(self._stats.lessons)))


def _describe(course: _Course) -> str:
    values = ", ".join(f"{k}: {v}" for k, v in course.config.values(course.lesson).items())
    return f"lesson {course.lesson} of {course.config.last_lesson} ({values})"
