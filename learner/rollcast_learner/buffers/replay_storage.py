"""The replay buffer's storage: a ring of rows, each linked to its neighbours.

Rows are numbered as they are added, and row n lies at n modulo the capacity. A frame is stored
once, however many stacks it is in, and a slot's unrolls are joined where none was lost between.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from rollcast_common.data.contract import Contract, history_name
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, KIND, PADDING, REWARD, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.unrolls import timed_arrays
from rollcast_learner.core.serials import column_origins

NUMBER = "number"

_NONE = -1
_NEXT = Spec("next", np.dtype(np.int64), ())
"""The row that this row's action led to, if that is a transition."""
_PREVIOUS = Spec("previous", np.dtype(np.int64), ())
"""The frame before this one. An episode's first frame is its own."""
_FOLLOWING = Spec("following", np.dtype(np.int64), ())
"""The slot's next row, even if that begins another episode. Only sequences need it."""
_LINKS = (_NEXT, _PREVIOUS, _FOLLOWING)
_SAMPLING_ATTEMPTS = 8


def row_specs(contract: Contract, sequences: bool = False) -> list[Spec]:
    spaces = contract.spaces
    observed = [*spaces.observation, REWARD, KIND, *([spaces.mask] if spaces.mask else [])]
    return [*observed, *spaces.action, *contract.extras, *_LINKS[: 2 + sequences]]


def older_frames(contract: Contract) -> int:
    return max(max(1, leaf.stack) for leaf in contract.spaces.observation) - 1


class _DeviceArray:
    """Rows on a device, by numpy indices. It holds bytes, as torch cannot index all types."""

    def __init__(self, spec: Spec, capacity: int, device: torch.device) -> None:
        self._spec = spec
        self._bytes = torch.zeros((capacity, spec.nbytes), dtype=torch.uint8, device=device)

    def __getitem__(self, places: Array) -> torch.Tensor:
        rows = self._bytes.index_select(0, self._upload(places.flatten()))
        return rows.view(getattr(torch, self._spec.dtype.name)).view(
            places.shape + self._spec.shape
        )

    def __setitem__(self, places: Array, rows: Array) -> None:
        if places.size:
            data = np.array(rows, self._spec.dtype, order="C").reshape(places.size, -1)
            self._bytes[self._upload(places.flatten())] = self._upload(data.view(np.uint8))

    def _upload(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._bytes.device)


class ReplayStorage:
    def __init__(
        self,
        contract: Contract,
        capacity: int,
        sequences: bool = False,
        device: torch.device | None = None,
    ) -> None:
        """With a `device`, all but rewards, kinds and links are kept there, and come as tensors."""
        self.capacity = capacity
        self._contract = contract
        self._history = older_frames(contract)
        specs = row_specs(contract, sequences)
        self.row_bytes = sum(spec.nbytes for spec in specs)
        # Filling the arrays takes their memory now, and not hours into the run.
        self._arrays: dict[str, Any] = {
            spec.name: _DeviceArray(spec, capacity, device)
            if device and spec not in (REWARD, KIND, *_LINKS)
            else np.full((capacity, *spec.shape), _NONE if spec in _LINKS else 0, spec.dtype)
            for spec in specs
        }
        self._links: list[Array] = [self._arrays[spec.name] for spec in specs if spec in _LINKS]
        self._next, self._previous = self._links[:2]
        self._following = self._links[2] if sequences else None
        self._tails: dict[tuple[int, int], int] = {}
        """The last row of each slot, by the origin of the column that will go on from it."""
        self._first = 0
        self.added = 0
        """The number that the next row will get."""
        self.steps = 0
        """The number of transitions that it holds."""

    @property
    def oldest(self) -> int:
        return max(self._first, self.added - self.capacity)

    def add(self, unroll: Unroll) -> Array:
        """Stores an unroll, and returns the numbers of its rows, with -1 for padding."""
        history, capacity, real = self._history, self.capacity, unroll.kind != PADDING
        if not real.any():
            return np.full(real.shape, _NONE)
        if (most := max(1, capacity // 2 // (len(real) + history))) < unroll.columns:
            parts = [unroll.select(slice(at, at + most)) for at in range(0, unroll.columns, most)]
            return np.hstack([self.add(part) for part in parts])
        keys = column_origins(unroll)
        tails = np.array([self._tails.pop(key, _NONE) for key in keys])
        survivor = max(0, self.added + (len(real) + history) * unroll.columns - capacity)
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
        if self._following is not None:
            self._following[places[history:-1][real[1:]]] = numbers[history + 1 :][real[1:]]
        self.steps += len(starts)

        last = numbers[history + real.sum(0) - 1, np.arange(unroll.columns)].tolist()
        for (slot, count), row, used in zip(keys, last, real[0], strict=True):
            if used:
                self._tails[slot, count + 1] = row
        return numbers[history:]

    def sample(self, count: int, random: np.random.Generator) -> Array:
        """Returns the first rows of `count` random transitions, or of none if it finds none."""
        found, oldest = np.zeros(0, np.int64), self.oldest
        for _ in range(_SAMPLING_ATTEMPTS if self.steps else 0):
            drawn = int(1.1 * count * min((self.added - oldest) / self.steps, 64)) + 8
            rows = random.integers(oldest, self.added, drawn)
            found = np.concatenate([found, rows[self.holds(rows) & self.begins_transition(rows)]])
            if len(found) >= count:
                break
        return np.resize(found, count) if len(found) else found

    def holds(self, rows: Array) -> Array:
        """Returns for each row whether it is still here, with all the frames of its stack."""
        held: Array = self._stacks(rows).min(axis=-1) >= self.oldest
        return held

    def begins_transition(self, rows: Array) -> Array:
        begins: Array = self._next[rows % self.capacity] >= 0
        return begins

    def goes_on_for(self, rows: Array, length: int) -> Array:
        """Returns for each row whether `length` more rows of its slot follow it."""
        return self._follow(rows, length)[1][-1]

    def transitions(self, rows: Array, n_step: int, gamma: float) -> dict[str, Any]:
        """Returns the moves from [..., B] rows to `n_step` rows later, or as far as there are.

        Observations, masks and `first` are [..., 2, B, ...], and all else is [..., 1, B, ...].
        """
        ends = rows = rows[..., None, :]
        reward, steps = REWARD.zeros(*rows.shape), REWARD.zeros(*rows.shape)
        for step in range(n_step):
            after = self._next[ends % self.capacity]
            moved = after >= 0
            ends = np.where(moved, after, ends)
            reward += gamma**step * self._arrays[REWARD.name][ends % self.capacity] * moved
            steps += moved
        gathered = self._gather(np.concatenate([rows, ends], axis=-2))
        return gathered | {"return": reward, "steps": steps, "valid": steps > 0}

    def sequences(self, rows: Array, length: int) -> dict[str, Any]:
        """Returns [..., length + 1, B] rows of the slots of [..., B] rows, across episodes."""
        paths, real = (np.stack(each, axis=-2) for each in self._follow(rows, length))
        gathered = self._gather(paths)
        valid = self.begins_transition(paths[..., :-1, :]) & real[..., 1:, :]
        return gathered | {"return": gathered["reward"][..., 1:, :], "valid": valid}

    def tails(self) -> Array:
        """Returns the rows that a slot's next unroll would still change."""
        return np.unique(np.fromiter(self._tails.values(), np.int64))

    def get_rows(self, rows: Array) -> Arrays:
        """Returns a copy of these rows, with their numbers."""
        copies = {name: array[rows % self.capacity] for name, array in self._arrays.items()}
        on_host = {name: torch.as_tensor(copy).cpu().numpy() for name, copy in copies.items()}
        return on_host | {NUMBER: rows}

    def number_from(self, first: int) -> None:
        """Gives the first row of an empty storage this number."""
        self._first = self.added = first

    def restore(self, parts: Iterable[Arrays], first: int, stop: int) -> None:
        """Adds the rows `first` to `stop` out of results of `get_rows`, of which the last counts.

        Links that leave those rows are broken.
        """
        places = self._allocate(np.ones(stop - first, bool)) % self.capacity
        for part in parts:
            inside = (part[NUMBER] >= first) & (part[NUMBER] < stop)
            for name, array in self._arrays.items():
                array[places[part[NUMBER][inside] - first]] = part[name][inside]
        for links in self._links:
            inside = (links[places] >= first) & (links[places] < stop)
            links[places] = np.where(inside, links[places] + self.added - stop, _NONE)
        self.steps += int((self._next[places] >= 0).sum())

    def _gather(self, rows: Array) -> dict[str, Any]:
        """Returns what [..., T + 1, B] rows observed, and what all but the last of them did."""
        arrays, spaces, places = self._arrays, self._contract.spaces, rows % self.capacity
        stacks, kind = self._stacks(rows) % self.capacity, arrays[KIND.name][places]
        result = {
            leaf.name: arrays[leaf.name][stacks[..., -leaf.stack :] if leaf.stack else places]
            for leaf in spaces.observation
        }
        for spec in (*spaces.action, *self._contract.extras):
            result[spec.name] = arrays[spec.name][places[..., :-1, :]]
        if spaces.mask:
            result["mask"] = arrays["mask"][places]
        result |= {"reward": arrays[REWARD.name][places], "first": kind == FIRST}
        return result | {"terminated": kind[..., 1:, :] == TERMINATED}

    def _follow(self, rows: Array, length: int) -> tuple[list[Array], list[Array]]:
        """Returns the rows at each step, and whether they are real or repeat the slot's last."""
        paths, real = [rows], [np.ones(rows.shape, bool)]
        for _ in range(length):
            assert self._following is not None
            after = self._following[paths[-1] % self.capacity]
            real.append(after >= 0)
            paths.append(np.maximum(after, paths[-1]))
        return paths, real

    def _allocate(self, wanted: Array) -> Array:
        """Returns numbers for new rows where `wanted` is true. They replace the oldest rows."""
        numbers = np.full(wanted.shape, _NONE)
        fresh = numbers[wanted] = np.arange(self.added, self.added + wanted.sum())
        places = fresh % self.capacity
        self.steps -= int((self._next[places] >= 0).sum())
        for links in self._links:
            links[places] = _NONE
        laps, self.added = self.added // self.capacity, self.added + len(fresh)
        if self.added // self.capacity > laps:  # Forget the slots that have left.
            self._tails = {key: row for key, row in self._tails.items() if row >= self.oldest}
        return numbers

    def _stacks(self, rows: Array) -> Array:
        """Returns [..., frames]: the numbers of each row's frames, oldest first."""
        frames = [rows]
        for _ in range(self._history):
            frames.append(self._previous[frames[-1] % self.capacity])
        return np.stack(frames[::-1], axis=-1)
