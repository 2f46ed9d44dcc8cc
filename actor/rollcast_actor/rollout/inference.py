"""Gets actions for each agent group, from the learner or from a policy that runs here."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

from rollcast_actor.envs.batch import AgentGroup, EnvBatch
from rollcast_actor.transport.client import LearnerClient
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_common.process.machine import return_large_blocks
from rollcast_common.wire.handshake import Assignment

# How often to look for newer weights in the middle of an unroll. A look costs about 30 µs.
_POLL_SECONDS = 0.01


class InferenceClient(Protocol):
    """Takes one group's steps, and gives its actions."""

    def submit(self, step: Step) -> None: ...

    def poll_actions(self) -> Arrays | None:
        """Returns the actions for the last step, or None if they have to wait for the learner."""


class Session:
    """The groups and the local policies of one stream."""

    def __init__(self, client: LearnerClient, threads: int) -> None:
        self.client = client
        self.group_ids: dict[AgentGroup, int] = {}
        self._threads = threads
        self._batch_ids: dict[EnvBatch, int] = {}
        self._policies: dict[str, LocalPolicy] = {}

    def open_groups(self, envs: EnvBatch) -> None:
        """Opens each of the batch's groups that is new to the stream."""
        ids = self._batch_ids
        batch_id = ids.setdefault(envs, len(ids) + 1) if envs.multi_agent else 0
        # The largest goes first, since the learner paces a batch by its first group.
        for group in sorted(envs.groups, key=lambda group: -group.slots):
            if group not in self.group_ids:
                self.assignment(group)
                self.group_ids[group] = group_id = len(self.group_ids)
                self.client.open_group(group_id, group.agent_type, group.slots, batch_id)

    def assignment(self, group: AgentGroup) -> Assignment:
        return self.client.declare(group.agent_type, group.spaces)

    def local_policy(self, assignment: Assignment) -> "LocalPolicy":
        if assignment.policy not in self._policies:
            self._policies[assignment.policy] = LocalPolicy(self.client, assignment, self._threads)
        return self._policies[assignment.policy]

    def inference(
        self, group: AgentGroup, take_episodes: Callable[[], Episodes]
    ) -> InferenceClient:
        """Returns the client for an open group. It sends the episodes along with the experience."""
        if self.assignment(group).inference == "local":
            return _LocalInference(self, group, take_episodes)
        return _CentralInference(self.client, self.group_ids[group], take_episodes)


class LocalPolicy(OnnxRunner):
    """A policy that runs on the actor, always with the newest weights that have arrived."""

    def __init__(self, client: LearnerClient, assignment: Assignment, threads: int) -> None:
        assert assignment.graph
        super().__init__(assignment.graph, assignment.contract, threads)
        self.version = 0
        self._client = client
        self._name = assignment.policy
        self._next_poll = 0.0

    def act(self, inputs: Arrays) -> Arrays:
        client, began = self._client, perf_counter()
        if began > self._next_poll:
            client.poll()
            while not self.version and self._name not in client.snapshots:
                client.receive()
            began = perf_counter()
            self._next_poll = began + _POLL_SECONDS
        if snapshot := client.snapshots.pop(self._name, None):
            self.load(snapshot.weights)
            self.version = snapshot.version
        outputs = super().act(inputs)
        client.timing.inference += perf_counter() - began
        return outputs


@dataclass
class _CentralInference:
    """Sends each step to the learner, which answers with the actions."""

    client: LearnerClient
    group_id: int
    take_episodes: Callable[[], Episodes]

    def submit(self, step: Step) -> None:
        self.client.add_episodes(self.group_id, self.take_episodes())
        self.client.add_step(self.group_id, step)

    def poll_actions(self) -> Arrays | None:
        return self.client.actions.pop(self.group_id, None)


class _LocalInference:
    """Runs the policy here, and sends the learner one unroll for each credit."""

    def __init__(
        self, session: Session, group: AgentGroup, take_episodes: Callable[[], Episodes]
    ) -> None:
        self._client, self._group_id = session.client, session.group_ids[group]
        self._take_episodes = take_episodes
        assignment = session.assignment(group)
        contract, seed = assignment.contract, self._client.welcome.noise_seed(self._group_id)
        self._policy = session.local_policy(assignment)
        return_large_blocks(max(spec.nbytes for spec in contract.inputs))
        self._builder = UnrollBuilder(contract, assignment.unroll_length, group.slots, seed)
        self._credits = self._client.credits[self._group_id]
        self._exploration: Array | None = None

    def submit(self, step: Step) -> None:
        if length := self._client.unroll_lengths.pop(self._group_id, None):
            self._builder.length = length
        if unroll := self._builder.observe(step):
            self._exploration = None
            self._client.add_episodes(self._group_id, self._take_episodes())
            self._client.add_unroll(self._group_id, unroll)

    def poll_actions(self) -> Arrays | None:
        if self._exploration is None:
            if not self._credits:
                return None
            self._exploration = self._credits.popleft()
        outputs = self._policy.act(self._builder.inputs(self._exploration))
        self._builder.record(outputs, self._policy.version)
        return outputs
