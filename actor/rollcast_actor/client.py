"""The actor's side of the protocol, in plain typed values."""

import logging
from collections import deque

import grpc

from rollcast_actor.stream import Stream, StreamEnded
from rollcast_common import codec
from rollcast_common.acting import EXPLORATION
from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.handshake import (
    PROTOCOL_VERSION,
    Assignment,
    EvaluationTask,
    Snapshot,
    Welcome,
)
from rollcast_common.spaces import Array, Arrays, Spaces
from rollcast_common.steps import Episodes, Step
from rollcast_common.unrolls import Unroll
from rollcast_proto.v1 import rollcast_pb2 as pb

log = logging.getLogger("rollcast.actor")

_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)
_FAILURES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Finished(RollcastError):
    """The run is over."""


class Disconnected(RollcastError):
    """The learner is gone for now, or has sent the actor to the one at `address`."""

    def __init__(self, reason: str, address: str | None = None) -> None:
        super().__init__(reason)
        self.address = address


class Client:
    """One stream to the learner. `receive` sorts what arrives into the public attributes."""

    def __init__(self, address: str, token: str | None) -> None:
        self.actions: deque[tuple[int, Arrays]] = deque()
        """Central inference: groups and their actions, in order of arrival."""
        self.credits: dict[int, deque[Array]] = {}
        """Local inference: each group's credits, as the exploration to collect each with."""
        self.snapshots: dict[str, Snapshot] = {}
        """Local inference: each policy's newest weights, until they are taken."""
        self.evaluations: deque[EvaluationTask] = deque()
        self._address = address
        self._stream = Stream(address, token)
        self._welcome: Welcome | None = None
        self._declared: dict[str, Spaces] = {}
        self._assignments: dict[str, Assignment] = {}
        self._groups: dict[int, tuple[Spaces, int]] = {}
        self._rows_asked: dict[int, int] = {}

    def hello(self, name: str, env: str | None, envs: int | None) -> Welcome:
        """Wait for a learner, for as long as it takes, and introduce the actor."""
        hello = pb.Hello(
            protocol_version=PROTOCOL_VERSION, name=name, env=env, envs=envs, can_evaluate=True
        )
        self._send(pb.ConnectRequest(hello=hello))
        self.receive(timeout=1)
        if not self._welcome:
            log.info("Waiting for a learner at %s.", self._address)
        while not self._welcome:
            self.receive()
        return self._welcome

    def declare(self, agent_type: str, spaces: Spaces) -> Assignment:
        request = pb.ConnectRequest()
        declaration = request.declarations.add(agent_type=agent_type, can_run_onnx=True)
        codec.encode_spaces(declaration, spaces)
        self._declared[agent_type] = spaces
        self._send(request)
        while agent_type not in self._assignments:
            self.receive()
        return self._assignments[agent_type]

    def open_group(self, group: int, agent_type: str, slots: int) -> None:
        self._groups[group] = (self._declared[agent_type], slots)
        self.credits[group] = deque()
        self._send(
            pb.ConnectRequest(groups=[pb.Group(id=group, agent_type=agent_type, slots=slots)])
        )

    def send_step(self, group: int, step: Step, episodes: Episodes) -> None:
        request = _request_with(group, episodes)
        codec.encode_step(request.steps.add(group=group), step)
        self._rows_asked[group] = len(step.kind)
        self._send(request)

    def send_unroll(self, group: int, unroll: Unroll, episodes: Episodes) -> None:
        request = _request_with(group, episodes)
        codec.encode_unroll(request.unrolls.add(group=group), unroll)
        self._send(request)

    def send_episodes(self, group: int, episodes: Episodes) -> None:
        self._send(_request_with(group, episodes))

    def report_failure(self, message: str) -> None:
        """Tell the learner why the actor is about to exit, and give the message time to arrive."""
        self._send(pb.ConnectRequest(failure=pb.Failure(message=message)))
        try:
            while self._stream.receive(timeout=2):
                pass
        except StreamEnded:
            pass

    def receive(self, timeout: float | None = None) -> None:
        try:
            messages = self._stream.receive(timeout)
        except StreamEnded as ended:
            raise self._explain(ended) from None
        for message in messages:
            self._sort(pb.ConnectResponse.FromString(message))

    def close(self) -> None:
        self._stream.close()

    def _send(self, request: pb.ConnectRequest) -> None:
        self._stream.send(request.SerializeToString())

    def _sort(self, response: pb.ConnectResponse) -> None:
        if response.HasField("welcome"):
            self._welcome = codec.decode_welcome(response.welcome)
        if response.HasField("redirect"):
            address = response.redirect.address
            raise Disconnected(f"it sent this actor to {address}", address)
        for assignment in response.assignments:
            spaces = self._declared[assignment.agent_type]
            self._assignments[assignment.agent_type] = codec.decode_assignment(assignment, spaces)
        for weights in response.weights:
            assigned = self._assignments.values()
            graph = next(a.graph for a in assigned if a.policy == weights.policy and a.graph)
            arrays = codec.decode_tensors(weights.tensors, graph.weights)
            self.snapshots[weights.policy] = Snapshot(weights.version, arrays)
        for credit in response.credits:
            _, slots = self._groups[credit.group]
            exploration = codec.decode_tensor(credit.exploration, EXPLORATION, slots)
            self.credits[credit.group].append(exploration)
        for actions in response.actions:
            spaces, _ = self._groups[actions.group]
            rows = self._rows_asked[actions.group]
            self.actions.append(
                (actions.group, codec.decode_tensors(actions.action, spaces.action, rows))
            )
        if response.HasField("evaluation"):
            task = response.evaluation
            self.evaluations.append(
                EvaluationTask(task.episodes, task.first_seed, task.max_episode_steps)
            )
        if response.HasField("goodbye"):
            goodbye = response.goodbye
            raise Finished(goodbye.reason) if goodbye.finished else Disconnected(goodbye.reason)

    def _explain(self, ended: StreamEnded) -> RollcastError:
        if ended.code in _REFUSALS:
            return UsageError(f"The learner at {self._address} refused this actor. {ended.details}")
        if ended.code in _FAILURES:
            return RollcastError(
                f"The learner at {self._address} rejected a message: {ended.details}"
            )
        if ended.code is grpc.StatusCode.UNIMPLEMENTED:
            return UsageError(f"The server at {self._address} is not a Rollcast learner.")
        return Disconnected(ended.details)


def _request_with(group: int, episodes: Episodes) -> pb.ConnectRequest:
    request = pb.ConnectRequest()
    if episodes.returns:
        request.episodes.add(group=group, returns=episodes.returns, lengths=episodes.lengths)
    return request
