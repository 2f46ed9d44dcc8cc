"""The actor's side of the protocol, which turns typed values into messages and back."""

import operator
import os
from collections import deque
from time import perf_counter

from google.protobuf.message import DecodeError

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.system import process_name
from rollcast_actor.transport.endpoint import Endpoint, as_report
from rollcast_actor.transport.local_stream import open_stream
from rollcast_actor.transport.stream import Disconnected
from rollcast_common.data.contract import EXPLORATION, Snapshot
from rollcast_common.data.games import Opponent, Results
from rollcast_common.data.limits import MAX_UNROLL_PARTS
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.steps import Episodes, Step, Timing
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.errors import ProtocolError, RollcastError, redaction
from rollcast_common.wire import codec, handshake_codec, opponent_codec
from rollcast_common.wire.channel import parse_address
from rollcast_common.wire.handshake import PROTOCOL_VERSION, Assignment, EvaluationTask, Welcome
from rollcast_proto.v1 import rollcast_pb2 as pb

# On its way, a message is copied several times on each side. So a larger unroll goes in parts.
_PART_BYTES = 8 << 20
_FINISH_SECONDS = 2
_TIMING_SECONDS = 1
_SILENCE_SECONDS = 3
_PINGS, _PINGS_TO_BE_SURE = 3, 10
# A learner that is only busy may take a few milliseconds to answer.
_LONG_TRIP_SECONDS = 0.005


class RunFinished(RollcastError):
    """The run is over."""


class Declined(Disconnected):
    """The learner has no use for the actor just now, or has sent it to the one at `address`."""


class LearnerClient:
    """One stream to the learner.

    `receive` files what arrives in the public attributes, from which the caller takes it. The
    `add_` methods gather one message, which `flush` sends.
    """

    def __init__(self, endpoint: Endpoint, curriculum: CurrentLesson) -> None:
        self._curriculum = curriculum
        self.address = endpoint.address
        self.welcome: Welcome
        self.code = EnvCode()
        """The source files behind the envs, which each declaration reports."""
        self.productive = False
        """True once this stream has carried a whole unroll's worth of steps, and an episode."""
        self.actions: dict[int, Arrays] = {}
        """Each group's actions, under central inference."""
        self.credits: dict[int, deque[Array]] = {}
        """Each group's credits under local inference, as the exploration to collect each with."""
        self.unroll_lengths: dict[int, int] = {}
        """Each group's new unroll length, under local inference."""
        self.snapshots: dict[str, Snapshot] = {}
        """Each policy's newest weights, under local inference."""
        self.opponent_shares: dict[str, float] = {}
        """In self-play, each opponent's share of the games."""
        self.opponents: dict[str, Opponent] = {}
        """Those of them that have arrived."""
        self._results: dict[tuple[str, str], Results] = {}
        self.timing = Timing()
        """The rollout adds its own times here. What is left over counts as handling messages."""
        self._stream = open_stream(endpoint)
        self._evaluations: deque[EvaluationTask] = deque()
        self._pending: pb.ConnectRequest | None = None
        self._timed_since = 0.0
        self._sent_at: dict[int, float] = {}
        self._chunk: bytes | None = None
        self._ponged = False
        self._round_trip: float | None = None
        self._any_episode = False
        self._steps_until_productive = 0
        self._declared: dict[str, Spaces] = {}
        self._assignments: dict[str, Assignment] = {}
        self._groups: dict[int, tuple[Spaces, int]] = {}
        self._awaited_rows: dict[int, int] = {}

    def hello(self, options: ActorOptions, envs: int | None, first_env_index: int | None) -> None:
        hello = pb.Hello(
            protocol_version=PROTOCOL_VERSION,
            name=process_name(os.getpid()),
            env=options.env,
            envs=envs,
            can_evaluate=True,
            can_choose_envs=True,
            identity=options.identity,
            first_env_index=first_env_index,
        )
        self._send(pb.ConnectRequest(hello=hello))

    def report_stepping(self, envs: int, description: str) -> None:
        stepping = pb.Stepping(envs=envs, description=as_report(redaction.hide(description)))
        self._send(pb.ConnectRequest(stepping=stepping))

    def await_welcome(self, timeout: float) -> bool:
        self.receive(timeout)
        return hasattr(self, "welcome")

    def fetch(self, offset: int) -> bytes:
        """Returns the piece of the shipped archive that begins at this offset."""
        self._send(pb.ConnectRequest(fetch=pb.Fetch(offset=offset)))
        while self._chunk is None:
            self.receive()
        chunk, self._chunk = self._chunk, None
        return chunk

    def declare(self, agent_type: str, spaces: Spaces) -> Assignment:
        """Returns the learner's assignment for a type of agent, and asks for it the first time."""
        if agent_type in self._assignments:
            return self._assignments[agent_type]
        request = pb.ConnectRequest()
        if self._round_trip is None and self.welcome.likely_inference != "local":
            self._round_trip = min(self._ping() for _ in range(_PINGS))
        declaration = request.declarations.add(
            agent_type=agent_type, can_run_onnx=True, round_trip_seconds=self._round_trip
        )
        handshake_codec.encode_spaces(declaration, spaces)
        handshake_codec.encode_code(declaration.code, self.code)
        self._declared[agent_type] = spaces
        self._send(request)
        while agent_type not in self._assignments:
            self.receive()
        return self._assignments[agent_type]

    def long_trip(self) -> float:
        """Returns the seconds of a round trip, or 0 if any of several more pings is quick."""
        shortest = self._round_trip or 0
        for _ in range(_PINGS_TO_BE_SURE):
            if shortest > _LONG_TRIP_SECONDS:
                shortest = min(shortest, self._ping())
        return shortest if shortest > _LONG_TRIP_SECONDS else 0

    def open_group(self, group: int, agent_type: str, slots: int, batch: int) -> None:
        """Opens a group. Groups that share envs have the same `batch`, and the others have 0."""
        self._groups[group] = (self._declared[agent_type], slots)
        self.credits[group] = deque()
        self._restart_timing()
        self._steps_until_productive += self._assignments[agent_type].unroll_length + 1
        opening = pb.Group(
            id=group, agent_type=agent_type, slots=slots, party=batch, any_length=True
        )
        self._send(pb.ConnectRequest(groups=[opening]))

    def add_episodes(self, group: int, episodes: Episodes) -> None:
        if episodes.returns:
            codec.encode_episodes(self._request().episodes.add(group=group), episodes)
            self._any_episode = True

    def add_result(self, opponent: str, seat: str, lead: float) -> None:
        """Counts a game, in which the learning side had this lead in mean return."""
        before = self._results.get((opponent, seat), Results(opponent, seat, 0, 0, 0))
        added = map(operator.add, before[2:], (lead > 0, lead == 0, lead < 0, lead, lead**2))
        self._results[opponent, seat] = Results(opponent, seat, *added)

    def add_step(self, group: int, step: Step) -> None:
        self._steps_until_productive -= 1
        codec.encode_step(self._request().steps.add(group=group), step, self.welcome.compress)
        self._awaited_rows[group] = len(step.kind)
        self._sent_at[group] = perf_counter()

    def add_unroll(self, group: int, unroll: Unroll) -> None:
        self._steps_until_productive = 0
        size = sum(rows.nbytes for rows in unroll.row_arrays())
        width = -(-unroll.columns // min(1 + size // _PART_BYTES, MAX_UNROLL_PARTS))
        for start in range(0, unroll.columns, width):
            if start:
                self.flush()
            message = self._request().unrolls.add(group=group)
            message.continues = start + width < unroll.columns
            part = unroll.select(slice(start, start + width)) if width < unroll.columns else unroll
            codec.encode_unroll(message, part, self.welcome.compress)

    def flush(self) -> None:
        if (request := self._pending) is None:
            return
        self._pending = None
        while self._results:
            request.results.add(**self._results.popitem()[1]._asdict())
        if not self.productive and self._groups and self._steps_until_productive <= 0:
            HEARTBEAT.delivered = True
            if self._any_episode:
                self.productive = True
                HEARTBEAT.on_productive()
        if perf_counter() - self._timed_since > _TIMING_SECONDS:
            self._add_timing(request)
        self._send(request)

    def request_actions(self, group: int, step: Step) -> Arrays:
        """Sends one step for central inference, and waits for its actions."""
        self.add_step(group, step)
        self.flush()
        while group not in self.actions:
            self.receive()
        return self.actions.pop(group)

    def next_evaluation(self) -> EvaluationTask:
        while not self._evaluations:
            self.receive()
        return self._evaluations.popleft()

    def send_evaluation(self, episodes: Episodes) -> None:
        self._steps_until_productive = 0
        self.add_episodes(0, episodes)
        self.flush()

    def report_failure(self, message: str, recovered: bool = False) -> None:
        failure = pb.Failure(message=as_report(redaction.hide(message)), recovered=recovered)
        self._send(pb.ConnectRequest(failure=failure))

    def finish(self) -> None:
        """Ends the stream, and gives all that was sent the time to arrive."""
        self._stream.finish(_FINISH_SECONDS)

    def poll(self) -> None:
        """Takes what has arrived, and reports the timing if the actor has long been silent."""
        self.receive(timeout=0)
        if perf_counter() - self._timed_since > _SILENCE_SECONDS:
            self._request()
            self.flush()

    def receive(self, timeout: float | None = None) -> None:
        began = perf_counter()
        messages = self._stream.receive(timeout)
        self.timing.waiting += (perf_counter() - began) * (timeout != 0)
        try:
            for message in messages:
                self._dispatch(pb.ConnectResponse.FromString(message))
        except (DecodeError, KeyError, StopIteration) as error:
            raise ProtocolError(
                f"The learner at {self.address} sent what was not agreed: {error!r}."
            ) from None

    def close(self) -> None:
        self._stream.close()

    def _send(self, request: pb.ConnectRequest) -> None:
        self._stream.send(request.SerializeToString())

    def _ping(self) -> float:
        self._ponged, began = False, perf_counter()
        self._send(pb.ConnectRequest(ping=True))
        while not self._ponged:
            self.receive()
        return perf_counter() - began

    def _request(self) -> pb.ConnectRequest:
        if self._pending is None:
            self._pending = pb.ConnectRequest()
        return self._pending

    def _add_timing(self, request: pb.ConnectRequest) -> None:
        timing, elapsed = self.timing, perf_counter() - self._timed_since
        timing.messages = max(0, elapsed - timing.env - timing.inference - timing.waiting)
        codec.encode_timing(request.timing, timing)
        self._restart_timing()

    def _restart_timing(self) -> None:
        self._timed_since, self.timing = perf_counter(), Timing()

    def _dispatch(self, response: pb.ConnectResponse) -> None:
        if response.HasField("welcome"):
            self.welcome = handshake_codec.decode_welcome(response.welcome)
            redaction.remember(self.welcome.secrets)
            self._curriculum.lesson = None
        if response.HasField("redirect"):
            address = parse_address(response.redirect.address)
            raise Declined(f"it sent this actor to {address}", address)
        for assignment in response.assignments:
            spaces = self._declared[assignment.agent_type]
            self._assignments[assignment.agent_type] = handshake_codec.decode_assignment(
                assignment, spaces
            )
        for weights in response.weights:
            assigned = self._assignments.values()
            graph = next(a.graph for a in assigned if a.policy == weights.policy and a.graph)
            arrays = codec.decode_tensors(weights.tensors, graph.weights)
            self.snapshots[weights.policy] = Snapshot(weights.version, arrays)
        for credit in response.credits:
            _, slots = self._groups[credit.group]
            exploration = codec.decode_tensor(credit.exploration, EXPLORATION, slots)
            self.credits[credit.group].append(exploration)
        for resized in response.unroll_lengths:
            self.unroll_lengths[resized.group] = resized.length
        for actions in response.actions:
            spaces, _ = self._groups[actions.group]
            rows = self._awaited_rows[actions.group]
            self.timing.round_trips += perf_counter() - self._sent_at[actions.group]
            self.actions[actions.group] = codec.decode_tensors(actions.action, spaces.action, rows)
        if response.HasField("evaluation"):
            task = response.evaluation
            self._evaluations.append(
                EvaluationTask(task.episodes, task.first_seed, task.max_episode_steps, task.video)
            )
        if response.HasField("chunk"):
            self._chunk = response.chunk.data
        if response.HasField("lesson"):
            self._curriculum.lesson = handshake_codec.decode_lesson(response.lesson)
        if response.HasField("pool"):
            shares = self.opponent_shares = dict(sorted(response.pool.shares.items()))
            self.opponents = {name: each for name, each in self.opponents.items() if name in shares}
        for opponent in response.opponents:
            self.opponents[opponent.name] = opponent_codec.decode_opponent(opponent)
        self._ponged |= response.pong
        if response.HasField("goodbye"):
            goodbye = response.goodbye
            raise RunFinished(goodbye.reason) if goodbye.finished else Declined(goodbye.reason)
