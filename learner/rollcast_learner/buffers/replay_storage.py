"""The replay buffer's storage: a ring of rows, each linked to its neighbours in its episode.

Rows are numbered as they are added, and row n lies at n modulo the capacity. A frame is stored
once, however many stacks it is in, and a slot's unrolls are joined where none was lost between.
"""

import numpy as np

from rollcast_common.data.contract import Contract, history_name
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, KIND, PADDING, REWARD, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.unrolls import timed_arrays
from rollcast_learner.core.serials import column_origins

_NONE = -1
_NEXT = Spec("next", np.dtype(np.int64), ())
"""The row that this row's action led to, if that is a transition."""
_PREVIOUS = Spec("previous", np.dtype(np.int64), ())
"""The frame before this one. An episode's first frame is its own."""
_SAMPLING_ATTEMPTS = 8


def row_specs(contract: Contract) -> list[Spec]:
    spaces = contract.spaces
    observed = [*spaces.observation, REWARD, KIND, *([spaces.mask] if spaces.mask else [])]
    return [*observed, *spaces.action, *contract.extras, _NEXT, _PREVIOUS]


def older_frames(contract: Contract) -> int:
    return max(max(1, leaf.stack) for leaf in contract.spaces.observation) - 1


class ReplayStorage:
    def __init__(self, contract: Contract, capacity: int) -> None:
        self._contract = contract
        self._capacity = capacity
        self._history = older_frames(contract)
        # Filling the arrays takes their memory now, and not hours into the run.
        self._arrays = {
            spec.name: np.full((capacity, *spec.shape), 0, spec.dtype)
            for spec in row_specs(contract)
        }
        self._next, self._previous = self._arrays[_NEXT.name], self._arrays[_PREVIOUS.name]
        self._next[:] = _NONE
        self._tails: dict[tuple[int, int], int] = {}
        """The last row of each slot, by the origin of the column that will go on from it."""
        self._added = 0
        self.steps = 0
        """The number of transitions that it holds."""

    @property
    def rows(self) -> int:
        return min(self._added, self._capacity)

    def add(self, unroll: Unroll) -> None:
        """Stores an unroll, which must fit with `older_frames` more rows for each column."""
        history, capacity, real = self._history, self._capacity, unroll.kind != PADDING
        if not real.any():
            return
        keys = column_origins(unroll)
        tails = np.array([self._tails.pop(key, _NONE) for key in keys])
        survivor = max(0, self._added + (len(real) + history) * unroll.columns - capacity)
        joined = tails >= survivor

        # A column that joins nothing brings its own older frames, as rows that are never sampled.
        with_history = real[0] & ~joined & (unroll.kind[0] != FIRST)
        new = np.concatenate([np.tile(with_history, (history, 1)), real])
        new[history] &= ~joined
        numbers = self._allocate(new.T).T
        numbers[history, joined] = tails[joined]
        before = np.concatenate([numbers[:1], numbers[:-1]])
        before[history:] = np.where(unroll.kind == FIRST, numbers[history:], before[history:])
        self._previous[numbers[new] % capacity] = before[new]

        places, own = numbers % capacity, new[history:]
        moves = unroll.transitions()
        starts = places[history:-1][moves]
        for name, rows in timed_arrays(unroll).items():
            if len(rows) > unroll.length:
                self._arrays[name][places[history:][own]] = rows[own]
            elif name in self._arrays:  # Versions are not kept.
                self._arrays[name][starts] = rows[moves]
        for leaf in self._contract.spaces.observation:
            if leaf.stack:
                frames = unroll.state[history_name(leaf.name)][with_history].swapaxes(0, 1)
                older = places[history + 1 - leaf.stack : history, with_history]
                self._arrays[leaf.name][older] = frames
        self._next[starts] = numbers[history + 1 :][moves]
        self.steps += len(starts)

        last = numbers[history + real.sum(0) - 1, np.arange(unroll.columns)].tolist()
        for (slot, count), row, used in zip(keys, last, real[0], strict=True):
            if used:
                self._tails[slot, count + 1] = row

    def sample(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Returns the first rows of `count` random transitions, and whether each is valid."""
        found, oldest = np.zeros(0, np.int64), self._added - self.rows
        for _ in range(_SAMPLING_ATTEMPTS if self.steps else 0):
            rows = random.integers(
                oldest, self._added, 2 * count * min(self.rows // self.steps, 64)
            )
            whole = (self._stacks(rows) >= oldest).all(axis=-1)
            found = np.concatenate([found, rows[whole & (self._next[rows % self._capacity] >= 0)]])
            if len(found) >= count:
                break
        return np.resize(found, count), np.full(count, len(found) > 0)

    def transitions(self, rows: Array, n_step: int, gamma: float) -> Arrays:
        """Returns the moves from each row to `n_step` rows later, or to its episode's last here.

        Observations, masks and `first` are [2, N, ...], and all else is [1, N, ...].
        """
        arrays, capacity = self._arrays, self._capacity
        ends, reward, steps = rows, REWARD.zeros(len(rows)), REWARD.zeros(len(rows))
        for step in range(n_step):
            after = self._next[ends % capacity]
            moved = after >= 0
            ends = np.where(moved, after, ends)
            reward += gamma**step * arrays[REWARD.name][ends % capacity] * moved
            steps += moved
        both = np.stack([rows, ends])
        places, stacks, contract = both % capacity, self._stacks(both) % capacity, self._contract
        kind = arrays[KIND.name][places]
        result = {
            leaf.name: arrays[leaf.name][stacks[..., -leaf.stack :] if leaf.stack else places]
            for leaf in contract.spaces.observation
        }
        for spec in (*contract.spaces.action, *contract.extras):
            result[spec.name] = arrays[spec.name][places[:1]]
        if contract.spaces.mask:
            result["mask"] = arrays["mask"][places]
        result |= {"reward": arrays[REWARD.name][places], "first": kind == FIRST}
        return result | {
            "return": reward[None],
            "steps": steps[None],
            "terminated": kind[1:] == TERMINATED,
        }

    def get_rows(self) -> Arrays:
        """Returns a copy of all rows, oldest first, with the links counted from the oldest."""
        oldest = self._added - self.rows
        places = np.arange(oldest, self._added) % self._capacity
        rows = {name: array[places] for name, array in self._arrays.items()}
        return rows | {link.name: rows[link.name] - oldest for link in (_NEXT, _PREVIOUS)}

    def add_rows(self, rows: Arrays, start: int, stop: int) -> None:
        """Adds a part of what `get_rows` returned. Links that leave the part are broken."""
        numbers = self._allocate(np.ones(stop - start, bool))
        places, shift = numbers % self._capacity, self._added - stop
        for name, array in self._arrays.items():
            array[places] = rows[name][start:stop]
        for links in (self._next, self._previous):
            inside = (links[places] >= start) & (links[places] < stop)
            links[places] = np.where(inside, links[places] + shift, _NONE)
        self.steps += int((self._next[places] >= 0).sum())

    def _allocate(self, wanted: Array) -> Array:
        """Returns numbers for new rows where `wanted` is true. They replace the oldest rows."""
        numbers = np.full(wanted.shape, _NONE)
        fresh = numbers[wanted] = np.arange(self._added, self._added + wanted.sum())
        places = fresh % self._capacity
        self.steps -= int((self._next[places] >= 0).sum())
        self._next[places] = _NONE
        laps, self._added = self._added // self._capacity, self._added + len(fresh)
        if self._added // self._capacity > laps:  # Forget the slots that have left.
            oldest = self._added - self._capacity
            self._tails = {key: row for key, row in self._tails.items() if row >= oldest}
        return numbers

    def _stacks(self, rows: Array) -> Array:
        """Returns [..., frames]: the numbers of each row's frames, oldest first."""
        frames = [rows]
        for _ in range(self._history):
            frames.append(self._previous[frames[-1] % self._capacity])
        return np.stack(frames[::-1], axis=-1)
