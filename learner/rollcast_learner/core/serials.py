"""Numbers columns as they arrive, so that a slot's can be joined again and a lost one is seen."""

import itertools

import numpy as np

from rollcast_common.data.unrolls import Unroll

_COUNT_BITS = 32
_slots_seen = itertools.count()


class Serials:
    """Numbers one group's columns. No other group, not even its successor, shares a number."""

    def __init__(self, slots: int) -> None:
        self._next = np.fromiter(_slots_seen, np.int64, slots) << _COUNT_BITS

    def stamp(self, unroll: Unroll) -> Unroll:
        unroll.serials = self._next[unroll.slots]
        self._next[unroll.slots] += 1
        return unroll


def column_origins(unroll: Unroll) -> list[tuple[int, int]]:
    """Returns each column's fleet-wide slot, and how many columns that slot sent before it."""
    if unroll.serials is None:
        return [(-1, 0)] * unroll.columns  # A slot's first column continues nothing.
    return [divmod(serial, 1 << _COUNT_BITS) for serial in unroll.serials.tolist()]
