"""What the actor's loops need of a batch of envs."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.spaces import find_leaves
from rollcast_common.spaces import Array, Arrays, Spaces
from rollcast_common.steps import Episodes, Step


class EnvGroup(ABC):
    """Envs that step together. The arrays of a `Step` are only valid until the next call."""

    def __init__(
        self, slots: int, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        self.slots = slots
        self._leaves = list(find_leaves(observation_space, "observation"))
        self.spaces = Spaces(
            tuple(leaf for leaf, _ in self._leaves),
            tuple(leaf for leaf, _ in find_leaves(action_space, "action")),
        )
        self.tally = Tally(slots)

    @abstractmethod
    def reset(self, first_seed: int) -> Step:
        """Start a new episode in every env, seeded from `first_seed` up."""

    @abstractmethod
    def step(self, action: Arrays) -> Step:
        """Take an action for each row of the previous step."""

    @abstractmethod
    def close(self) -> None: ...


class Tally:
    """Adds up the return and length of each env's episode."""

    def __init__(self, slots: int) -> None:
        self._returns = np.zeros(slots)
        self._began = np.zeros(slots, np.int64)
        self._tick = 0
        self._ended = Episodes([], [])

    def restart(self) -> None:
        self._returns[:] = 0
        self._began[:] = self._tick

    def add(self, reward: Array, ended: Array, reset_ticks: int) -> None:
        """Count one step of all envs. Those in `ended` spend `reset_ticks` steps on a reset."""
        self._tick += 1
        self._returns += reward
        if len(ended):
            self._ended.returns += self._returns[ended].tolist()
            self._ended.lengths += (self._tick - self._began[ended]).tolist()
            self._returns[ended] = 0
            self._began[ended] = self._tick + reset_ticks

    def take(self) -> Episodes:
        """The episodes that have ended since the last call."""
        ended, self._ended = self._ended, Episodes([], [])
        return ended
