"""Decides when to save a checkpoint."""

from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.storage.config import CheckpointConfig
from rollcast_learner.training.limits import Interval

_INTERIM_SHARE = 0.1
_MIN_INTERIM_SECONDS = 5.0
_MAX_SAVING_SHARE = 0.05


class CheckpointSchedule:
    """Follows the config's intervals, and adds interim checkpoints early in a run.

    Those come until `every_seconds` is a small share of the run, so that a kill loses little.
    """

    def __init__(self, config: CheckpointConfig, stats: TrainingStats) -> None:
        self._stats = stats
        self._interval = Interval(
            stats, config.every_steps, config.every_updates, config.every_seconds
        )
        self._timed = config.every_seconds is not None
        self._saved_seconds, self._saved_updates = stats.seconds, stats.updates

    def is_due(self, save_seconds: float) -> bool:
        """`save_seconds` is what a checkpoint costs, which spaces the interim ones out."""
        now, unsaved = self._stats.seconds, self._stats.updates != self._saved_updates
        gap = max(_MIN_INTERIM_SECONDS, _INTERIM_SHARE * now, save_seconds / _MAX_SAVING_SHARE)
        return self._interval.due() or (
            self._timed and unsaved and now - self._saved_seconds >= gap
        )

    def record_save(self, scheduled: bool) -> bool:
        """Notes that a checkpoint is being saved. Returns True if it is only an interim one."""
        interim = scheduled and not self._interval.due()
        if not interim:
            self._interval.restart()
        self._saved_seconds, self._saved_updates = self._stats.seconds, self._stats.updates
        return interim
