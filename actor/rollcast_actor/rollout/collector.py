"""The rollout loop, which steps the envs with whatever actions have arrived."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EnvBatch, Steps
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.pool.profiling import CostMonitor
from rollcast_actor.rollout.inference import InferenceClient, Session
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import FIRST, MID, Episodes


def collect(session: Session, batches: list["RunningBatch"], monitor: CostMonitor | None) -> None:
    """Steps whichever batch has all its actions, while the others wait for theirs.

    It returns only if the `monitor` finds that the envs should be stepped in another way.
    Otherwise it ends when the session's client raises.
    """
    rollouts = [_roll_out(session, batch, monitor) for batch in batches]
    while not (monitor and monitor.triggered):
        stepped = False
        for rollout in rollouts:
            stepped |= next(rollout)
        if not stepped:
            session.client.receive()


def _roll_out(
    session: Session, batch: "RunningBatch", monitor: CostMonitor | None
) -> Iterator[bool]:
    """Steps one batch. Yields True after each step, and False while a group has no actions."""
    client, envs, steps = session.client, batch.envs, batch.latest
    inference: list[InferenceClient] = []
    while True:
        while (new := len(inference)) < len(envs.groups):
            session.open_groups(envs)
            inference.append(session.inference(envs.groups[new], partial(batch.take_episodes, new)))
        for index, step in steps.items():
            inference[index].submit(step)
        if steps:
            client.flush()
        else:
            client.poll()
        yield True

        actions = {}
        for index in steps:
            while (action := inference[index].poll_actions()) is None:
                yield False
            actions[index] = action
        if monitor:
            monitor.start()
        began = perf_counter()
        steps = batch.step(actions)
        client.timing.env += (seconds := perf_counter() - began)
        if monitor:
            monitor.stop(seconds, envs.count)


class RunningBatch:
    """A batch in the middle of its episodes, which can go on after the learner restarts."""

    def __init__(
        self,
        envs: EnvBatch,
        first_seed: int,
        make_recorder: Callable[[AgentGroup], MetricsRecorder] | None,
    ) -> None:
        self.envs = envs
        for group in envs.groups:
            group.episodes.take()  # These ended under another stream.
        self.latest = envs.reset_groups(first_seed)
        """The steps that await their actions."""
        self._unreported: dict[int, Array] = {}
        """For each group, which slots have not yet sent a row on the current stream."""
        self._make_recorder = make_recorder
        self._recorders: list[MetricsRecorder] = []
        self._record_metrics()

    def step(self, actions: dict[int, Arrays]) -> Steps:
        self.latest = self.envs.step_groups(actions)
        if self._make_recorder:
            self._record_metrics()
        if self._unreported:
            self._mark_first_rows()
        return self.latest

    def take_episodes(self, group: int) -> Episodes:
        """Returns a group's episodes that have ended since the last call."""
        if self._make_recorder:
            return self._recorders[group].take()
        return self.envs.groups[group].episodes.take()

    def resume(self) -> None:
        """Goes on under a new stream. Episodes that ended under the old one are not reported."""
        for index, group in enumerate(self.envs.groups):
            self.take_episodes(index)
            self._unreported[index] = np.ones(group.slots, bool)
        self._mark_first_rows()

    def _record_metrics(self) -> None:
        if self._make_recorder:
            self._recorders += map(self._make_recorder, self.envs.groups[len(self._recorders) :])
            for index, step in self.latest.items():
                self._recorders[index].observe(step)

    def _mark_first_rows(self) -> None:
        """Makes each slot's first row on a stream a FIRST row, since it has no past there."""
        for index in self.latest.keys() & self._unreported.keys():
            step, unreported = self.latest[index], self._unreported[index]
            slots = slice(None) if step.slots is None else step.slots
            cut = unreported[slots] & (step.kind == MID)
            kind, reward = step.kind.copy(), step.reward.copy()
            kind[cut], reward[cut], unreported[slots] = FIRST, 0, False
            self.latest[index] = dataclasses.replace(step, kind=kind, reward=reward)
            if not unreported.any():
                del self._unreported[index]
