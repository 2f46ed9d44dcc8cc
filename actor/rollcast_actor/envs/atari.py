"""Atari through ale-py's native vector env, with the standard preprocessing."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.vector import VectorEnvs
from rollcast_common.handshake import EnvSpec
from rollcast_common.spaces import Arrays
from rollcast_common.steps import Step


def is_atari(registered: gym.envs.registration.EnvSpec) -> bool:
    return str(registered.entry_point).startswith("ale_py")


class AtariEnvs(VectorEnvs):
    """84x84 grey, four frames to a step, four steps to an observation, rewards clipped to ±1.

    The emulator could stack and clip by itself. It is done here so that each frame is sent once
    and reported returns are the game's own.
    """

    def __init__(self, spec: EnvSpec, count: int, threads: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        registered = gym.spec(spec.id).kwargs
        options: dict[str, Any] = {
            "game": registered["game"],
            "repeat_action_probability": registered["repeat_action_probability"],
            "num_threads": min(threads, count),
            **spec.kwargs,
        }
        if spec.max_episode_steps:
            frames = spec.max_episode_steps * options.get("frameskip", 4)
            options["max_num_frames_per_episode"] = frames
        stack = options.pop("stack_num", 4)
        self._clip = options.pop("reward_clipping", True)
        super().__init__(
            AtariVectorEnv(num_envs=count, stack_num=1, reward_clipping=False, **options)
        )
        (screen,) = self.spaces.observation
        stacked = dataclasses.replace(screen, shape=screen.shape[1:], stack=stack)
        self.spaces = dataclasses.replace(self.spaces, observation=(stacked,))

    def step(self, action: Arrays) -> Step:
        step = super().step(action)
        if self._clip:
            step.reward = np.sign(step.reward)
        return step

    def _read(self, observation: Any) -> Arrays:
        return {"observation": observation[:, 0]}
