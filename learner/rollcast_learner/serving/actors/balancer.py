"""Spreads actors evenly over the ranks, although actors know only rank 0's address."""

import time
from collections import deque

from rollcast_common.logs import LogThrottle
from rollcast_learner.serving.messages import RankLoad

# A redirected actor counts at its target for this long, unless it arrives sooner. That is longer
# than a failed attempt to connect takes, so an actor that comes back is let in here.
_TRAVEL_SECONDS = 20.0
_FIRST_PAUSE_SECONDS = 5.0
_LAST_PAUSE_SECONDS = 600.0


class RankBalancer:
    def __init__(self, rank: int) -> None:
        self.loads: list[RankLoad] = []
        """Each rank's latest load. The list is empty for a learner on its own."""
        self._rank = rank
        self._throttle = LogThrottle()
        self._redirected: list[deque[float]] = []
        self._uneven_since: float | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    def set_loads(self, loads: list[RankLoad]) -> None:
        self._redirected = self._redirected or [deque() for _ in loads]
        for before, now, sent in zip(self.loads, loads, self._redirected, strict=False):
            for _ in range(min(len(sent), now.actors - before.actors)):
                sent.popleft()
        self.loads = loads

    def redirect_newcomer(self, own_actors: int) -> str | None:
        """Returns the address of a rank with fewer actors, or None. Only rank 0 redirects."""
        if self._rank or not self.loads:
            return None
        now, counts = time.monotonic(), [own_actors]
        for load, sent in zip(self.loads[1:], self._redirected[1:], strict=True):
            while sent and now - sent[0] > _TRAVEL_SECONDS:
                sent.popleft()
                self._warn_unreachable(load.address)
            counts.append(load.actors + len(sent))
        if rank := counts.index(min(counts)):
            self._redirected[rank].append(now)
            return self.loads[rank].address
        return None

    def rebalance(self) -> list[str]:
        """Returns an address for each actor to move, once the spread has long been uneven."""
        each, extra = divmod(sum(load.actors for load in self.loads), len(self.loads) or 1)
        excess = [load.actors - each - (rank < extra) for rank, load in enumerate(self.loads)]
        now = time.monotonic()
        # One too many does no harm, unless the leader, which must find the evaluator, has none.
        counts = [load.actors for load in self.loads]
        if not any(excess) or (max(counts) - min(counts) < 2 and counts[0]):
            self._uneven_since, self._pause = None, _FIRST_PAUSE_SECONDS
            return []
        self._uneven_since = self._uneven_since or now
        if now - self._uneven_since < self._pause:
            return []
        givers = [rank for rank, count in enumerate(excess) for _ in range(count)]
        takers = [rank for rank, count in enumerate(excess) for _ in range(-count)]
        pairs = zip(givers, takers, strict=True)
        addresses = [self.loads[taker].address for giver, taker in pairs if giver == self._rank]
        if addresses and self._pause > _FIRST_PAUSE_SECONDS:
            self._warn_unreachable(addresses[0])
        self._uneven_since, self._pause = now, min(2 * self._pause, _LAST_PAUSE_SECONDS)
        return addresses

    def _warn_unreachable(self, address: str) -> None:
        self._throttle.warn(
            address, f"Actors do not seem to arrive at {address}. Is that port open to them?"
        )
