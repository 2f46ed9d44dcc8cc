"""Tells how far along a run is, and whether it has reached a limit or the end of an interval."""

from rollcast_learner.core.episode_tracker import RECENT_EPISODES
from rollcast_learner.core.stats import RunStats, TrainingStats
from rollcast_learner.training.config import LimitsConfig, PoliciesConfig


def progress(config: LimitsConfig, stats: TrainingStats) -> float:
    """Returns the share of the run that is done, by whichever limit is nearest."""
    return min(1.0, max(_shares(config, stats).values()))


def stop_reason(config: PoliciesConfig, stats: RunStats) -> str | None:
    """Returns the config key of a limit that has been reached, if there is one."""
    score = _score(config, stats)
    if score is not None and config.stop_at is not None and score >= config.stop_at:
        return "stop_at"
    return next((key for key, done in _shares(config, stats.training).items() if done >= 1), None)


def explain(reason: str, config: PoliciesConfig) -> str:
    """Returns a stop reason in words."""
    if reason == "stop_at":
        return f"the mean {'evaluation ' * config.eval.enabled}return reached {config.stop_at:g}"
    if reason == "callback":
        return "a callback asked for it"
    if reason == "interrupted":
        return "the learner was interrupted"
    return f"the limit of {getattr(config, reason):,.12g} {reason.removeprefix('max_')} was reached"


def _score(config: PoliciesConfig, stats: RunStats) -> float | None:
    """Returns what `stop_at` is compared with, once there is a fair sample of episodes."""
    if config.eval.enabled:
        return stats.evaluation.mean_return
    if config.curricula:
        return stats.training.final_lesson_return
    fair = stats.episodes.coverage.is_fair(stats.training.steps, stats.all_envs)
    enough = len(stats.episodes.recent_returns) >= RECENT_EPISODES
    return stats.episodes.mean_return if fair and enough else None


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
