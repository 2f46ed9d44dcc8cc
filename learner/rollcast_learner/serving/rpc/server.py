"""The gRPC server, and the thread whose event loop it runs on."""

import asyncio
import functools
import json
import logging
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError

from rollcast_common.data.limits import MAX_CONNECTIONS, MAX_REPORT
from rollcast_common.errors import UsageError
from rollcast_common.process.machine import allow_open_files
from rollcast_common.wire import channel
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.extras import add_health, add_reflection
from rollcast_learner.serving.rpc.access import Access
from rollcast_learner.serving.rpc.connection import Connection, Context
from rollcast_learner.serving.status import describe
from rollcast_proto.v1 import rollcast_pb2 as pb

log = logging.getLogger("rollcast")

T = TypeVar("T")

_TICK_SECONDS = 0.25
# How long actors get to read their Goodbye and hang up.
_GRACE_SECONDS = 2.0
_SPARE_FILES = 512
_NEARBY = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Server:
    """Binds its port when it is made, and answers from `start` until `close`."""

    def __init__(self, host: str, port: int, access: Access, children: bool) -> None:
        self.error: BaseException | None = None
        """A failure on the event loop, for the training thread to raise."""
        self._access = access
        self._fleet: Fleet | None = None
        self._handlers: set[asyncio.Task[Any]] = set()
        self._loop = _serving_loop()
        _check_address(host, port)
        self.port = self._wait_for(self._bind(host, port))
        self.child_address = channel.join_address(_NEARBY.get(host, host), self.port)
        """For the learner's own actors."""
        if access.tls and children:
            self.child_address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        _open_servers.add(self)

    def start(self, fleet: Fleet, describe_run: Callable[[], dict[str, Any]]) -> None:
        """`describe_run` gives the part of a status that is not about the actors."""
        self._describe_run = describe_run
        self._fleet = fleet
        self._wait_for(self._start())

    def call(self, function: Callable[[], None]) -> None:
        """Run a function on the event loop. This is the only way in from another thread."""
        self._loop.call_soon_threadsafe(function)

    def close(self, finished: bool = False, reason: str = "the learner failed") -> None:
        if self in _open_servers:
            _open_servers.remove(self)
            self._wait_for(self._stop(finished, reason))

    async def _bind(self, host: str, port: int) -> int:
        channel.keep_grpc_running()
        self._server = grpc.aio.server(options=[*channel.SERVER_OPTIONS, _connection_limit()])
        handlers: Any = {
            channel.METHOD: grpc.stream_stream_rpc_method_handler(self._connect),
            # On the wire these are unary. As streams, they are not read before the token is.
            channel.REPORT_METHOD: grpc.stream_unary_rpc_method_handler(self._report),
            channel.STATUS_METHOD: grpc.stream_unary_rpc_method_handler(self._status),
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(channel.SERVICE, handlers)]
        )
        add_health(self._server)
        add_reflection(self._server, self._let_in)
        address, tls = channel.join_address(host, port), self._access.tls
        try:
            if tls:
                return self._server.add_secure_port(address, tls.server_credentials())
            return self._server.add_insecure_port(address)
        except RuntimeError:
            raise _cannot_listen(host, port, "it is in use") from None

    async def _start(self) -> None:
        await self._server.start()
        self._tick()

    async def _stop(self, finished: bool, reason: str) -> None:
        if self._fleet:
            await self._fleet.say_goodbye(finished, reason)
        else:
            await self._server.start()  # A server that never started keeps its port.
        await self._server.stop(_GRACE_SECONDS if self._fleet else None)
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=_GRACE_SECONDS)
        for policy in self._fleet.policies.values() if self._fleet else ():
            policy.batcher.close()

    async def _connect(self, _: object, context: Context) -> None:
        fleet = await self._let_in(context)
        if handler := asyncio.current_task():
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)
        await Connection(fleet, context).serve()

    async def _report(self, _: object, context: Context) -> bytes:
        fleet, message = await self._let_in(context), await context.read()
        try:
            if not isinstance(message, bytes) or len(message) > 8 * MAX_REPORT:
                raise DecodeError
            report = pb.ReportRequest.FromString(message)
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "that is not a ReportRequest")
        fleet.incidents.died(report.name, report.message, report.restarted)
        return pb.ReportResponse().SerializeToString()

    async def _status(self, _: object, context: Context) -> bytes:
        fleet = await self._let_in(context)
        status = self._describe_run() | describe(fleet)
        return pb.StatusResponse(json=json.dumps(status)).SerializeToString()

    async def _let_in(self, context: Context) -> Fleet:
        assert self._fleet
        if not self._access.allows(context):
            reason = "The token is missing or wrong."
            self._fleet.incidents.refused(f"An actor at {context.peer()}", reason)
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                f"{reason} Give the learner's with --token or ROLLCAST_TOKEN.",
            )
        return self._fleet

    def _tick(self) -> None:
        assert self._fleet
        if self in _open_servers:
            self._fleet.tick()
            self._loop.call_later(_TICK_SECONDS, self._tick)

    def _wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


_open_servers: set[Server] = set()


@functools.cache
def _serving_loop() -> asyncio.AbstractEventLoop:
    """One loop for the life of the process: gRPC keeps delivering events to a loop it has used."""

    def on_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # gRPC's own tasks fail in the ordinary course of a lost stream. Callbacks are ours.
        error = context.get("exception")
        if "handle" not in context or isinstance(error, BlockingIOError):
            log.debug("%s: %r", context["message"], error)
            return
        for server in list(_open_servers):
            server.error = server.error or error

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(on_error)
    threading.Thread(target=loop.run_forever, name="serving", daemon=True).start()
    return loop


def _connection_limit() -> tuple[str, int]:
    """Connections must not use up the descriptors that saving a checkpoint needs."""
    files = allow_open_files(2 * MAX_CONNECTIONS)
    return "grpc.max_allowed_incoming_connections", files - min(files // 2, _SPARE_FILES)


def _check_address(host: str, port: int) -> None:
    """gRPC does not say why it cannot bind; a plain socket does."""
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
