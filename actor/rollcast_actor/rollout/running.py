"""Envs in the middle of their episodes, which go on when the learner is restarted."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, Steps
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, Episodes


class RunningBatch:
    def __init__(
        self,
        envs: EnvBatch,
        first_seed: int,
        observe: Callable[[AgentGroup], MetricsRecorder] | None,
    ) -> None:
        self.envs = envs
        for group in envs.groups:
            group.episodes.take()  # They ended under another stream.
        self.latest = envs.reset_groups(first_seed)
        """The steps that await their actions."""
        self._unseen: dict[int, Array] = {}
        self._observe = observe
        self._observers: list[MetricsRecorder] = []
        self._show()

    def step(self, actions: dict[int, Arrays]) -> Steps:
        self.latest = self.envs.step_groups(actions)
        if self._observe:
            self._show()
        if self._unseen:
            self._introduce()
        return self.latest

    def take_episodes(self, group: int) -> Episodes:
        """Those that have ended since the last call."""
        return (
            self._observers[group] if self._observe else self.envs.groups[group].episodes
        ).take()

    def rejoin(self) -> None:
        """Go on under a new stream. Episodes that ended under the old one are not reported."""
        for index, group in enumerate(self.envs.groups):
            self.take_episodes(index)
            self._unseen[index] = np.ones(group.slots, bool)
        self._introduce()

    def _show(self) -> None:
        if self._observe:
            self._observers += map(self._observe, self.envs.groups[len(self._observers) :])
            for index, step in self.latest.items():
                self._observers[index].see(step)

    def _introduce(self) -> None:
        """A slot's first row on a stream has no past there, so it is sent as a FIRST row."""
        for index in self.latest.keys() & self._unseen.keys():
            step, unseen = self.latest[index], self._unseen[index]
            slots = slice(None) if step.slots is None else step.slots
            cut = unseen[slots] & (step.kind == MID)
            kind, reward = step.kind.copy(), step.reward.copy()
            kind[cut], reward[cut], unseen[slots] = FIRST, 0, False
            self.latest[index] = dataclasses.replace(step, kind=kind, reward=reward)
            if not unseen.any():
                del self._unseen[index]
