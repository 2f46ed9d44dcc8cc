"""Unrolls that wait to be trained on, and how batches are cut from them."""

import heapq
import itertools
from collections import Counter

from rollcast_common.data.unrolls import Unroll


class UnrollQueue:
    """Holds unrolls of any lengths, in the order of the updates by which they are due."""

    def __init__(self) -> None:
        self.rows: Counter[int] = Counter()
        """By deadline."""
        self._heap: list[tuple[int, int, Unroll]] = []
        self._arrivals = itertools.count()

    def add(self, deadline: int, unroll: Unroll) -> None:
        heapq.heappush(self._heap, (deadline, next(self._arrivals), unroll))
        self.rows[deadline] += unroll.columns * unroll.length

    def drop_before(self, update: int) -> int:
        """Drops the unrolls that were due before this update. Returns their steps."""
        steps = 0
        while self._heap and self._heap[0][0] < update:
            steps += int(self._pop(self._heap[0][2].columns).transitions().sum())
        return steps

    def take(self, batch_size: int, in_order: bool) -> list[Unroll]:
        """Returns a batch, whose size counts the padding that its shorter unrolls will get.

        Unless they must be taken `in_order`, a straggler's few short and old unrolls get at most
        half of the columns, so that no update is made on them alone.
        """
        batch: list[Unroll] = []
        full, short_room = (0, 0) if in_order else self._room_for_short_columns(batch_size)
        columns, length, postponed = 0, full, []
        while self._heap:
            length = max(length, own := self._heap[0][2].length)
            if (missing := max(1, batch_size // length) - columns) <= 0:
                break
            if own < full and not short_room:
                postponed.append(heapq.heappop(self._heap))
                continue
            batch.append(self._pop(min(missing, short_room) if own < full else missing))
            short_room -= batch[-1].columns * (own < full)
            columns += batch[-1].columns
        for entry in postponed:
            heapq.heappush(self._heap, entry)
        return batch

    def _room_for_short_columns(self, batch_size: int) -> tuple[int, int]:
        """Returns a length, and how many shorter columns the next batch may have, or (0, 0)."""
        unrolls = [unroll for _, _, unroll in self._heap]
        full = max(unroll.length for unroll in unrolls)
        short = sum(unroll.columns * unroll.length for unroll in unrolls if unroll.length < full)
        if 2 * short >= batch_size:
            return 0, 0
        return full, max(1, batch_size // full // 2)

    def _pop(self, most: int) -> Unroll:
        """Up to `most` columns of the unroll that is due first."""
        deadline, arrival, unroll = heapq.heappop(self._heap)
        if unroll.columns > most:
            heapq.heappush(self._heap, (deadline, arrival, unroll.select(slice(most, None))))
            unroll = unroll.select(slice(most))
        subtract(self.rows, deadline, unroll.columns * unroll.length)
        return unroll


def subtract(rows: Counter[int], deadline: int, count: int) -> None:
    """Leaves no entry of 0 behind, of which a long run would gather millions."""
    rows[deadline] -= count
    if not rows[deadline]:
        del rows[deadline]
