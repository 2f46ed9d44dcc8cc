"""The learner's side of the protocol, for one actor's stream."""

import asyncio
import contextlib
import time
import traceback
from functools import partial
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError

from rollcast_common.data import limits
from rollcast_common.data.contract import Inference
from rollcast_common.errors import ProtocolError, UsageError, printable
from rollcast_common.logs import log
from rollcast_common.wire import codec, handshake_codec, opponent_codec
from rollcast_common.wire.channel import INTERNAL_ERROR, is_loopback, peer_host
from rollcast_common.wire.handshake import PROTOCOL_VERSION, Welcome
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.flow.controller import FlowController
from rollcast_learner.serving.groups.actor import ConnectedActor, GroupSpec, Hello
from rollcast_learner.serving.groups.evaluation import EvaluationGroup
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.groups.training import CentralGroup, LocalGroup, TrainingGroup
from rollcast_learner.serving.policy import ServedPolicy, place_inference
from rollcast_learner.serving.rpc.local_link import LocalLink, LocalLinks
from rollcast_proto.v1 import rollcast_pb2 as pb

_LAST_WRITE_SECONDS = 5
# A status travels as metadata, which has room for 8 KB, and each character may take 12 bytes.
_STATUS_BYTES = 2400

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
# A local group may send two unrolls at once. Each row may end an episode, whose record is this big.
_UNROLLS = 2
_EPISODE_BYTES = 20
_FRAMING_BYTES = 1 << 16


class Connection:
    def __init__(self, fleet: Fleet, context: Context, links: LocalLinks | None = None) -> None:
        self._fleet = fleet
        self._context = context
        self._links = links
        self._source: Context | LocalLink = context
        self._sink: Context | LocalLink = context
        self._outbox = Outbox(fleet.traffic)
        self._max_message_bytes = limits.HANDSHAKE_BYTES
        """The largest message that what the actor has declared so far can need."""
        self._slots = self._unroll_bytes = 0
        self._assigned: dict[str, tuple[FlowController, Inference]] = {}
        self._groups: dict[int, TrainingGroup | EvaluationGroup] = {}
        self._has_stepping = False
        self._paced_envs: set[int] = set()
        """The `party` numbers of the env batches whose pace one group already sets."""
        self._who: object = f"An actor at {context.peer()}"
        self._actor: ConnectedActor
        self._welcome: Welcome

    async def serve(self) -> None:
        """Serves the stream. A bad message ends only this stream, with a status that says why."""
        incidents = self._fleet.incidents
        try:
            await self._converse()
            return
        except (grpc.aio.BaseError, grpc.aio.InternalError):
            raise
        except UsageError as refusal:
            code, details = grpc.StatusCode.FAILED_PRECONDITION, str(refusal)
            incidents.refused(self._who, details)
        except ProtocolError as error:
            code, details = grpc.StatusCode.INVALID_ARGUMENT, str(error)
            incidents.refused(self._who, f"{details}.", "broke the protocol:")
        except Exception as error:
            code, details = grpc.StatusCode.INTERNAL, f"{INTERNAL_ERROR}: {error!r}"
            incidents.refused(self._who, traceback.format_exc(), "was cut off by a bug:")
        finally:
            if self._links and isinstance(self._source, LocalLink):
                self._links.close(self._source)
        await self._context.abort(code, details.encode()[:_STATUS_BYTES].decode(errors="ignore"))

    async def _converse(self) -> None:
        try:
            request = await asyncio.wait_for(self._read(), limits.HELLO_SECONDS)
        except TimeoutError:
            raise ProtocolError(f"no Hello came within {limits.HELLO_SECONDS} s") from None
        if request is None:
            return
        await self._context.send_initial_metadata(())
        hello = self._hello(request)
        if self._links and (link := await self._links.open(self._context.invocation_metadata())):
            self._source = self._sink = link
            self._outbox.on_ending = partial(self._end_on_grpc, link)
            await self._context.write(b"")
        if not (joined := self._fleet.join(hello, self._outbox)):
            await self._write()
            return
        self._actor, self._welcome = joined
        self._who = self._actor
        if self._welcome.renders:
            self._max_message_bytes += limits.MAX_VIDEO_BYTES
        reader = asyncio.create_task(self._read_all(request))
        writer = asyncio.create_task(self._write())
        del request
        try:
            # The stream ends well as soon as Goodbye is written. An actor that is busy for long
            # can still read it then; from a stream that was cancelled, it could not.
            await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
            (reader if reader.done() else writer).result()
        finally:
            reader.cancel()
            self._outbox.close()
            self._fleet.leave(self._actor)
            for group in self._groups.values():
                group.close()
            # gRPC loses a status that is sent while a write is under way.
            await asyncio.wait([writer], timeout=_LAST_WRITE_SECONDS)
            writer.cancel()

    async def _read_all(self, request: pb.ConnectRequest | None) -> None:
        while request is not None:
            self._actor.usage.last_heard = time.monotonic()
            await self._handle(request)
            if request.HasField("failure"):
                failure = request.failure
                self._actor.usage.errors += 1
                self._fleet.incidents.failed(self._actor, failure.message, failure.recovered)
                if not failure.recovered:
                    return
            request = await self._read()
            if request is not None and request.HasField("hello"):
                raise ProtocolError("a stream has only one Hello")

    async def _read(self) -> pb.ConnectRequest | None:
        message = await self._source.read()
        if not isinstance(message, bytes):
            return None
        self._fleet.traffic.received_bytes += len(message)
        if len(message) > self._max_message_bytes:  # Parsing can take many times its size.
            raise ProtocolError(
                f"a message has {len(message):,} bytes, and what was agreed takes at most "
                f"{self._max_message_bytes:,}"
            )
        try:
            return pb.ConnectRequest.FromString(message)
        except DecodeError:
            raise ProtocolError("a message is not a ConnectRequest") from None

    async def _write(self) -> None:
        with contextlib.suppress(grpc.aio.BaseError, grpc.aio.InternalError):
            await self._outbox.drain(lambda message: self._sink.write(message))

    def _end_on_grpc(self, link: LocalLink) -> None:
        """A busy actor may leave its socket full, while gRPC's threads take the last message."""
        self._sink = self._context
        link.stop_waiting()

    def _hello(self, request: pb.ConnectRequest) -> Hello:
        if not request.HasField("hello"):
            raise ProtocolError("the first message should have a Hello")
        hello = request.hello
        if hello.protocol_version != PROTOCOL_VERSION:
            raise UsageError(
                f"The actor speaks protocol version {hello.protocol_version}, and the learner "
                f"{PROTOCOL_VERSION}. Install the same release of Rollcast on both."
            )
        if hello.env != printable(hello.env, limits.MAX_NAME):
            raise ProtocolError(f"an env's id is up to {limits.MAX_NAME} printable characters")
        name = printable(hello.name, 80) or self._context.peer()
        remote = not is_loopback(peer_host(self._context.peer()))
        return Hello(
            name,
            hello.env.strip(),
            hello.envs,
            hello.can_evaluate,
            hello.can_choose_envs,
            remote,
            hello.identity[:80] or self._context.peer(),
            min(hello.first_env_index, 1 << 30) if hello.HasField("first_env_index") else None,
        )

    async def _handle(self, request: pb.ConnectRequest) -> None:
        if request.HasField("stepping"):
            if self._assigned or self._has_stepping:
                raise ProtocolError("a stream has one Stepping, before its first Declaration")
            self._has_stepping, chosen = True, request.stepping
            self._fleet.actors.set_envs(self._actor, chosen.envs, chosen.description)
        for declaration in request.declarations:
            await self._declare(declaration)
        for opening in request.groups:
            self._open(opening)
        for ended in request.episodes:
            self._group(ended.group).on_episodes(codec.decode_episodes(ended))
        for step in request.steps:
            group = self._group(step.group)
            if not isinstance(group, CentralGroup | EvaluationGroup):
                raise ProtocolError(f"group {step.group} should send unrolls, not steps")
            spaces = group.policy.spec.contract.spaces
            group.on_step(codec.decode_step(step, spaces, len(group.spec.slots)))
        for unroll in request.unrolls:
            group = self._group(unroll.group)
            if not isinstance(group, LocalGroup):
                raise ProtocolError(f"group {unroll.group} should not send unrolls")
            spec, slots = group.policy.spec, len(group.spec.slots)
            shorter = spec.shortest_unroll < spec.unroll_length and group.spec.any_length
            part = codec.decode_unroll(unroll, spec.contract, spec.unroll_length, slots, shorter)
            group.on_unroll(part, unroll.continues)
        if request.results and not self._fleet.config.self_play:
            raise ProtocolError("results are only for a run with self_play")
        if len(request.results) > limits.MAX_OPPONENTS * limits.MAX_SEATS:
            raise ProtocolError("a message has more results than there are opponents and seats")
        for results in request.results if not self._actor.other_task else ():
            self._fleet.add_results(opponent_codec.decode_results(results))
        if request.HasField("timing"):
            self._actor.usage.add(codec.decode_timing(request.timing))
        if request.ping:
            self._outbox.next_message().pong = True
        if request.HasField("fetch"):
            if self._fleet.archive is None:
                raise ProtocolError("there is no shipment to fetch")
            self._outbox.next_message().chunk.data = self._fleet.archive.chunk(request.fetch.offset)

    async def _declare(self, declaration: pb.Declaration) -> None:
        agent_type = declaration.agent_type
        if agent_type in self._assigned:
            raise ProtocolError(f"the agent type {agent_type[:80]!r} is already declared")
        if len(agent_type) > limits.MAX_NAME:
            raise ProtocolError(f"an agent type's name has at most {limits.MAX_NAME} characters")
        if len(self._assigned) >= limits.MAX_AGENT_TYPES:
            raise ProtocolError(f"an actor may declare {limits.MAX_AGENT_TYPES} agent types")
        spaces, code = (
            handshake_codec.decode_spaces(declaration),
            handshake_codec.decode_code(declaration.code),
        )
        policies, env_check = self._fleet.policies, self._fleet.env_check
        if known_env := policies.env:
            env_check.check_code(self._actor, known_env.id, code)
        flow = await policies.get(self._actor, agent_type, spaces)
        policy = flow.policy
        if not known_env:  # The run has only now adopted an env, which may be another actor's.
            env_check.check_code(self._actor, policy.spec.env.id, code)
        inference, reason = place_inference(
            policy, self._actor.envs, declaration.can_run_onnx, declaration.round_trip_seconds
        )
        if reason:
            log.info("%s gets %s inference: %s.", self._actor, inference, reason)
        self._assigned[agent_type] = flow, inference
        answer = self._outbox.next_message().assignments.add(agent_type=agent_type)
        handshake_codec.encode_assignment(answer, policy.assignment(inference))

    def _open(self, opening: pb.Group) -> None:
        actor, fleet, number = self._actor, self._fleet, opening.id
        if opening.agent_type not in self._assigned:
            raise ProtocolError(f"the agent type {opening.agent_type[:80]!r} was not declared")
        if number in self._groups:
            raise ProtocolError(f"group {number} is already open")
        flow, inference = self._assigned[opening.agent_type]
        policy, central = flow.policy, inference == "central"
        self._allow_slots(opening.slots, policy)
        slots = fleet.actors.assign_slots(actor, opening.slots, multi_agent=bool(opening.party))
        seed, follows = self._welcome.noise_seed(number), opening.party in self._paced_envs
        spec = GroupSpec(actor, number, slots, seed, follows, opening.any_length)
        if actor.evaluates:
            self._groups[number] = EvaluationGroup(spec, policy, central, fleet.evaluator)
            return
        if opening.party and not policy.spec.frozen:
            self._paced_envs.add(opening.party)
        group = self._groups[number] = (CentralGroup if central else LocalGroup)(spec, flow)
        actor.accounts.append(group.account)
        flow.open(group.account)

    def _group(self, number: int) -> TrainingGroup | EvaluationGroup:
        if number not in self._groups:
            raise ProtocolError(f"group {number} is not open")
        return self._groups[number]

    def _allow_slots(self, slots: int, policy: ServedPolicy) -> None:
        """Makes room for a new group, within the memory that one actor may make the learner use."""
        self._slots += slots
        self._unroll_bytes += slots * policy.column_bytes
        if not slots or self._slots > limits.MAX_SLOTS or len(self._groups) >= limits.MAX_GROUPS:
            raise ProtocolError(
                f"an actor may have 1 to {limits.MAX_SLOTS} slots, in at most {limits.MAX_GROUPS} "
                "groups"
            )
        if self._unroll_bytes > (most := self._fleet.config.flow.max_queue_bytes):
            raise UsageError(
                f"One unroll of this actor's envs takes {self._unroll_bytes:,} bytes, and "
                f"flow.max_queue_bytes is {most:,}. Raise that, or lower --envs or "
                "algo.unroll_length."
            )
        column = policy.column_bytes + _EPISODE_BYTES * (policy.spec.unroll_length + 1)
        self._max_message_bytes += _UNROLLS * slots * column + _FRAMING_BYTES
