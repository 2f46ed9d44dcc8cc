"""The batch that an algorithm trains on: tensors on the device, aligned in time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.contract import Contract, history_name
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, PADDING, TERMINATED, TRUNCATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.core import losses
from rollcast_learner.core.screening import unmask_final_rows

Tensors: TypeAlias = dict[str, Tensor]
Selector: TypeAlias = Callable[[Tensor], Tensor]
"""Takes a minibatch's share of any tensor whose first axes are time and column."""


@dataclass(frozen=True)
class Rows:
    """A policy's observations and actions. The last observation may have no action yet."""

    observation: Tensors  # [T or T + 1, B, ...], stacked as the policy sees it
    first: Tensor  # [T or T + 1, B] bool
    reward: Tensor  # [T or T + 1, B], earned on the way to each row
    state: Tensors  # [B, ...], as row 0 found it; empty unless the policy is recurrent
    mask: Tensor | None  # [T or T + 1, B, choices]
    action: Tensors  # [T, B, ...]
    extras: Tensors  # [T, B, ...]

    @classmethod
    def from_tensors(cls, tensors: Tensors, contract: Contract) -> "Rows":
        """Sorts tensors into the fields by their names. State that is not there is left out."""
        spaces = contract.spaces
        observation, state, action, extras = (
            {spec.name: tensors[spec.name] for spec in specs if spec.name in tensors}
            for specs in (spaces.observation, contract.state, spaces.action, contract.extras)
        )
        first, reward, mask = tensors["first"], tensors["reward"], tensors.get("mask")
        return cls(observation, first, reward, state, mask, action, extras)

    @property
    def length(self) -> int:
        """T, the number of actions in each column."""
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
        """Returns these rows with only some observations. It suits a policy without memory."""
        return replace(
            self,
            observation={name: rows[when] for name, rows in self.observation.items()},
            first=self.first[when],
            reward=self.reward[when],
            mask=None if self.mask is None else self.mask[when],
        )

    def split(self, parts: int) -> list["Rows"]:
        """Splits the columns into at most `parts` parts, of which only the last may be smaller."""
        columns = self.first.shape[1]
        width = -(-columns // parts)
        return [self.select(_select_range(at, at + width)) for at in range(0, columns, width)]


class EpisodeSpan(NamedTuple):
    """An episode's place in a batch: `reward[start:stop, column]` is all that it earned."""

    column: int
    start: int
    stop: int


class ExtraAdvantage(NamedTuple):
    """Advantages from a batch transform, [T, B], in the units of the rewards."""

    values: Tensor
    share: Tensor | float | None
    """The share of the algorithm's own advantage that they replace. With None, they are added."""
    normalized: bool = False
    """True if they have a deviation of about 1 instead, and are added after any normalisation."""


@dataclass(frozen=True)
class Batch:
    """Holds `rows`, and at each index t the outcome of row t's action."""

    rows: Rows
    reward: Tensor  # [T, B]
    terminated: Tensor  # [T, B] bool
    valid: Tensor  # [T, B] bool: whether this is a transition at all
    fresh: Tensor  # [T + 1, B] bool: rows that are no padding and will not open the next unroll
    steps: Tensor | None = None  # [T, B], from replay: how many steps lie between two rows
    episodes: tuple[EpisodeSpan, ...] = ()  # with `WholeEpisodes`: those here from start to end
    keys: Array | None = None  # [B]: how a buffer that wants priorities knows each column
    weights: Tensor | None = None  # [B]: each column's importance weight
    extra_advantages: tuple[ExtraAdvantage, ...] = ()
    observed: bool = False  # whether the algorithm's running statistics have seen these rows
    truncated: Tensor | None = None  # [T, B] bool: whether a time limit ended the episode there

    def discounts(self, gamma: Tensor | float) -> Tensor:
        """Returns [T, B]: how much the value of row t + 1 counts at row t."""
        return (gamma if self.steps is None else gamma**self.steps) * ~self.terminated

    def loss_weights(self) -> Tensor:
        """Returns [T, B] weights for a mean over the transitions, times any importance weights."""
        uniform = losses.mean_weights(self.valid)
        return uniform if self.weights is None else uniform * self.weights

    def with_rewards(self, reward: Tensor) -> "Batch":
        """Returns this batch with other rewards to learn from. The policy's inputs stay."""
        return replace(self, reward=reward)

    def with_advantages(
        self, values: Tensor, share: Tensor | float | None = None, *, normalized: bool = False
    ) -> "Batch":
        """Returns this batch with advantages to add to the algorithm's, or to replace a `share`."""
        extra = ExtraAdvantage(values, share, normalized)
        return replace(self, extra_advantages=(*self.extra_advantages, extra))

    def mix_advantages(self, own: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """Returns an algorithm's `own` advantages, mixed with the transforms' times `scale`."""
        return self.add_normalized(self.mix_unnormalized(own, scale))

    def mix_unnormalized(self, own: Tensor, scale: Tensor | float) -> Tensor:
        for values, share, _ in (each for each in self.extra_advantages if not each.normalized):
            own = own + values * scale if share is None else own.lerp(values * scale, share)
        return own

    def add_normalized(self, own: Tensor) -> Tensor:
        return sum((each.values for each in self.extra_advantages if each.normalized), own)

    def minibatches(self, count: int) -> Iterator[Selector]:
        """Splits the rows that were acted on at random, by whole columns if there is state."""
        length, columns = self.valid.shape
        if count == 1:
            yield lambda tensor: tensor[:length] if tensor.shape[0] > length else tensor
            return
        pieces = columns if self.rows.state else columns * length
        order = torch.randperm(pieces, device=self.valid.device)
        if len(order) < count:  # A few long episodes. Every rank must still take every step.
            order = order.repeat(count)[:count]
        for index in order.tensor_split(count):
            yield _select_columns(index, length) if self.rows.state else _select_rows(index)


def _select_range(start: int, stop: int) -> Selector:
    return lambda tensor: tensor[:, start:stop]


def _select_columns(index: Tensor, length: int) -> Selector:
    return lambda tensor: tensor[:length].index_select(1, index)


def _select_rows(index: Tensor) -> Selector:
    return lambda tensor: tensor.flatten(0, 1).index_select(0, index)[None]


def count_transitions(unrolls: Iterable[Unroll]) -> int:
    return sum(int(unroll.transitions().sum()) for unroll in unrolls)


def make_batch(unroll: Unroll, contract: Contract, device: torch.device) -> Batch:
    return assemble_batch(to_device(batch_arrays(unroll, contract), device), contract)


def to_device(arrays: Arrays, device: torch.device) -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def batch_arrays(unroll: Unroll, contract: Contract) -> Arrays:
    """Returns all that must be copied to the device for a batch, with each frame only once."""
    first = unroll.kind == FIRST
    fresh = np.zeros_like(first)
    fresh[:-1] = unroll.kind[1:] != PADDING
    arrays = unroll.observation | unroll.action | unroll.extras | unroll.state
    arrays |= {"reward": unroll.reward, "first": first, "fresh": fresh}
    arrays |= {"terminated": unroll.kind[1:] == TERMINATED, "valid": unroll.transitions()}
    arrays["truncated"] = unroll.kind[1:] == TRUNCATED
    if unroll.mask is not None:
        arrays["mask"] = unmask_final_rows(unroll.mask, unroll.kind)
    for leaf in contract.spaces.observation:
        if leaf.stack:
            arrays[f"index/{leaf.name}"] = stack_index(first, leaf.stack)
    return arrays


def assemble_batch(tensors: Tensors, contract: Contract) -> Batch:
    """Makes a batch of `batch_arrays` that are on the device. Only stacked frames are copied."""
    names = [leaf.name for leaf in contract.spaces.observation if leaf.stack]
    stacked = {name: stack_frames(tensors, name) for name in names}
    rows = Rows.from_tensors(tensors | stacked, contract)
    terminated, valid, fresh = (tensors[name] for name in ("terminated", "valid", "fresh"))
    return Batch(rows, rows.reward[1:], terminated, valid, fresh, truncated=tensors["truncated"])


def stack_frames(tensors: Tensors, name: str, out: Tensor | None = None) -> Tensor:
    """Returns [T + 1, B, stack, ...] for one leaf of `batch_arrays`, in `out` if that is given."""
    history, index = tensors[history_name(name)].transpose(0, 1), tensors[f"index/{name}"]
    frames = torch.cat([history, tensors[name]]).flatten(0, 1)
    flat = None if out is None else out.flatten(0, 2)
    stacked = torch.index_select(frames, 0, index.flatten(), out=flat)
    return stacked.view(*index.shape, *frames.shape[1:])


def stack_index(first: Array, stack: int) -> Array:
    """Returns [rows, B, stack]: where each row's frames lie in the flattened history and rows.

    No frame is taken from before the episode's first, which is repeated instead.
    """
    rows, columns = first.shape
    own = np.arange(rows)[:, None] + stack - 1
    earliest = np.maximum.accumulate(np.where(first, own, 0), axis=0)
    time = np.maximum(own[..., None] + np.arange(1 - stack, 1), earliest[..., None])
    index: Array = time * columns + np.arange(columns)[:, None]
    return index
