"""Checks experience for what would ruin training: huge numbers, and masks that allow nothing."""

from typing import Any

import numpy as np

from rollcast_common.data.spaces import Array, Spaces
from rollcast_common.data.steps import FIRST, MID
from rollcast_common.data.unrolls import Unroll

MAX_MAGNITUDE = 1e15
"""Beyond this, the square of a number soon overflows float32."""


def is_valid_number(number: float) -> bool:
    return abs(number) <= MAX_MAGNITUDE


def drop_invalid_columns(unroll: Unroll) -> tuple[Unroll | None, int, str]:
    """Returns the valid columns or None, the steps that were dropped, and a bad array's name."""
    timed = {**unroll.observation, "reward": unroll.reward, **unroll.action, **unroll.extras}
    valid: Array | None = None
    bad_array = ""
    for name, array in (timed | {name: s[None] for name, s in unroll.state.items()}).items():
        # The sum of squares clears nearly every array in one pass. NaN fails any comparison.
        if array.dtype.kind != "f" or _sum_of_squares(array) <= MAX_MAGNITUDE**2:
            continue
        fine: Any = np.abs(array, dtype=np.float64) <= MAX_MAGNITUDE
        if not fine.all():
            fine = fine.reshape(*array.shape[:2], -1).all(axis=(0, 2))
            valid, bad_array = fine if valid is None else valid & fine, bad_array or name
    if valid is None:
        return unroll, 0, ""
    lost = int(unroll.transitions()[:, ~valid].sum())
    return unroll.select(valid) if valid.any() else None, lost, bad_array


def unmask_final_rows(mask: Array, kind: Array) -> Array:
    """Returns the mask, but an episode's last row allows everything if it allowed nothing.

    Nobody acts on a last row, so an actor may leave its mask blank. A truncated episode is still
    bootstrapped from the best action there.
    """
    blank = (kind > MID) & ~mask.any(axis=-1)
    return mask | blank[..., None] if blank.any() else mask


def fully_masked_action(spaces: Spaces, mask: Array, kind: Array) -> str | None:
    """Returns the name of an action for which a row that is acted on allows no choice, or None."""
    parts = [(leaf.name, count) for leaf in spaces.action for count in leaf.choices()]
    starts = np.cumsum([0, *(count for _, count in parts[:-1])])
    acted_on = mask[(kind == FIRST) | (kind == MID)]
    empty = np.flatnonzero(~np.logical_or.reduceat(acted_on, starts, axis=1).all(axis=0))
    return parts[empty[0]][0] if len(empty) else None


def _sum_of_squares(array: Array) -> float:
    # Not `dot`, which may wake BLAS's threads.
    return float(np.einsum("i,i->", array.ravel(), array.ravel()))
