"""Measures where the time of one actor goes, and of the whole fleet."""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import astuple

from rollcast_common.data.steps import Timing
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.bottleneck import MeasuredLoad, Outlook, TimeShares
from rollcast_learner.core.stats import TrainingStats

_WINDOW_SECONDS = 5.0
_LEAST_SECONDS = 2.0


class ActorUsage:
    """One actor's own timing, joined with what the learner saw of its steps."""

    def __init__(self) -> None:
        self.shares: TimeShares | None = None
        self.steps = 0
        self.invalid_steps = 0
        self.invalid_streak = 0
        """Unrolls that were dropped whole since its last sound one."""
        self.errors = 0
        self.parked = 0.0
        """Seconds that its steps have waited for credit, since its last timing."""
        self.served = 0.0
        """And for their actions after that."""
        self.joined = self.heard = time.monotonic()
        """When it came, and when its latest message did."""
        self._sums = [0.0] * 5

    def add(self, timing: Timing) -> None:
        """A wait for actions is split in the proportions of a round trip."""
        covered = timing.env + timing.inference + timing.messages + timing.waiting
        trips = max(timing.round_trips, self.parked + self.served)
        parked, served = (self.parked / trips, self.served / trips) if trips else (1, 0)
        self.parked = self.served = 0
        seconds = (
            timing.env,
            timing.inference + timing.waiting * served,
            timing.messages + timing.waiting * max(0, 1 - parked - served),
            timing.waiting * parked,
            timing.env + timing.inference + timing.messages * bool(trips),
        )
        kept = math.exp(-2 * covered / _WINDOW_SECONDS)
        self._sums = [old * kept + new for old, new in zip(self._sums, seconds, strict=True)]
        if total := sum(self._sums[:4]):
            self.shares = TimeShares(*(part / total for part in self._sums))


class LoadMeter:
    """Read it on the serving thread, whose own CPU time it measures."""

    def __init__(self, config: Config, stats: TrainingStats) -> None:
        self._sync = config.sync
        self._stats = stats
        self._marks: deque[tuple[float, float, float]] = deque()

    def read(
        self, usages: Iterable[ActorUsage], outlooks: Sequence[Outlook], central: bool, remote: bool
    ) -> MeasuredLoad | None:
        now, marks = time.monotonic(), self._marks
        marks.append((now, self._stats.training_seconds, time.thread_time()))
        while len(marks) > 2 and now - marks[1][0] >= _WINDOW_SECONDS:
            marks.popleft()
        seconds, training, serving = (
            new - old for new, old in zip(marks[-1], marks[0], strict=True)
        )
        if seconds < _LEAST_SECONDS:
            return None
        all_shares = [usage.shares for usage in usages]
        known = [astuple(shares) for shares in all_shares if shares]
        mean = [sum(column) / len(known) for column in zip(*known, strict=True)]
        return MeasuredLoad(
            len(all_shares),
            outlooks,
            TimeShares(*mean) if known else None,
            min(1, max(0, training / seconds)),
            min(1, serving / seconds),
            central,
            self._sync,
            remote,
        )

    def restart(self) -> None:
        self._marks.clear()
