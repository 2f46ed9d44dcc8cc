"""Looks inside the wrappers of an env that somebody else has built."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers(env: Any) -> Iterator[Any]:
    """Yields each wrapper of a plain or vector env, outermost first, and then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        env = env.env
        yield env


def any_member_has(vector: Any, attribute: str) -> bool:
    """True if one of Gymnasium's own vector envs holds an env or wrapper with this attribute."""
    inner = vector.unwrapped
    own = isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
    return own and any(inner.call("has_wrapper_attr", attribute))
