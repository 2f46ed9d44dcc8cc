"""The learner's side of the protocol: one actor's stream."""

import asyncio
import contextlib
import logging
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError

from rollcast_common import codec
from rollcast_common.acting import Inference
from rollcast_common.channel import MAX_MESSAGE_BYTES
from rollcast_common.errors import ProtocolError, UsageError
from rollcast_common.handshake import MAX_SLOTS, PROTOCOL_VERSION
from rollcast_common.steps import Episodes
from rollcast_learner.serving.evaluator import Evaluator
from rollcast_learner.serving.fleet import Fleet, Member
from rollcast_learner.serving.groups import CentralGroup, Group, LocalGroup, Seat
from rollcast_learner.serving.outbox import Outbox
from rollcast_learner.serving.policy import ServedPolicy
from rollcast_proto.v1 import rollcast_pb2 as pb

log = logging.getLogger("rollcast")

_LAST_WRITE_SECONDS = 5

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


class Connection:
    def __init__(self, fleet: Fleet, context: Context) -> None:
        self._fleet = fleet
        self._context = context
        self._outbox = Outbox(fleet.stats)
        self._assigned: dict[str, tuple[ServedPolicy, Inference]] = {}
        self._member: Member

    async def serve(self) -> None:
        """A bad message ends this stream, with a status that says why, and costs nothing else."""
        who: object = "An actor"
        try:
            request = await self._read()
            if request is None:
                return
            await self._context.send_initial_metadata(())
            who = self._member = self._admit(request)
            reader = asyncio.create_task(self._read_all(request))
            writer = asyncio.create_task(self._write())
            try:
                # The stream ends well as soon as Goodbye is written. An actor that is busy for long
                # can still read it then; from a stream that was cancelled, it could not.
                await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
                if reader.done():
                    reader.result()
            finally:
                reader.cancel()
                self._outbox.close()
                self._fleet.remove(self._member)
                # gRPC loses a status that is sent while a write is under way.
                await asyncio.wait([writer], timeout=_LAST_WRITE_SECONDS)
                writer.cancel()
        except UsageError as refusal:
            log.warning("%s was refused. %s", who, refusal)
            self._fleet.last_failure = str(refusal)
            await self._context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(refusal)[:2000])
        except ProtocolError as error:
            log.warning("%s broke the protocol: %s.", who, error)
            await self._context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])

    async def _read_all(self, request: pb.ConnectRequest | None) -> None:
        while request is not None:
            await self._handle(request)
            if request.HasField("failure"):
                self._fleet.report_failure(self._member, request.failure.message[:20_000])
                return
            request = await self._read()
            if request is not None and request.HasField("hello"):
                raise ProtocolError("a stream has only one Hello")

    async def _read(self) -> pb.ConnectRequest | None:
        message = await self._context.read()
        if not isinstance(message, bytes):
            return None
        self._fleet.stats.received_bytes += len(message)
        try:
            return pb.ConnectRequest.FromString(message)
        except DecodeError:
            raise ProtocolError("a message is not a ConnectRequest") from None

    async def _write(self) -> None:
        with contextlib.suppress(grpc.aio.BaseError, grpc.aio.InternalError):
            await self._outbox.drain(self._context.write)

    def _admit(self, request: pb.ConnectRequest) -> Member:
        if not request.HasField("hello"):
            raise ProtocolError("the first message should have a Hello")
        hello = request.hello
        if hello.protocol_version != PROTOCOL_VERSION:
            raise UsageError(
                f"The actor speaks protocol version {hello.protocol_version}, and the learner "
                f"{PROTOCOL_VERSION}. Install the same release of Rollcast on both."
            )
        if hello.envs > MAX_SLOTS:
            raise UsageError(f"An actor can run at most {MAX_SLOTS} envs. Start more actors.")
        name = "".join(filter(str.isprintable, hello.name[:80])) or self._context.peer()
        return self._fleet.admit(name, hello.env, hello.envs, hello.can_evaluate, self._outbox)

    async def _handle(self, request: pb.ConnectRequest) -> None:
        for declaration in request.declarations:
            await self._declare(declaration)
        for opening in request.groups:
            self._open(opening)
        for ended in request.episodes:
            if len(ended.returns) != len(ended.lengths):
                raise ProtocolError("Episodes should have as many lengths as returns")
            group, episodes = self._group(ended.group), Episodes(ended.returns[:], ended.lengths[:])
            if isinstance(group, Evaluator):
                group.on_episodes(episodes)
            else:
                self._fleet.episodes.append(
                    (episodes, self._member.welcome.actor_id, group.policy.offer.name)
                )
        for step in request.steps:
            group = self._group(step.group)
            if not isinstance(group, CentralGroup | Evaluator):
                raise ProtocolError(f"group {step.group} should send unrolls, not steps")
            spaces = group.policy.offer.contract.spaces
            group.on_step(codec.decode_step(step, spaces, len(group.seat.slots)))
        for unroll in request.unrolls:
            group = self._group(unroll.group)
            if not isinstance(group, LocalGroup):
                raise ProtocolError(f"group {unroll.group} should not send unrolls")
            offer, slots = group.policy.offer, len(group.seat.slots)
            group.on_unroll(codec.decode_unroll(unroll, offer.contract, offer.unroll_length, slots))

    async def _declare(self, declaration: pb.Declaration) -> None:
        if declaration.agent_type in self._assigned:
            raise ProtocolError(f"the agent type {declaration.agent_type!r} is already declared")
        policy = await self._fleet.policy_for(self._member, codec.decode_spaces(declaration))
        # A step is T times smaller than an unroll, so it may fit into a message when that does not.
        fits = policy.column_bytes * self._member.welcome.envs < MAX_MESSAGE_BYTES - (1 << 20)
        inference = policy.offer.inference if declaration.can_run_onnx and fits else "central"
        if inference != policy.offer.inference:
            reason = "it cannot run ONNX" if fits else "its unrolls would not fit into a message"
            log.info("%s gets central inference: %s.", self._member, reason)
        self._assigned[declaration.agent_type] = policy, inference
        self._outbox.assign(declaration.agent_type, policy.assignment(inference))

    def _open(self, opening: pb.Group) -> None:
        member = self._member
        if opening.agent_type not in self._assigned:
            raise ProtocolError(f"the agent type {opening.agent_type!r} was not declared")
        if opening.id in member.groups:
            raise ProtocolError(f"group {opening.id} is already open")
        if not 0 < opening.slots <= MAX_SLOTS:
            raise ProtocolError(f"a group should have 1 to {MAX_SLOTS} slots")
        policy, inference = self._assigned[opening.agent_type]
        slots = self._fleet.seat(opening.slots)
        seat = Seat(str(member), opening.id, slots, member.welcome.noise_seed(opening.id))
        parts, central = (seat, policy, self._outbox, self._fleet.stats), inference == "central"
        if not member.welcome.evaluates:
            group = member.groups[opening.id] = (CentralGroup if central else LocalGroup)(*parts)
            policy.open(group.account)
        elif member.groups:
            raise ProtocolError("an evaluator has only one group")
        else:
            evaluator = member.groups[opening.id] = Evaluator(*parts, central)
            self._fleet.add_evaluator(evaluator)

    def _group(self, number: int) -> Group | Evaluator:
        if number not in self._member.groups:
            raise ProtocolError(f"group {number} is not open")
        return self._member.groups[number]
