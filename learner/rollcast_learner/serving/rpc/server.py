"""The gRPC server, who may talk to it, and the thread whose event loop it runs on."""

import asyncio
import functools
import hmac
import json
import os
import secrets
import shlex
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from rollcast_common.data.limits import MAX_CONNECTIONS, MAX_REPORT
from rollcast_common.errors import UsageError, redaction
from rollcast_common.logs import log
from rollcast_common.process.machine import allow_open_files
from rollcast_common.wire import channel
from rollcast_common.wire.tls import Tls
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.config.task import TaskConfig
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.config import NetworkConfig
from rollcast_learner.serving.messages import Channel, ServingFailed
from rollcast_learner.serving.rpc.connection import Connection, Context
from rollcast_learner.serving.rpc.local_link import LocalLinks
from rollcast_proto.v1 import rollcast_pb2 as pb

T = TypeVar("T")

_TICK_SECONDS = 0.25
# How long actors get to read their Goodbye and hang up.
_GRACE_SECONDS = 2.0
_SPARE_FILES = 512
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Access:
    """Decides who may talk to the learner: by token, by TLS and, on loopback, by user."""

    def __init__(
        self, config: NetworkConfig, task: TaskConfig, token: str | None, resume: bool
    ) -> None:
        self.exposed = not channel.is_loopback(config.host)
        if self.exposed and resume and not token:
            raise UsageError(
                "Off loopback, --resume needs --token or ROLLCAST_TOKEN: none is ever stored, and "
                "a new one would lock out the actors that are waiting."
            )
        self.generated = self.exposed and not token
        self.token = secrets.token_hex(16) if self.generated else token
        files = (config.tls.cert, config.tls.key, config.tls.ca)
        self.tls = Tls(*files) if any(files) else None
        self.child_token = secrets.token_hex(16) if self.tls else self.token
        """The token of the learner's own actors. Under TLS they use a plain port on loopback."""
        sent = read_variables([task.env.kwargs, task.env.wrappers, task.callbacks])
        self._sends_secrets = bool(redaction.known_in(sent))

    def allows(self, context: Any) -> bool:
        secured = context.auth_context().get("transport_security_type") == [b"ssl"]
        token = self.token if secured else self.child_token
        if token is None:
            return not (self._sends_secrets and _is_another_user(context.peer()))
        given = next(
            (v for k, v in context.invocation_metadata() or () if k == "authorization"), ""
        )
        expected = channel.authorization(token).encode()
        return hmac.compare_digest(str(given).encode(errors="replace"), expected)

    def actor_command(self, address: str) -> str:
        flags = " --tls-ca CA.pem" * bool(self.tls)
        flags += " --tls-cert ACTOR.pem --tls-key ACTOR.key" * bool(self.tls and self.tls.ca)
        return f"actor --learner {shlex.quote(address)} --token {self.token}{flags}"


def _is_another_user(peer: str) -> bool:
    """True if Linux shows that a connection on loopback comes from neither this user nor root."""
    port, sockets = f"{int(peer.rpartition(':')[2]):04X}", []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(table).read_text().splitlines()[1:])
            sockets += [(row[1][-4:], row[2][-4:], int(row[7])) for row in rows]
    ours = {near for near, far, user in sockets if far == port and user == os.getuid()}
    owners = {user for near, far, user in sockets if near == port and far in ours}
    return any(user not in (0, os.getuid()) for user in owners)


class Server:
    """Binds its port when it is made, and answers from `start` until `close`."""

    def __init__(self, host: str, port: int, access: Access, children: bool) -> None:
        self.channel = Channel()
        self._access = access
        self._fleet: Fleet | None = None
        self._handlers: set[asyncio.Task[Any]] = set()
        self._loop = _serving_loop()
        _check_address(host, port)
        self.port = self._wait_for(self._bind(host, port))
        self.child_address = channel.join_address(_LOOPBACK_OF.get(host, host), self.port)
        """The address for the learner's own actors."""
        if access.tls and children:
            self.child_address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        plain_port = channel.split_address(self.child_address)[1]
        self._links = LocalLinks(plain_port, self._spare_files // 2)
        _open_servers.add(self)

    def start(self, fleet: Fleet, describe_run: Callable[[], dict[str, Any]]) -> None:
        """`describe_run` gives the part of a status that is not about the actors."""
        self._describe_run = describe_run
        self._fleet = fleet
        self._wait_for(self._start(fleet))

    def close(self, finished: bool = False, reason: str = "the learner failed") -> None:
        if self in _open_servers:
            _open_servers.remove(self)
            self._wait_for(self._stop(finished, reason))

    async def _bind(self, host: str, port: int) -> int:
        channel.keep_grpc_running()
        # The limit leaves file descriptors over for saving a checkpoint, and for local sockets.
        files = allow_open_files(2 * MAX_CONNECTIONS)
        self._spare_files = min(files // 2, _SPARE_FILES)
        limit = "grpc.max_allowed_incoming_connections", files - self._spare_files
        self._server = grpc.aio.server(options=[*channel.SERVER_OPTIONS, limit])
        handlers: Any = {
            channel.METHOD: grpc.stream_stream_rpc_method_handler(self._connect),
            # On the wire these are unary. As streams, they are not read before the token is.
            channel.REPORT_METHOD: grpc.stream_unary_rpc_method_handler(self._report),
            channel.STATUS_METHOD: grpc.stream_unary_rpc_method_handler(self._status),
        }
        check: Any = {"Check": grpc.stream_unary_rpc_method_handler(_check_health)}
        for service, methods in ((channel.SERVICE, handlers), (health.SERVICE_NAME, check)):
            handler = grpc.method_handlers_generic_handler(service, methods)
            self._server.add_generic_rpc_handlers([handler])
        _add_reflection(self._server, self._authenticate)
        address, tls = channel.join_address(host, port), self._access.tls
        try:
            if tls:
                return self._server.add_secure_port(address, tls.server_credentials())
            return self._server.add_insecure_port(address)
        except RuntimeError:
            raise _cannot_listen(host, port, "it is in use") from None

    async def _start(self, fleet: Fleet) -> None:
        self.channel.listen(fleet.handle)
        await self._server.start()
        self._tick(fleet)

    async def _stop(self, finished: bool, reason: str) -> None:
        if self._fleet:
            await self._fleet.say_goodbye(finished, reason)
        else:
            await self._server.start()  # A server that never started keeps its port.
        await self._server.stop(_GRACE_SECONDS if self._fleet else None)
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=_GRACE_SECONDS)
        for flow in self._fleet.policies.flows.values() if self._fleet else ():
            flow.policy.batcher.close()

    async def _connect(self, _: object, context: Context) -> None:
        fleet = await self._authenticate(context)
        if handler := asyncio.current_task():
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)
        await Connection(fleet, context, self._links).serve()

    async def _report(self, _: object, context: Context) -> bytes:
        fleet, message = await self._authenticate(context), await context.read()
        try:
            if not isinstance(message, bytes) or len(message) > 8 * MAX_REPORT:
                raise DecodeError
            report = pb.ReportRequest.FromString(message)
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "that is not a ReportRequest")
        fleet.incidents.died(report.name, report.message, report.restarted)
        return pb.ReportResponse().SerializeToString()

    async def _status(self, _: object, context: Context) -> bytes:
        fleet = await self._authenticate(context)
        status = self._describe_run() | fleet.status()
        return pb.StatusResponse(json=json.dumps(status)).SerializeToString()

    async def _authenticate(self, context: Context) -> Fleet:
        assert self._fleet
        if not self._access.allows(context):
            reason = "The token is missing or wrong."
            self._fleet.incidents.refused(f"An actor at {context.peer()}", reason)
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                f"{reason} Give the learner's with --token or ROLLCAST_TOKEN.",
            )
        return self._fleet

    def _tick(self, fleet: Fleet) -> None:
        if self in _open_servers:
            fleet.tick()
            self._loop.call_later(_TICK_SECONDS, self._tick, fleet)

    def _wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


_open_servers: set[Server] = set()


@functools.cache
def _serving_loop() -> asyncio.AbstractEventLoop:
    """Returns the process's one serving loop. gRPC keeps sending events to a loop it has used."""

    def on_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # gRPC's own tasks fail in the ordinary course of a lost stream. Callbacks are ours.
        error = context.get("exception")
        if "handle" not in context or error is None or isinstance(error, BlockingIOError):
            log.debug("%s: %r", context["message"], error)
            return
        for server in list(_open_servers):
            server.channel.emit(ServingFailed(error))

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(on_error)
    threading.Thread(target=loop.run_forever, name="serving", daemon=True).start()
    return loop


async def _check_health(*_: object) -> bytes:
    """Answers gRPC's health check, which needs no token and so never reads its request.

    The library's servicer would read one of any size, and its `Watch` would let a stranger keep a
    connection for good.
    """
    return bytes(health_pb2.HealthCheckResponse(status="SERVING").SerializeToString())


def _add_reflection(server: grpc.aio.Server, authenticate: Callable[[Any], Awaitable[Any]]) -> None:
    names = (channel.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    servicer = reflection.aio.ReflectionServicer(names)

    class Guarded:
        async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
            await authenticate(context)
            async for response in servicer.ServerReflectionInfo(requests, context):
                yield response

    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Guarded(), server)


def _check_address(host: str, port: int) -> None:
    """Tries the address with a plain socket, since gRPC does not say why it cannot bind."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        raise _cannot_listen(host, port, str(error.strerror).lower()) from None


def _cannot_listen(host: str, port: int, reason: str) -> UsageError:
    address = channel.join_address(host, port)
    return UsageError(f"Cannot listen on {address}: {reason}. Choose another --port or --host.")
