"""How far along a run is, how fast it goes, and when it is over."""

import logging
from collections import deque

from rollcast_learner.core.episode_tracker import RECENT_EPISODES
from rollcast_learner.core.stats import RunStats, TrainingStats
from rollcast_learner.training.config import LimitsConfig, PoliciesConfig
from rollcast_learner.training.trainer import BatchStats

log = logging.getLogger("rollcast")

# Episodes are taken to be endless if none has ended in this many steps of each env, or share of
# the run.
_ENDLESS_STEPS = 1500
_ENDLESS_SHARE = 0.2
# The current speed is measured between updates, in marks at least this far apart and over at least
# this long. After this many of their usual gaps without one, it begins to fall.
_OVERDUE = 2
_WINDOW_SECONDS = 5.0
_MARK_SECONDS = 0.5


def progress(config: LimitsConfig, stats: TrainingStats) -> float:
    """The share that is done of whichever limit is nearest."""
    return min(1.0, max(_shares(config, stats).values()))


def stop_reason(config: PoliciesConfig, stats: RunStats) -> str | None:
    """The config key of a limit that has been reached."""
    fair = stats.episodes.coverage.is_fair(stats.training.steps, stats.all_envs)
    enough = fair and len(stats.episodes.recent_returns) >= RECENT_EPISODES
    training_score = stats.episodes.mean_return if enough else None
    if config.curricula:
        training_score = stats.training.final_lesson_return
    score = stats.evaluation.mean_return if config.eval.enabled else training_score
    solved = config.stop_at is not None and score is not None and score >= config.stop_at
    reached = (key for key, share in _shares(config, stats.training).items() if share >= 1)
    return (
        "stop_at"
        if solved
        else next(reached, "callback" if stats.training.stop_requested else None)
    )


def explain(reason: str, config: PoliciesConfig) -> str:
    if reason == "stop_at":
        return f"the mean {'evaluation ' * config.eval.enabled}return reached {config.stop_at:g}"
    if reason == "callback":
        return "a callback asked for it"
    if reason in ("interrupted", "failed"):
        return "the learner was interrupted" if reason == "interrupted" else "the learner failed"
    return f"the limit of {getattr(config, reason):,.12g} {reason.removeprefix('max_')} was reached"


def _shares(config: LimitsConfig, stats: TrainingStats) -> dict[str, float]:
    done = {"steps": stats.steps, "updates": stats.updates, "max_seconds": stats.seconds}
    return {key: count / limit for key, count in done.items() if (limit := getattr(config, key))}


class Interval:
    """Comes due whenever steps, updates or seconds pass a multiple of their interval."""

    def __init__(
        self, stats: TrainingStats, steps: int | None, updates: int | None, seconds: float | None
    ) -> None:
        self._stats = stats
        self._intervals = (steps, updates, seconds)
        self._last = self._position()

    def due(self) -> bool:
        marks = zip(self._intervals, self._position(), self._last, strict=True)
        return any(interval and now // interval > then // interval for interval, now, then in marks)

    def restart(self) -> None:
        self._last = self._position()

    def _position(self) -> tuple[int, int, float]:
        return self._stats.steps, self._stats.updates, self._stats.seconds


class ProgressTracker:
    """Keeps the stats' counters, rates and lag up to date."""

    def __init__(self, config: PoliciesConfig, stats: RunStats) -> None:
        self._config = config
        self._stats = stats
        self._total_lag = 0
        self._warned = False
        self._updated = False
        self._first: tuple[float, int] | None = None
        self._last = (0.0, 0)
        self._marks: deque[tuple[float, int, float, int]] = deque()

    def count(self, policy: str, intakes: list[BatchStats]) -> None:
        """One update, with what each rank brought to it."""
        stats = self._stats.training
        for score in (stats, stats.policy(policy)):
            score.updates += 1
            score.steps += sum(intake.steps for intake in intakes)
        for intake in intakes:
            stats.peak_lag = max(stats.peak_lag, intake.max_lag)
            self._total_lag += intake.total_lag
        self._last = stats.seconds, stats.steps
        self._first = self._first or self._last
        self._updated = True

    def refresh(self) -> None:
        stats, marks = self._stats.training, self._marks
        now, stats.progress = stats.seconds, progress(self._config, stats)
        if self._first is None:
            return
        if self._updated and (not marks or now - marks[-1][0] >= _MARK_SECONDS):
            marks.append((now, stats.steps, stats.progress, self._total_lag))
        self._updated = False
        while len(marks) > 3 and marks[-1][0] - marks[1][0] > _WINDOW_SECONDS:
            marks.popleft()
        then, steps, share, total_lag = marks[0]
        end = marks[-1] if len(marks) > 1 else (self._last[0], stats.steps, stats.progress)
        if end[1] > steps and (span := end[0] - then) > 0:
            gap = max(_MARK_SECONDS, span / max(1, len(marks) - 1))
            overdue = max(0.0, now - self._last[0] - _OVERDUE * gap)
            stats.steps_per_second = (
                (end[1] - steps) / span * max(0.0, 1 - overdue / max(span, gap))
            )
            rate = (stats.progress - share) / (now - then) if overdue else (end[2] - share) / span
            stats.seconds_left = (1 - stats.progress) / rate if rate > 0 else None
        if stats.steps > steps:
            stats.lag = (self._total_lag - total_lag) / (stats.steps - steps)

    def warn_of_endless_episodes(self) -> None:
        """Logs once if the run waits for returns, and no episode ends."""
        stats, config = self._stats, self._config
        if self._warned or stats.episodes.count or not stats.fleet.envs:
            return
        waiting = ["--stop-at cannot fire"] * (
            config.stop_at is not None and not config.eval.enabled
        )
        waiting += ["no lesson can end by its reward"] * any(
            course.thresholds and "reward" in course.measure for course in config.curricula.values()
        )
        each = stats.training.steps // stats.fleet.envs
        if waiting and (each >= _ENDLESS_STEPS or stats.training.progress >= _ENDLESS_SHARE):
            self._warned = True
            log.warning(
                "No episode has ended after %s steps of each env. Until one does there is no "
                "return, so %s. If episodes never end, set env.max_episode_steps.",
                f"{each:,}",
                " and ".join(waiting),
            )

    def overall_steps_per_second(self) -> float | None:
        """From the end of this start's first update to the end of its last."""
        if self._first is None or self._last[0] <= self._first[0]:
            return None
        return (self._last[1] - self._first[1]) / (self._last[0] - self._first[0])
