"""Runs envs of the old `gym` package, through Shimmy."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.calling import takes
from rollcast_common.errors import UsageError, missing_extra


def is_old_gym(env: Any) -> bool:
    kinds = (*type(env).__mro__, type(getattr(env, "observation_space", None)))
    return any(kind.__module__.startswith("gym.") for kind in kinds)


def from_old_gym(env: Any, render_mode: str | None) -> gym.Env[Any, Any]:
    """Takes the interface of Gym 0.26, and the earlier one whose `step` returns four values."""
    try:
        import shimmy
    except ImportError:
        raise missing_extra("An env for the old gym package", "shimmy", "shimmy") from None
    if getattr(env, "is_vector_env", False):
        raise UsageError(
            "This is a vector env of the old gym package. Give the function that builds one of "
            "its envs instead, and Rollcast runs as many as it needs."
        )
    for name in ("observation_space", "action_space"):
        if isinstance(getattr(env, name), list):  # It has one for each agent.
            setattr(env, name, sys.modules["gym"].spaces.Tuple(list(getattr(env, name))))
    inner = getattr(env, "unwrapped", env)
    adapted: gym.Env[Any, Any]
    if takes(inner.reset, "seed") and not takes(inner.reset, "return_info"):
        adapted = shimmy.GymV26CompatibilityV0(env=env)
        return adapted
    if not hasattr(env, "seed"):  # Gym 0.26 has dropped it from the base class.
        env.seed = lambda seed: setattr(inner, "_np_random", np.random.default_rng(seed))
    adapted = shimmy.GymV21CompatibilityV0(env=env, render_mode=render_mode)
    return _EndsByAgent(adapted) if isinstance(adapted.action_space, gym.spaces.Tuple) else adapted


class _EndsByAgent(gym.Wrapper[Any, Any, Any, Any]):
    """Takes a `done` for each agent, which Shimmy would read as one flag that is always set."""

    def step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.get_wrapper_attr("gym_env").step(action)
        info = info if isinstance(info, dict) else {}
        cut = np.logical_and(done, info.get("TimeLimit.truncated", False))
        return observation, reward, np.logical_and(done, ~cut), cut, info


def register_from_old_gym(name: str) -> None:
    """Registers an id with Gymnasium, if the old package has been imported and knows it."""
    registration: Any = sys.modules.get("gym.envs.registration")
    registry = getattr(registration, "registry", {})
    # Before Gym 0.24, the registry was an object that held the mapping.
    if old := getattr(registry, "env_specs", registry).get(name):
        entry = old.entry_point
        creator = entry if callable(entry) else registration.load(entry)
        kwargs = old.kwargs if hasattr(old, "kwargs") else old._kwargs
        limit = old.max_episode_steps
        gym.register(name, partial(_make, creator), max_episode_steps=limit, kwargs=kwargs)


def _make(creator: Callable[..., Any], render_mode: str | None = None, **kwargs: Any) -> Any:
    """Leaves out `gym.make`, whose wrappers fit only envs of that package's own version."""
    shown = {"render_mode": render_mode} if render_mode and takes(creator, "render_mode") else {}
    return from_old_gym(creator(**kwargs, **shown), render_mode)
