"""Stand-ins for slow simulators, with which two cores can play a fleet of any size."""

import os
import time
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper


class Sleeping(VectorWrapper):
    """A vector env whose step sleeps until `seconds` have passed since it began."""

    def __init__(self, envs: VectorEnv, seconds: float) -> None:
        super().__init__(envs)
        self._seconds = seconds

    def step(self, actions: Any) -> Any:
        end = time.perf_counter() + self._seconds
        result = self.env.step(actions)
        time.sleep(max(0, end - time.perf_counter()))
        return result


def sleeping(num_envs: int, name: str, seconds: float) -> Sleeping:
    """`SLOWDOWN` in an actor's environment makes that actor so many times slower."""
    if gym.spec(name).vector_entry_point:
        envs = gym.make_vec(name, num_envs)
    else:
        envs = SyncVectorEnv(
            [lambda: gym.make(name, disable_env_checker=True)] * num_envs,
            copy=False,
            autoreset_mode=AutoresetMode.NEXT_STEP,
        )
    return Sleeping(envs, seconds * float(os.environ.get("SLOWDOWN", 1)))
