"""Makes Gymnasium vector envs of Stable-Baselines3's, and of those that use torch or JAX."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from rollcast_actor.envs.masks import MASK_METHOD
from rollcast_common.errors import UsageError

_LAST_OBSERVATION, _TRUNCATED = "terminal_observation", "TimeLimit.truncated"


def is_sb3_vector(env: Any) -> bool:
    return all(hasattr(type(env), method) for method in ("step_wait", "env_method"))


class SB3Vector(VectorEnv[Any, Any, Any]):
    """Wraps a `VecEnv`, which resets an env in the step that ends its episode."""

    def __init__(self, envs: Any) -> None:
        layer = envs
        while layer is not None:
            if type(layer).__name__ == "VecNormalize":
                envs.close()
                raise UsageError(
                    "Leave out VecNormalize, whose statistics would not be saved. Rollcast "
                    "normalises observations and rewards itself."
                )
            layer = vars(layer).get("venv")
        self.envs, self.num_envs = envs, envs.num_envs
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.observation_space = batch_space(envs.observation_space, self.num_envs)
        self.action_space = batch_space(envs.action_space, self.num_envs)
        self.metadata = {**envs.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        if hasattr(envs, "has_attr") and envs.has_attr(MASK_METHOD):
            setattr(self, MASK_METHOD, partial(envs.env_method, MASK_METHOD))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.envs.seed(seed)
        return self.envs.reset(), _by_key(self.envs.unwrapped.reset_infos)

    def step(self, actions: Any) -> Any:
        observations, rewards, done, infos = self.envs.step(actions)
        truncated = done & np.array([own.get(_TRUNCATED, False) for own in infos], bool)
        rows = zip(done, self.envs.unwrapped.reset_infos, infos, strict=True)
        info = _by_key([first if ended else own for ended, first, own in rows])
        if done.any():
            info["final_info"] = _by_key(infos)
            info["final_obs"] = info["final_info"].pop(_LAST_OBSERVATION)
        return observations, rewards, done & ~truncated, truncated, info

    def render(self) -> Any:
        return self.envs.get_images()

    def close_extras(self, **_: Any) -> None:
        self.envs.close()


def _by_key(infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns one `info` for all envs, in which `_key` marks those that have a `key`."""
    merged: dict[str, Any] = {}
    for key in {key for own in infos for key in own} - {_TRUNCATED}:
        merged[key] = np.fromiter((own.get(key) for own in infos), object, len(infos))
        merged[f"_{key}"] = [key in own for own in infos]
    return merged


def array_converter(observation: Any) -> Callable[[Any], Any] | None:
    """Returns a function from numpy to the observation's library and device, unless it is numpy."""
    while isinstance(observation, Mapping | tuple) and observation:
        parts = observation.values() if isinstance(observation, Mapping) else observation
        observation = next(iter(parts))
    if (torch := sys.modules.get("torch")) and isinstance(observation, torch.Tensor):
        return partial(torch.as_tensor, device=observation.device)
    if (jax := sys.modules.get("jax")) and isinstance(observation, jax.Array):
        convert: Callable[[Any], Any] = jax.numpy.asarray
        return convert
    return None


class NumpyVector(VectorWrapper):
    """Gives an env its actions as the kind of array that it returns, and turns those into numpy."""

    def __init__(self, env: VectorEnv[Any, Any, Any], convert: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._convert = convert

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return to_numpy(self.env.reset(seed=seed, options=_map(self._from_numpy, options)))

    def step(self, actions: Any) -> Any:
        try:
            return to_numpy(self.env.step(_map(self._from_numpy, actions)))
        except TypeError as error:
            if "expected np.ndarray" not in str(error) or self._convert is np.asarray:
                raise
        self._convert = np.asarray  # The env calls `torch.from_numpy` on its actions by itself.
        return self.step(actions)

    def _from_numpy(self, value: Any) -> Any:
        return self._convert(value) if isinstance(value, np.ndarray) else value


def to_numpy(nested: Any) -> Any:
    def convert(value: Any) -> Any:
        if hasattr(value, "detach"):
            return value.detach().cpu().numpy()
        return np.asarray(value) if type(value).__module__.startswith("jax") else value

    return _map(convert, nested)


def _map(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map(convert, inner) for key, inner in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_map(convert, inner) for inner in value)
    return convert(value)
