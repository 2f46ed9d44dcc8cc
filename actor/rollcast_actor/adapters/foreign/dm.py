"""Runs envs that have DeepMind's `dm_env` interface, through Shimmy."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from rollcast_common.errors import missing_extra


def is_dm_env(env: Any) -> bool:
    return all(callable(getattr(type(env), f, None)) for f in ("observation_spec", "action_spec"))


def from_dm_env(
    env: Any, render_mode: str | None, with_seed: Callable[[int], Any] | None
) -> gym.Env[Any, Any]:
    """`with_seed` builds the env anew, since that interface has no other way to seed one."""
    try:
        import shimmy
        from shimmy.utils import dm_env as conversions
    except ImportError:
        raise missing_extra("A dm_env", "shimmy", "shimmy") from None
    if type(env).__module__.startswith("dm_control."):
        adapted: gym.Env[Any, Any] = shimmy.DmControlCompatibilityV0(env, render_mode)
        return adapted
    return _DmEnv(env, conversions, with_seed)


class _DmEnv(gym.Env[Any, Any]):
    def __init__(self, env: Any, conversions: Any, with_seed: Callable[[int], Any] | None) -> None:
        self.env = env
        self._to_step = conversions.dm_env_step2gym_step
        self._with_seed = with_seed
        self.observation_space = conversions.dm_spec2gym_space(env.observation_spec())
        self.action_space = conversions.dm_spec2gym_space(env.action_spec())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and self._with_seed:
            self.close()
            self.env = self._with_seed(seed)
        return self._to_step(self.env.reset())[0], {}

    def step(self, action: Any) -> Any:
        return self._to_step(self.env.step(action))

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
