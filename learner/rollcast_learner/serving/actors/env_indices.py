"""Gives each env of the fleet an index of its own, from which it can choose a port or a device."""

import time
from collections import Counter

# An actor that has left keeps its indices for this long, in which its supervisor restarts it.
_HOLD_SECONDS = 120


class EnvIndices:
    """Hands out the lowest free blocks. Rank r of n has the indices r, r + n, r + 2 n and so on."""

    def __init__(self, rank: int = 0, ranks: int = 1) -> None:
        self._rank, self._ranks = rank, ranks
        self._blocks: dict[str, range] = {}
        """By the actor's identity, and counted among this rank's indices."""
        self._streams = Counter[str]()
        """An actor's new stream may come before its old one is known to be dead."""
        self._left_at: dict[str, float] = {}

    def take(self, identity: str, count: int, wanted: int | None) -> range:
        """Returns an actor's indices: those that it had, or those from `wanted` on, if free."""
        self._left_at.pop(identity, None)
        self._streams[identity] += 1
        self._free_expired()
        starts = [own.start] if (own := self._blocks.pop(identity, None)) else []
        if wanted is not None and wanted % self._ranks == self._rank:
            starts.append(wanted // self._ranks)
        taken = sorted((block.start, block.stop) for block in self._blocks.values())
        lowest = 0
        for first, end in taken:
            if first - lowest >= count:
                break
            lowest = end
        free = (s for s in starts if all(end <= s or s + count <= first for first, end in taken))
        start = next(free, lowest)
        self._blocks[identity] = range(start, start + count)
        return range(self._rank, self._ranks * (start + count), self._ranks)[start:]

    def release(self, identity: str) -> None:
        self._streams[identity] -= 1
        if not self._streams[identity]:
            del self._streams[identity]
            self._left_at[identity] = time.monotonic()

    def _free_expired(self) -> None:
        oldest = time.monotonic() - _HOLD_SECONDS
        for identity in [each for each, left in self._left_at.items() if left < oldest]:
            del self._left_at[identity], self._blocks[identity]
