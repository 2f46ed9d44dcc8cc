"""Action masks that forbid every choice of the action, or of one part of it."""

import numpy as np

from rollcast_common.data.spaces import Array, Spaces
from rollcast_common.data.steps import FIRST, MID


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
