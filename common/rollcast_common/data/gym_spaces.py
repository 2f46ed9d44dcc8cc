"""Lists the arrays in a Gymnasium space."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces as gym

from rollcast_common.data.spaces import Leaf, LeafKind, child_name, compact_bounds, key_path
from rollcast_common.errors import UsageError

Keys: TypeAlias = tuple[Any, ...]

ACTION_MASK = "action_mask"
"""The key, in a Dict observation or in `info`, under which an env says what is allowed."""


def find_leaves(space: gym.Space[Any], name: str, keys: Keys = ()) -> Iterator[tuple[Leaf, Keys]]:
    """Yields each array in a space, with the keys that lead to it in a value of that space."""
    if isinstance(space, gym.Dict):
        for key, child in space.spaces.items():
            yield from find_leaves(child, child_name(name, str(key)), (*keys, key))
    elif isinstance(space, gym.Tuple):
        for index, child in enumerate(space.spaces):
            yield from find_leaves(child, child_name(name, index), (*keys, index))
    else:
        yield _leaf(space, name), keys


def _leaf(space: gym.Space[Any], name: str) -> Leaf:
    low: Any
    high: Any
    if isinstance(space, gym.Box):
        kind, low, high = LeafKind.BOX, space.low, space.high
    elif isinstance(space, gym.Discrete):
        kind, low, high = LeafKind.DISCRETE, space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, gym.MultiDiscrete):
        kind, low, high = LeafKind.DISCRETE, space.start, space.start + (space.nvec - 1)
    elif isinstance(space, gym.MultiBinary):
        kind, low, high = LeafKind.BINARY, 0, 1
    else:
        path = "/".join(map(str, key_path(name))) if name.startswith("observation") else ""
        drop = f"To drop it, set env.wrappers to [{{drop: [{path}]}}]."
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which has no fixed shape. Rollcast takes "
            "Box, Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict and Tuple. "
            + (drop if path else "Encode it with a wrapper.")
        )
    assert space.shape is not None
    shape = tuple(map(int, space.shape))
    return Leaf(name, np.dtype(space.dtype), shape, kind, compact_bounds(low), compact_bounds(high))
