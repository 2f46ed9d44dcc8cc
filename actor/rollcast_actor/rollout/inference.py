"""A squad's place on the stream: where its steps go, and where its actions come from."""

from abc import ABC, abstractmethod
from time import perf_counter

from rollcast_actor.envs.batch import AgentGroup, EnvBatch
from rollcast_actor.rollout.running import RunningBatch
from rollcast_actor.transport.client import LearnerClient
from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.steps import Step
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_common.process.machine import return_large_blocks
from rollcast_common.wire.handshake import Assignment

# How often to look for newer weights in the middle of an unroll. A look costs about 30 µs.
_POLL_SECONDS = 0.01


class LocalPolicy:
    """One policy under local inference. It always acts with the newest weights at hand."""

    def __init__(self, client: LearnerClient, assignment: Assignment, threads: int) -> None:
        assert assignment.graph
        self.version = 0
        self._client = client
        self._name = assignment.policy
        self._policy = OnnxRunner(assignment.graph, assignment.contract, threads)
        self._next_poll = 0.0

    def load(self, weights: Arrays) -> None:
        self._policy.load(weights)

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
        outputs = self._policy.act(inputs)
        client.timing.inference += perf_counter() - began
        return outputs


class Session:
    """Opens a group on one stream for each squad that appears."""

    def __init__(self, client: LearnerClient, threads: int) -> None:
        self.client = client
        self._threads = threads
        self._numbers: dict[AgentGroup, int] = {}
        self._parties: dict[EnvBatch, int] = {}
        self._runners: dict[str, LocalPolicy] = {}

    def open(self, envs: EnvBatch) -> None:
        """The largest goes first, since the learner paces a party by its first group."""
        party = self._parties.setdefault(envs, len(self._parties) + 1) if envs.multi_agent else 0
        for group in sorted(envs.groups, key=lambda group: -group.slots):
            if group not in self._numbers:
                self.assignment(group)
                self._numbers[group] = number = len(self._numbers)
                self.client.open_group(number, group.agent_type, group.slots, party)

    def assignment(self, group: AgentGroup) -> Assignment:
        return self.client.declare(group.agent_type, group.spaces)

    def number(self, group: AgentGroup) -> int:
        return self._numbers[group]

    def runner(self, assignment: Assignment) -> LocalPolicy:
        if assignment.policy not in self._runners:
            self._runners[assignment.policy] = LocalPolicy(self.client, assignment, self._threads)
        return self._runners[assignment.policy]


class InferenceClient(ABC):
    def __init__(self, session: Session, running: RunningBatch, index: int) -> None:
        self._client = session.client
        self._running = running
        self._index = index
        self._number = session.number(running.envs.groups[index])

    @abstractmethod
    def report(self, step: Step) -> None: ...

    @abstractmethod
    def answer(self) -> Arrays | None:
        """The actions for that step, unless they have to wait for the learner."""


class CentralInferenceClient(InferenceClient):
    def report(self, step: Step) -> None:
        self._client.add_episodes(self._number, self._running.take_episodes(self._index))
        self._client.add_step(self._number, step)

    def answer(self) -> Arrays | None:
        return self._client.actions.pop(self._number, None)


class LocalInferenceClient(InferenceClient):
    """Collects an unroll for each credit."""

    def __init__(self, session: Session, running: RunningBatch, index: int) -> None:
        super().__init__(session, running, index)
        group = running.envs.groups[index]
        assignment, seed = session.assignment(group), self._client.welcome.noise_seed(self._number)
        self._runner = session.runner(assignment)
        return_large_blocks(max(spec.nbytes for spec in assignment.contract.inputs))
        self._builder = UnrollBuilder(
            assignment.contract, assignment.unroll_length, group.slots, seed
        )
        self._credits = self._client.credits[self._number]
        self._exploration: Array | None = None

    def report(self, step: Step) -> None:
        if length := self._client.unroll_lengths.pop(self._number, None):
            self._builder.length = length
        if unroll := self._builder.observe(step):
            self._exploration = None
            self._client.add_episodes(self._number, self._running.take_episodes(self._index))
            self._client.add_unroll(self._number, unroll)

    def answer(self) -> Arrays | None:
        if self._exploration is None:
            if not self._credits:
                return None
            self._exploration = self._credits.popleft()
        outputs = self._runner.act(self._builder.inputs(self._exploration))
        self._builder.record(outputs, self._runner.version)
        return outputs
