"""Counts a run's steps and updates, and measures its speed and its lag."""

from collections import deque
from typing import NamedTuple

from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.serving.messages import BatchReady
from rollcast_learner.training.batch_stats import BatchStats
from rollcast_learner.training.config import LimitsConfig
from rollcast_learner.training.ranks import SINGLE_RANK, RankGroup
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher

# The speed is measured from marks that are taken after updates, at least this far apart.
_MARK_SECONDS = 0.5
_WINDOW_SECONDS = 5.0
# The speed begins to fall once this many usual gaps between marks have passed without an update.
_OVERDUE_GAPS = 2


class _Mark(NamedTuple):
    seconds: float
    steps: int
    progress: float
    total_lag: int


class ProgressTracker(Watcher):
    def __init__(
        self, config: LimitsConfig, stats: TrainingStats, ranks: RankGroup = SINGLE_RANK
    ) -> None:
        self._config = config
        self._stats = stats
        self._ranks = ranks
        self._total_lag = 0
        self._updated = False
        # These are the seconds and the steps after this learner's first update and its latest.
        self._first: tuple[float, int] | None = None
        self._last = (0.0, 0)
        self._marks: deque[_Mark] = deque()

    def propose(self, plan: TurnPlan) -> None:
        plan.progress = self._stats.progress = self._config.progress(self._stats)

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        by_rank = self._ranks.all_gather(vars(trainer.batch_stats))
        self.count(batch.policy, [BatchStats(**each) for each in by_rank])

    def count(self, policy: str, by_rank: list[BatchStats]) -> None:
        stats = self._stats
        for counters in (stats, stats.policy(policy)):
            counters.updates += 1
            counters.steps += sum(batch.steps for batch in by_rank)
        stats.peak_lag = max(stats.peak_lag, *(batch.max_lag for batch in by_rank))
        self._total_lag += sum(batch.total_lag for batch in by_rank)
        self._last = stats.seconds, stats.steps
        self._first = self._first or self._last
        self._updated = True

    def after_turn(self) -> None:
        stats, marks = self._stats, self._marks
        stats.progress = self._config.progress(stats)
        if self._first is None:
            return
        now = _Mark(stats.seconds, stats.steps, stats.progress, self._total_lag)
        if self._updated and (not marks or now.seconds - marks[-1].seconds >= _MARK_SECONDS):
            marks.append(now)
        self._updated = False
        while len(marks) > 3 and marks[-1].seconds - marks[1].seconds > _WINDOW_SECONDS:
            marks.popleft()
        start, end = marks[0], marks[-1] if len(marks) > 1 else now._replace(seconds=self._last[0])
        if end.steps > start.steps and (span := end.seconds - start.seconds) > 0:
            gap = max(_MARK_SECONDS, span / max(1, len(marks) - 1))
            overdue = max(0.0, now.seconds - self._last[0] - _OVERDUE_GAPS * gap)
            fading = max(0.0, 1 - overdue / max(span, gap))
            stats.steps_per_second = (end.steps - start.steps) / span * fading
            end = now if overdue else end
            rate = (end.progress - start.progress) / (end.seconds - start.seconds)
            stats.seconds_left = (1 - now.progress) / rate if rate > 0 else None
        if now.steps > start.steps:
            stats.lag = (now.total_lag - start.total_lag) / (now.steps - start.steps)

    def overall_steps_per_second(self) -> float | None:
        """Returns the speed from the end of this learner's first update to the end of its last."""
        if self._first is None or self._last[0] <= self._first[0]:
            return None
        return (self._last[1] - self._first[1]) / (self._last[0] - self._first[0])
