"""Converts Gymnasium's spaces and values to flat named arrays, and back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces as gym

from rollcast_common.data.gym_spaces import Keys
from rollcast_common.data.spaces import (
    Array,
    Arrays,
    Leaf,
    child_name,
)
from rollcast_common.errors import BadValueError

GymSpaces: TypeAlias = tuple[gym.Space[Any], gym.Space[Any]]
"""An observation space and an action space."""


def read_leaf(value: Any, leaf: Leaf, keys: Keys, *leading: int) -> Array:
    """Returns the part of `value` that `keys` lead to, in the leaf's dtype and shape."""
    expected = (*leading, *leaf.shape)
    try:
        for key in keys:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        raise BadValueError(f"{leaf.name} is missing from the env's observation") from None
    try:
        if value is None:
            raise TypeError
        array = np.asarray(value, leaf.dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise BadValueError(f"{leaf.name} should be {leaf.dtype}, but is {_show(value)}") from None
    if array.shape == expected:
        return array
    if leaf.size == 1 and array.size == np.prod(expected):
        return array.reshape(expected)
    raise BadValueError(f"{leaf.name} should have shape {expected}, but has shape {array.shape}")


def read_reward(reward: Any) -> float:
    try:
        return reward if type(reward) is float else float(np.asarray(reward).item())
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"a reward should be one number, but is {_show(reward)}") from None


def read_rewards(rewards: Any, count: int) -> Array:
    """Returns the rewards of `count` envs as a new array."""
    try:
        return np.array(rewards).astype(np.float64, casting="safe", copy=False).reshape(count)
    except (TypeError, ValueError, RuntimeError):
        listed = isinstance(rewards, list | tuple) or getattr(rewards, "dtype", None) == np.object_
        if not (listed and len(rewards) == count):
            raise BadValueError(
                f"the rewards should be {count} numbers, but are {_show(rewards)}"
            ) from None
        return np.array([read_reward(reward) for reward in rewards])


def _show(value: Any) -> str:
    if getattr(value, "requires_grad", False):
        return "a tensor with a gradient. Detach it, or compute it under torch.no_grad()"
    return f"{value!r:.80}"


def batch_reader(space: gym.Space[Any], name: str = "action") -> Callable[[Arrays], Any]:
    """Returns a function from action leaves to the batched action that a vector env takes."""
    if isinstance(space, gym.Dict):
        named = {
            key: batch_reader(s, child_name(name, str(key))) for key, s in space.spaces.items()
        }
        return lambda leaves: {key: read(leaves) for key, read in named.items()}
    if isinstance(space, gym.Tuple):
        parts = [batch_reader(s, child_name(name, index)) for index, s in enumerate(space.spaces)]
        return lambda leaves: tuple(read(leaves) for read in parts)
    # The array is copied, because it may be read-only and envs may write to their actions.
    return lambda leaves: leaves[name].copy()


def row_reader(space: gym.Space[Any], name: str = "action") -> Callable[[Arrays], Sequence[Any]]:
    """Returns a function from action leaves to a list with one action for each env."""
    if isinstance(space, gym.Dict):
        keys = list(space.spaces)
        named = [row_reader(space[key], child_name(name, str(key))) for key in keys]
        return lambda leaves: [dict(zip(keys, row, strict=True)) for row in _rows(named, leaves)]
    if isinstance(space, gym.Tuple):
        parts = [row_reader(s, child_name(name, index)) for index, s in enumerate(space.spaces)]
        return partial(_rows, parts)
    if isinstance(space, gym.Discrete):
        return lambda leaves: leaves[name].tolist()
    if not space.shape:  # Iterating would turn the action of a `Box(shape=())` into a scalar.
        return lambda leaves: [np.array(action) for action in leaves[name]]
    return lambda leaves: list(leaves[name].copy())


def _rows(readers: Sequence[Callable[[Arrays], Sequence[Any]]], leaves: Arrays) -> list[Any]:
    return list(zip(*[read(leaves) for read in readers], strict=True))
