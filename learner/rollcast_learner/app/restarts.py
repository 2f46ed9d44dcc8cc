"""Notices local actors that are restarted again and again while the run gains nothing."""

from rollcast_learner.core.stats import TrafficStats, TrainingStats


class FruitlessRestarts:
    """Counts restarts between which training made no progress.

    The supervisor resets its own count when an actor sends an unroll. But the learner may have had
    no use for that unroll, as when a `--sync` round drops the share of an actor that dies.
    """

    def __init__(self, training: TrainingStats, traffic: TrafficStats, limit: int) -> None:
        self._training = training
        self._traffic = traffic
        self._limit = limit
        self._best = training.steps, 0
        self.count = 0
        """The restarts since the run last trained on more steps, or had more of them waiting."""

    @property
    def too_many(self) -> bool:
        return self.count > self._limit

    def add(self) -> None:
        if (progress := (self._training.steps, self._traffic.queued_bytes)) > self._best:
            self._best, self.count = progress, 0
        self.count += 1
