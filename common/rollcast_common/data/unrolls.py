"""Unrolls: the form in which experience reaches an algorithm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.steps import FIRST, KIND, MID, PADDING, REWARD

VERSION = Spec("version", np.dtype(np.int64), ())


@dataclass(slots=True)
class Unroll:
    """B columns, each the next T + 1 rows of one slot. Row T is row 0 of the slot's next unroll.

    The action at row t leads to the reward, kind and observation of row t + 1.
    """

    observation: Arrays  # [T + 1, B, ...]; stacked leaves hold only each row's newest frame
    reward: Array  # [T + 1, B]
    kind: Array  # [T + 1, B]; PADDING after the end of a short column
    mask: Array | None  # [T + 1, B, choices]
    action: Arrays  # [T, B, ...]
    extras: Arrays  # [T, B, ...]
    version: Array  # [T, B], of the weights that chose the action
    state: Arrays  # [B, ...], what row 0 needs from the rows before it
    slots: Array  # [B]
    serials: Array | None = None  # [B], given by the learner; a slot's next column has one more
    actor: str = ""  # the sender's name, given by the learner

    @classmethod
    def zeros(cls, contract: Contract, length: int, columns: int) -> "Unroll":
        spaces = contract.spaces
        return cls(
            observation={leaf.name: leaf.zeros(length + 1, columns) for leaf in spaces.observation},
            reward=REWARD.zeros(length + 1, columns),
            kind=KIND.zeros(length + 1, columns),
            mask=spaces.mask.zeros(length + 1, columns) if spaces.mask else None,
            action={leaf.name: leaf.zeros(length, columns) for leaf in spaces.action},
            extras={spec.name: spec.zeros(length, columns) for spec in contract.extras},
            version=VERSION.zeros(length, columns),
            state={spec.name: spec.zeros(columns) for spec in contract.carried},
            slots=np.arange(columns, dtype=np.int32),
        )

    @property
    def columns(self) -> int:
        return len(self.slots)

    @property
    def length(self) -> int:
        """The number of actions in a column, T."""
        return len(self.version)

    def with_length(self, length: int) -> "Unroll":
        """Returns the first `length` actions of each column, padded if it has fewer."""
        if length == self.length:
            return self

        def fit(_: str, arrays: list[Array], axis: int) -> Array:
            array = arrays[0]
            if not axis:
                return array
            if length < self.length:
                return array[: length - self.length]
            padding = np.zeros((length - self.length, *array.shape[1:]), array.dtype)
            return np.concatenate([array, padding])

        return _combine([self], fit)

    def transitions(self) -> Array:
        """Returns bool [T, B], which is True where rows t and t + 1 are one step of an episode."""
        before, after = self.kind[:-1], self.kind[1:]
        result: Array = (before != PADDING) & (before <= MID) & (after > FIRST)
        return result

    def row_arrays(self) -> list[Array]:
        """Returns the arrays that are written when a row is observed."""
        mask = [] if self.mask is None else [self.mask]
        return [*self.observation.values(), self.reward, self.kind, *mask]

    def action_arrays(self) -> list[Array]:
        """Returns the arrays that are written when a row is acted on."""
        return [*self.action.values(), *self.extras.values(), self.version]

    def select(self, columns: slice | Array) -> "Unroll":
        return _combine(
            [self], lambda _, arrays, axis: arrays[0][(slice(None),) * axis + (columns,)]
        )


def concatenate(unrolls: Sequence[Unroll], into: Arrays | None = None) -> Unroll:
    """Lays unrolls side by side, and pads the shorter ones to the length of the longest.

    A leaf is written into the array of its name in `into`, if there is one.
    """
    out, length = into or {}, max(unroll.length for unroll in unrolls)
    unrolls = [unroll.with_length(length) for unroll in unrolls]
    return _combine(unrolls, lambda name, arrays, axis: np.concatenate(arrays, axis, out.get(name)))


def column_bytes(contract: Contract, length: int) -> int:
    """Returns the size of one column of an unroll."""
    column = Unroll.zeros(contract, length, 1)
    arrays = [*column.row_arrays(), *column.action_arrays(), *column.state.values()]
    return sum(array.nbytes for array in arrays)


def _combine(unrolls: Sequence[Unroll], join: Callable[[str, list[Array], int], Array]) -> Unroll:
    """Applies `join(name, arrays, column_axis)` to each field. Only leaves have names."""

    def each(dicts: list[Arrays], axis: int) -> Arrays:
        return {name: join(name, [arrays[name] for arrays in dicts], axis) for name in dicts[0]}

    masks = [unroll.mask for unroll in unrolls if unroll.mask is not None]
    serials = [unroll.serials for unroll in unrolls if unroll.serials is not None]
    return Unroll(
        observation=each([unroll.observation for unroll in unrolls], 1),
        reward=join("", [unroll.reward for unroll in unrolls], 1),
        kind=join("", [unroll.kind for unroll in unrolls], 1),
        mask=join("", masks, 1) if masks else None,
        action=each([unroll.action for unroll in unrolls], 1),
        extras=each([unroll.extras for unroll in unrolls], 1),
        version=join("", [unroll.version for unroll in unrolls], 1),
        state=each([unroll.state for unroll in unrolls], 0),
        slots=join("", [unroll.slots for unroll in unrolls], 0),
        serials=join("", serials, 0) if len(serials) == len(unrolls) else None,
        actor=unrolls[0].actor,
    )
