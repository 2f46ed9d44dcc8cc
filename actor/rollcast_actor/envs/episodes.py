"""Keeps the return and length of each episode until it is reported."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import Episodes

RAW_RETURN = "rollcast_return"
"""The key in `info` of the episode's return so far, where wrappers have changed the rewards."""
NO_SLOT = -1
"""The slot of an episode whose agent earned a reward without ever having a turn."""


class EpisodeLog(ABC):
    """The episodes of one agent group."""

    def __init__(self) -> None:
        self.ended = Episodes([], [])

    @abstractmethod
    def length(self, slot: int) -> int:
        """Returns the number of steps in a slot's current episode."""

    def take(self) -> Episodes:
        """Returns the episodes that have ended since the last call."""
        ended, self.ended = self.ended, Episodes([], [])
        return ended

    def extend(self, new: Episodes) -> None:
        """Adds episodes that have ended. A metric is NaN for each episode that lacks it."""
        ended = self.ended
        for name in ended.metrics | new.metrics:
            values = ended.metrics.setdefault(name, [math.nan] * len(ended.returns))
            values += new.metrics.get(name, [math.nan] * len(new.returns))
        ended.returns += new.returns
        ended.lengths += new.lengths
        ended.lessons += new.lessons
        ended.slots += new.slots


class SingleAgentEpisodeLog(EpisodeLog):
    """Sums the rewards of envs that all step at once."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        self._returns = np.zeros(slots)
        self._began = np.zeros(slots, np.int64)
        self._tick = 0
        self._lessons: Array | None = None

    def restart(self, slots: list[int] | slice) -> None:
        """Begins new episodes in these slots, and discards the ones under way."""
        self._returns[slots] = 0
        self._began[slots] = self._tick

    def set_lesson(self, revision: int, slots: int | slice | Array) -> None:
        """Notes the revision of the lesson under which these slots begin their episodes."""
        if self._lessons is None:
            self._lessons = np.zeros(len(self._began), np.uint64)
        self._lessons[slots] = revision

    def add(self, reward: Array, ended: Array, reset_ticks: int, returns: Any = None) -> None:
        """Counts one step of all envs. Those in `ended` spend `reset_ticks` steps on a reset.

        If the envs keep their own `returns`, those replace the sums of the rewards.
        """
        self._tick += 1
        if returns is None:
            self._returns += reward
        else:
            self._returns[:] = returns
        if len(ended):
            self.ended.returns += self._returns[ended].tolist()
            self.ended.lengths += (self._tick - self._began[ended]).tolist()
            self.ended.slots += ended.tolist()
            if self._lessons is not None:
                self.ended.lessons += self._lessons[ended].tolist()
            self._returns[ended] = 0
            self._began[ended] = self._tick + reset_ticks

    def set_running(self, slot: int, total: float, length: int) -> None:
        """Takes over the return and length of a current episode, as another process counted it."""
        self._returns[slot], self._began[slot] = total, self._tick - length

    def length(self, slot: int) -> int:
        return int(self._tick - self._began[slot])

    def running(self, min_length: int) -> dict[int, tuple[float, int]]:
        """Returns the return and length, by slot, of each current episode that is this long."""
        slots = np.flatnonzero(self._tick - self._began >= min_length).tolist()
        return {slot: (float(self._returns[slot]), self.length(slot)) for slot in slots}
