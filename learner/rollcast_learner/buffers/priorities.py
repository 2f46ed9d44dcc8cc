"""Draws transitions or sequences in proportion to their priorities (Schaul et al., 2016)."""

from collections.abc import Callable, Sequence

import numpy as np

from rollcast_common.data.spaces import Array, Arrays, Spec

_FAN_OUT = 32
# The share of a sequence's priority that its largest error gives (Kapturowski et al., 2019).
_SHARE_OF_LARGEST = 0.9
_LEAST_ERROR = 1e-6
# Errors shrink as training goes on, and the priority of new data follows them at this pace.
_HIGHEST_KEPT = 0.99
_DRAWING_ATTEMPTS = 16


class SumTree:
    """Holds weights. Each node is the sum of 32 below it, so a million weights take four levels."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.weights = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, places: Array, weights: Array | float) -> None:
        """Sums are made anew and not adjusted, so that rounding errors cannot build up."""
        self.weights[places] = weights
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            places = np.unique(places // _FAN_OUT)
            above.reshape(-1)[places] = below[places].sum(1)

    def find(self, shares: Array) -> Array:
        """Returns the places at which the running sum passes these shares of the total."""
        places, left = np.zeros(len(shares), np.int64), shares * self.total
        each = np.arange(len(shares))
        for level in reversed(self._levels):
            weights = level[places]
            ends = weights.cumsum(1)
            left = left.clip(0, ends[:, -1] * (1 - 1e-12))
            child = (ends > left[:, None]).argmax(1)
            left -= ends[each, child] - weights[each, child]
            places = places * _FAN_OUT + child
        return places


class StartIndex:
    """A ring of the replay's rows at which a draw may start, each with a priority and any state.

    A start waits with a priority of 0 until all the rows that are drawn with it have come.
    """

    def __init__(self, capacity: int, state: Sequence[Spec], exponent: float) -> None:
        self.rows = np.full(capacity, -1)
        self.state = {spec.name: spec.zeros(capacity) for spec in state}
        """The policy's state as each start's row found it."""
        self.tree = SumTree(capacity)
        self._exponent = exponent
        self._added = 0
        self._waiting = np.zeros(0, np.int64)
        self._highest = 1.0

    def add(self, rows: Array, state: Arrays, priorities: Array | None = None) -> None:
        """Replaces the oldest starts. Those with `priorities` above 0 do not wait."""
        capacity = len(self.rows)
        newest = slice(-capacity, None)
        places = (self._added + np.arange(len(rows))[newest]) % capacity
        self._added += len(rows)
        self.rows[places] = rows[newest]
        for name, array in self.state.items():
            array[places] = state[name][newest]
        self.tree.set(places, 0 if priorities is None else priorities[newest])
        self._waiting = np.union1d(self._waiting, places[self.tree.weights[places] == 0])

    def admit(self, is_complete: Callable[[Array], Array], oldest: int) -> None:
        """Gives the highest recent priority to the waiting starts that are now complete."""
        waiting = self._waiting[self.rows[self._waiting] >= oldest]
        complete = is_complete(self.rows[waiting])
        self.tree.set(waiting[complete], self._highest)
        self._waiting = waiting[~complete]

    def draw(
        self, count: int, random: np.random.Generator, is_held: Callable[[Array], Array]
    ) -> Array:
        """Returns the places of `count` starts, or of none if there is none to draw.

        A start whose rows have been overwritten is only found out here, and then dropped.
        """
        found = np.zeros(0, np.int64)
        for attempt in range(_DRAWING_ATTEMPTS):
            if len(found) >= count or not self.tree.total:
                break
            places = self.tree.find(random.random((count - len(found)) << attempt // 2))
            held = is_held(self.rows[places])
            if not held.all():
                self.tree.set(places[~held], 0)
            found = np.concatenate([found, places[held]])
        return np.resize(found, count) if len(found) else found

    def importance_weights(self, places: Array, exponent: float) -> Array:
        """Returns (N · P)^-β for [..., B] places, as a share of the largest in each batch."""
        priorities = self.tree.weights[places]
        weights: Array = (priorities.min(-1, keepdims=True) / priorities) ** exponent
        return weights.astype(np.float32)

    def update(self, places: Array, errors: Array) -> None:
        """Takes [T, B] absolute errors, which are 0 for the rows that were not learned from."""
        errors = np.nan_to_num(errors.astype(np.float64), posinf=0).reshape(-1, len(places))
        mean = errors.sum(0) / np.count_nonzero(errors, axis=0).clip(min=1)
        mixed = _SHARE_OF_LARGEST * errors.max(0) + (1 - _SHARE_OF_LARGEST) * mean
        priorities = mixed.clip(min=_LEAST_ERROR) ** self._exponent
        self.tree.set(places, priorities)
        self._highest = max(_HIGHEST_KEPT * self._highest, priorities.max())
