"""The score of single-agent envs that step together."""

from typing import Any

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import Episodes


class SingleAgentEpisodeLog:
    """Adds up the return and length of each env's episode."""

    def __init__(self, slots: int) -> None:
        self._returns = np.zeros(slots)
        self._began = np.zeros(slots, np.int64)
        self._tick = 0
        self._lessons: Array | None = None
        self.ended = Episodes([], [])

    def restart(self) -> None:
        self._returns[:] = 0
        self._began[:] = self._tick

    def begin_under(self, revision: int, slots: int | slice | Array) -> None:
        """The episodes that begin in these envs belong to this revision of the lesson."""
        if self._lessons is None:
            self._lessons = np.zeros(len(self._began), np.uint64)
        self._lessons[slots] = revision

    def add(self, reward: Array, ended: Array, reset_ticks: int, returns: Any = None) -> None:
        """Count one step of all envs. Those in `ended` spend `reset_ticks` steps on a reset.

        `returns`, if the envs keep their own, replaces the sum of the rewards.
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

    def drop(self, slots: list[int]) -> None:
        """These envs were rebuilt in the last step, so their episodes count for nothing."""
        self._returns[slots] = 0
        self._began[slots] = self._tick

    def length(self, slot: int) -> int:
        return int(self._tick - self._began[slot])

    def reached(self, length: int) -> dict[int, tuple[float, int]]:
        """The return and length of each episode that has lasted this long without ending."""
        slots = np.flatnonzero(self._tick - self._began >= length).tolist()
        return {s: (float(self._returns[s]), self.length(s)) for s in slots}

    def take(self) -> Episodes:
        """The episodes that have ended since the last call."""
        ended, self.ended = self.ended, Episodes([], [])
        return ended
