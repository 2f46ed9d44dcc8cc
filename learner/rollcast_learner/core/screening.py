"""Keeps numbers that would ruin the weights or the normalisers out of training."""

from typing import Any

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.data.unrolls import Unroll

MAX_MAGNITUDE = 1e15
"""Beyond this, the square of a number soon overflows float32."""


def is_valid_number(number: float) -> bool:
    return abs(number) <= MAX_MAGNITUDE


def screen(unroll: Unroll) -> tuple[Unroll | None, int, str]:
    """The unroll's sound columns, how many steps the others held, and the name of a bad array."""
    timed = {**unroll.observation, "reward": unroll.reward, **unroll.action, **unroll.extras}
    sound: Array | None = None
    culprit = ""
    for name, array in (timed | {name: s[None] for name, s in unroll.state.items()}).items():
        # The sum of squares clears nearly every array in one pass. NaN fails any comparison.
        if array.dtype.kind != "f" or _sum_of_squares(array) <= MAX_MAGNITUDE**2:
            continue
        fine: Any = np.abs(array, dtype=np.float64) <= MAX_MAGNITUDE
        if not fine.all():
            fine = fine.reshape(*array.shape[:2], -1).all(axis=(0, 2))
            sound, culprit = fine if sound is None else sound & fine, culprit or name
    if sound is None:
        return unroll, 0, ""
    lost = int(unroll.transitions()[:, ~sound].sum())
    return unroll.select(sound) if sound.any() else None, lost, culprit


def _sum_of_squares(array: Array) -> float:
    # Not `dot`, which may wake BLAS's threads.
    return float(np.einsum("i,i->", array.ravel(), array.ravel()))
