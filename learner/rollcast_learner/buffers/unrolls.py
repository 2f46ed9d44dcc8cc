"""Tools for the author of a buffer: joining unrolls, making one of logged data, and saving them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, MID, PADDING, TERMINATED, TRUNCATED
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_common.errors import UsageError
from rollcast_learner.core.serials import Serials, column_origins

MAX_SILENT_UPDATES = 500
"""A slot that has sent nothing for this many updates is taken to have left."""


class _SlotHistory(NamedTuple):
    columns: list[Unroll]
    next_count: int
    last_update: int


class SequenceBuilder:
    """Joins each slot's consecutive unrolls into overlapping sequences of up to `count` of them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._slots: dict[int, _SlotHistory] = {}
        self._updates = 0

    def add(self, unrolls: Sequence[Unroll]) -> list[Unroll]:
        """Returns, for each new column, an unroll of one column that ends with it.

        Its `state` is the policy's at its first row. It never reaches across a lost unroll.
        """
        self._updates += 1
        sequences = []
        for unroll in unrolls:
            lengths = ((unroll.kind != PADDING).sum(0) - 1).tolist()
            for column, (slot, count) in enumerate(column_origins(unroll)):
                known = self._slots.pop(slot, None)
                if lengths[column] >= 0:
                    new = unroll.select(np.array([column])).with_length(lengths[column])
                    earlier = known.columns if known and known.next_count == count else []
                    columns = [*earlier, new][-self._count :]
                    self._slots[slot] = _SlotHistory(columns, count + 1, self._updates)
                    sequences += [_join(columns)] if new.length else []
        cutoff = self._updates - MAX_SILENT_UPDATES
        self._slots = {slot: h for slot, h in self._slots.items() if h.last_update > cutoff}
        return sequences


def _join(parts: list[Unroll]) -> Unroll:
    joined = parts[0].with_length(sum(part.length for part in parts))
    start = parts[0].length
    for part in parts[1:]:
        # A part's first row is the last row of the part before it, and is written again.
        targets, sources = (u.row_arrays() + u.action_arrays() for u in (joined, part))
        for target, source in zip(targets, sources, strict=True):
            target[start : start + len(source)] = source
        start += part.length
    return joined


def episode_unroll(
    contract: Contract, arrays: Mapping[str, Any], rewards: Any, terminated: bool
) -> Unroll:
    """Returns an episode of T steps that no actor played, such as a demonstration, as one column.

    Args:
        arrays: T + 1 observations and T actions, each under its name in `contract.spaces`. It may
            also have T + 1 rows of `mask`, and T of the policy's extras.
        rewards: The T rewards that the actions earned.
        terminated: False if the episode was cut short.
    """
    unroll = Unroll.zeros(contract, len(rewards), 1)
    ending = TERMINATED if terminated else TRUNCATED
    unroll.kind[:, 0] = [FIRST, *[MID] * (len(rewards) - 1), ending]
    unroll.reward[1:, 0] = rewards
    required, optional = unroll.observation | unroll.action, dict(unroll.extras)
    if unroll.mask is not None:
        unroll.mask[...], optional["mask"] = True, unroll.mask
    shapes = {name: rows[:, 0].shape for name, rows in (required | optional).items()}
    for name in {*required, *arrays}:
        if (given := np.shape(arrays[name]) if name in arrays else None) != shapes.get(name):
            raise UsageError(f"The episode's {name!r} is {given}, and the policy takes {shapes}.")
        (required | optional)[name][:, 0] = arrays[name]
    return unroll


def split_in_time(episode: Unroll, length: int, serials: Serials | None = None) -> Iterator[Unroll]:
    """Cuts an `episode_unroll` into unrolls of up to `length` actions, which a replay joins."""
    serials = serials or Serials(1)
    for start in range(0, episode.length, length):
        yield serials.stamp(_between(episode, start, start + length))


def as_one_slot(episodes: Iterable[Unroll], length: int) -> Iterator[Unroll]:
    """Does the same, as if one env had played the episodes in a row."""
    serials, last = Serials(1), None
    for episode in episodes:
        if last:  # As from an actor, a move that is no transition leads to the next episode.
            bridge = last.with_length(1)
            for target, source in zip(bridge.row_arrays(), episode.row_arrays(), strict=True):
                target[1] = source[0]
            yield serials.stamp(bridge)
        yield from split_in_time(episode, length, serials)
        last = _between(episode, episode.length, episode.length)


def _between(unroll: Unroll, first: int, last: int) -> Unroll:
    rows, acted = slice(first, last + 1), slice(first, last)
    return replace(
        unroll,
        observation={name: array[rows] for name, array in unroll.observation.items()},
        reward=unroll.reward[rows],
        kind=unroll.kind[rows],
        mask=None if unroll.mask is None else unroll.mask[rows],
        action={name: array[acted] for name, array in unroll.action.items()},
        extras={name: array[acted] for name, array in unroll.extras.items()},
        version=unroll.version[acted],
    )


def pack_unrolls(unrolls: Sequence[Unroll], prefix: str) -> Arrays:
    """Returns a copy of the unrolls for `get_data`, under names that begin with `prefix`."""
    arrays = timed_arrays(whole := concatenate(unrolls)) | whole.state if unrolls else {}
    return {prefix + name: np.ascontiguousarray(array) for name, array in arrays.items()}


def unpack_unrolls(shard: Arrays, prefix: str, contract: Contract) -> list[Unroll]:
    """Returns an unroll for each column that `pack_unrolls` saved, padded to the longest."""
    length, columns = shard[prefix + "version"].shape if prefix + "version" in shard else (0, 0)
    unroll = Unroll.zeros(contract, length, columns)
    for name, array in (timed_arrays(unroll) | unroll.state).items() if columns else ():
        array[...] = shard[prefix + name]
    return [unroll.select(np.array([column])) for column in range(columns)]


def timed_arrays(unroll: Unroll) -> Arrays:
    """Returns by name the arrays that have a time axis, of T or T + 1 rows."""
    arrays = unroll.observation | unroll.action | unroll.extras
    arrays |= {"reward": unroll.reward, "kind": unroll.kind, "version": unroll.version}
    return arrays if unroll.mask is None else arrays | {"mask": unroll.mask}
