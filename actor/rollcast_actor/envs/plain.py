"""Ordinary Gymnasium envs, stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.group import EnvGroup
from rollcast_actor.envs.spaces import BadValueError, batch_reader, read_leaf, unbatch
from rollcast_common.spaces import Array, Arrays
from rollcast_common.steps import FIRST, MID, TERMINATED, TRUNCATED, Step


class PlainEnvs(EnvGroup):
    """Does the job of Gymnasium's `SyncVectorEnv`, which costs half as much again as CartPole."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]]) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space)
        self.envs = envs
        self._action_space = envs[0].action_space
        self._read_action = batch_reader(self._action_space)
        self._observation = {leaf.name: leaf.zeros(len(envs)) for leaf, _ in self._leaves}
        self._ended: list[int] = []

    def reset(self, first_seed: int) -> Step:
        for index, env in enumerate(self.envs):
            observation, _ = env.reset(seed=first_seed + index)
            self._write(index, observation)
        self._ended = []
        self.tally.restart()
        reward, kind = np.zeros(self.slots, np.float32), np.full(self.slots, FIRST, np.uint8)
        return Step(self._observation, reward, kind)

    def step(self, action: Arrays) -> Step:
        actions = unbatch(self._action_space, self._read_action(action))
        rewards: list[Any] = [0.0] * self.slots
        kinds = bytearray([MID]) * self.slots
        for index in self._ended:
            kinds[index] = FIRST
        self._ended = ended = []
        # An observation that is one array of the right shape, as most are, is copied in line.
        leaf, keys = self._leaves[0]
        rows, shape, ndarray = (
            self._observation[leaf.name],
            None if keys else leaf.shape,
            np.ndarray,
        )

        for index, env in enumerate(self.envs):
            if kinds[index] == FIRST:
                observation, _ = env.reset()
            else:
                observation, rewards[index], terminated, truncated, _ = env.step(actions[index])
                if terminated or truncated:
                    kinds[index] = TERMINATED if terminated else TRUNCATED
                    ended.append(index)
            if type(observation) is ndarray and observation.shape == shape:
                rows[index] = observation
            else:
                self._write(index, observation)

        reward = _reward_array(rewards)
        self.tally.add(reward, np.array(ended, np.intp), reset_ticks=1)
        return Step(self._observation, reward.astype(np.float32), np.frombuffer(kinds, np.uint8))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _write(self, index: int, observation: Any) -> None:
        for leaf, keys in self._leaves:
            self._observation[leaf.name][index] = read_leaf(observation, leaf, keys)


def _reward_array(rewards: list[Any]) -> Array:
    try:
        return np.array(rewards, np.float64).reshape(len(rewards))
    except (TypeError, ValueError):
        return np.array([_reward_number(reward) for reward in rewards])


def _reward_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise BadValueError(f"a reward should be one number, but is {reward!r:.80}") from None
