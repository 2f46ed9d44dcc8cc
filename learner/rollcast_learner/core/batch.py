"""A batch as an algorithm gets it: tensors on the device, aligned in time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.contract import Contract, history_name
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, PADDING, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.core.masks import unmask_final_rows

Tensors: TypeAlias = dict[str, Tensor]
Selector: TypeAlias = Callable[[Tensor], Tensor]
"""Takes a minibatch's share of any tensor whose first axes are time and column."""


@dataclass(frozen=True)
class Rows:
    """What a policy saw and did. It may have seen one more row than it acted on."""

    observation: Tensors  # [T or T + 1, B, ...], stacked as the policy sees it
    first: Tensor  # [T or T + 1, B] bool
    reward: Tensor  # [T or T + 1, B], earned on the way to each row
    state: Tensors  # [B, ...], as row 0 found it; empty unless the policy is recurrent
    mask: Tensor | None  # [T or T + 1, B, choices]
    action: Tensors  # [T, B, ...]
    extras: Tensors  # [T, B, ...]

    @property
    def length(self) -> int:
        """T."""
        return len(next(iter(self.action.values())))

    def flat_observation(self) -> Tensors:
        return {name: rows.flatten(0, 1) for name, rows in self.observation.items()}

    def select(self, pick: Selector) -> "Rows":
        def each(tensors: Tensors) -> Tensors:
            return {name: pick(tensor) for name, tensor in tensors.items()}

        return Rows(
            each(self.observation),
            pick(self.first),
            pick(self.reward),
            {name: pick(state[None])[0] for name, state in self.state.items()},
            None if self.mask is None else pick(self.mask),
            each(self.action),
            each(self.extras),
        )

    def seen(self, when: slice) -> "Rows":
        """Some of the observed rows alone, for a policy without memory."""
        return replace(
            self,
            observation={name: rows[when] for name, rows in self.observation.items()},
            first=self.first[when],
            reward=self.reward[when],
            mask=None if self.mask is None else self.mask[when],
        )

    def split(self, parts: int) -> list["Rows"]:
        """By columns, into as many equal parts as there can be, up to `parts`."""
        columns = self.first.shape[1]
        width = -(-columns // parts)
        return [self.select(_pick_range(at, at + width)) for at in range(0, columns, width)]


class EpisodeSpan(NamedTuple):
    """An episode's place in a batch: `reward[start:stop, column]` is all that it earned."""

    column: int
    start: int
    stop: int


@dataclass(frozen=True)
class Batch:
    """`rows`, and at each index t what came of row t's action."""

    rows: Rows
    reward: Tensor  # [T, B]
    terminated: Tensor  # [T, B] bool
    valid: Tensor  # [T, B] bool: whether this is a transition at all
    fresh: Tensor  # [T + 1, B] bool: rows that are no padding and will not open the next unroll
    steps: Tensor | None = None  # [T, B], from replay: how many steps lie between two rows
    episodes: tuple[
        EpisodeSpan, ...
    ] = ()  # with `WholeEpisodes`: those that are here from start to end

    def discounts(self, gamma: float) -> Tensor:
        """[T, B]: what the value of row t + 1 counts for at row t."""
        return (gamma if self.steps is None else gamma**self.steps) * ~self.terminated

    def minibatches(self, count: int) -> Iterator[Selector]:
        """Split the rows that were acted on at random; by whole columns, if there is state."""
        length, columns = self.valid.shape
        if count == 1:
            yield lambda tensor: tensor[:length] if tensor.shape[0] > length else tensor
            return
        order = torch.randperm(
            columns * (1 if self.rows.state else length), device=self.valid.device
        )
        if len(order) < count:  # A few long episodes. Every rank must still take every step.
            order = order.repeat(count)[:count]
        for index in order.tensor_split(count):
            yield _pick_columns(index, length) if self.rows.state else _pick_rows(index)


def _pick_range(start: int, stop: int) -> Selector:
    return lambda tensor: tensor[:, start:stop]


def _pick_columns(index: Tensor, length: int) -> Selector:
    return lambda tensor: tensor[:length].index_select(1, index)


def _pick_rows(index: Tensor) -> Selector:
    return lambda tensor: tensor.flatten(0, 1).index_select(0, index)[None]


def make_batch(unroll: Unroll, contract: Contract, device: torch.device) -> Batch:
    arrays = batch_arrays(unroll, contract)
    return assemble_batch(
        {name: torch.from_numpy(a).to(device) for name, a in arrays.items()}, contract
    )


def batch_arrays(unroll: Unroll, contract: Contract) -> Arrays:
    """The host's share of the work: all that must reach the device, with each frame only once."""
    first = unroll.kind == FIRST
    fresh = np.zeros_like(first)
    fresh[:-1] = unroll.kind[1:] != PADDING
    arrays = unroll.observation | unroll.action | unroll.extras | unroll.state
    arrays |= {"reward": unroll.reward, "first": first, "fresh": fresh}
    arrays |= {"terminated": unroll.kind[1:] == TERMINATED, "valid": unroll.transitions()}
    if unroll.mask is not None:
        arrays["mask"] = unmask_final_rows(unroll.mask, unroll.kind)
    for leaf in contract.spaces.observation:
        if leaf.stack:
            arrays[f"index/{leaf.name}"] = stack_index(first, leaf.stack)
    return arrays


def assemble_batch(tensors: Tensors, contract: Contract) -> Batch:
    """The device's share: `batch_arrays` to a batch, with its frames stacked."""

    def each(specs: Iterable[Spec]) -> Tensors:
        return {spec.name: tensors[spec.name] for spec in specs}

    observation = each(contract.spaces.observation)
    for leaf in contract.spaces.observation:
        if leaf.stack:
            history = tensors[history_name(leaf.name)].transpose(0, 1)
            frames = torch.cat([history, observation[leaf.name]]).flatten(0, 1)
            index = tensors[f"index/{leaf.name}"]
            observation[leaf.name] = frames.index_select(0, index.flatten()).unflatten(
                0, index.shape
            )
    rows = Rows(
        observation,
        tensors["first"],
        tensors["reward"],
        each(contract.state),
        tensors.get("mask"),
        each(contract.spaces.action),
        each(contract.extras),
    )
    return Batch(rows, rows.reward[1:], tensors["terminated"], tensors["valid"], tensors["fresh"])


def stack_index(first: Array, stack: int) -> Array:
    """[rows, B, stack]: where each row's frames lie among the history and the rows, flattened.

    No frame is taken from before the episode's first, which is repeated instead.
    """
    rows, columns = first.shape
    own = np.arange(rows)[:, None] + stack - 1
    earliest = np.maximum.accumulate(np.where(first, own, 0), axis=0)
    time = np.maximum(own[..., None] + np.arange(1 - stack, 1), earliest[..., None])
    index: Array = time * columns + np.arange(columns)[:, None]
    return index
