"""The gRPC server that one player calls. It has no authentication, so it stays on loopback."""

import contextlib
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from rollcast_actor.adapters.unity.messages import GOODBYE, EndedError
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.limits import MAX_MESSAGE_BYTES
from rollcast_common.errors import UsageError

EDITOR_PORT = 5004
_PORTS_TRIED = 1000
_HOST = "127.0.0.1"
_SERVICE, _METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
# With a shared port, a player would reach another actor's server half of the time.
_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
_TICK_SECONDS = 0.5
_GOODBYE_SECONDS = 1


class PlayerServer:
    """Exchanges one player's messages. `receive` and `send` must alternate."""

    def __init__(self, base_port: int | None, editor: bool) -> None:
        self._requests: queue.SimpleQueue[bytes | EndedError] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = False
        self._owes_reply = self._expects_request = False
        handler: grpc.RpcMethodHandler[bytes, bytes]
        handler = grpc.unary_unary_rpc_method_handler(self._exchange)
        self._thread = _DaemonExecutor()
        self._server = grpc.server(
            self._thread,
            [grpc.method_handlers_generic_handler(_SERVICE, {_METHOD: handler})],
            options=_OPTIONS,
        )
        self.port = self._bind(base_port, editor)
        self._thread.start()
        self._server.start()

    def receive(self, seconds: float) -> bytes:
        """Returns the next request, or raises `TimeoutError` or `EndedError`.

        It counts ticks, so that a job which was suspended has not run out of time.
        """
        with HEARTBEAT:
            while seconds > 0:
                try:
                    request = self._requests.get(timeout=min(seconds, _TICK_SECONDS))
                except queue.Empty:
                    seconds -= _TICK_SECONDS
                    continue
                self._expects_request = False
                if isinstance(request, EndedError):
                    raise request
                self._owes_reply = True
                return request
        self._expects_request = False
        raise TimeoutError

    def send(self, reply: bytes) -> None:
        self._owes_reply, self._expects_request = False, True
        self._replies.put(reply)

    def await_request(self, seconds: float) -> bool:
        """Lets the player finish a step that is under way. True if it then awaits a reply."""
        if self._expects_request:
            with contextlib.suppress(TimeoutError, EndedError):
                self.receive(seconds)
        return self._owes_reply

    def abort(self, why: str) -> None:
        """Makes `receive` raise, since no request will come. Any thread may call this."""
        self._requests.put(EndedError(why))

    def close(self) -> None:
        self._closed = True
        self._replies.put(GOODBYE)
        self._server.stop(_GOODBYE_SECONDS).wait()
        self._thread.shutdown()

    def _exchange(self, request: bytes, _: grpc.ServicerContext) -> bytes:
        if self._closed:
            return GOODBYE
        self._requests.put(request)
        return self._replies.get()

    def _bind(self, base_port: int | None, editor: bool) -> int:
        """Takes the first free port. The Editor calls the one in its project, and a build any."""
        first = base_port or EDITOR_PORT * editor
        last = first if editor or not first else min(first + _PORTS_TRIED - 1, 65535)
        for port in range(first, last + 1):
            try:
                # gRPC logs each port that it fails to get, so it is only given likely ones.
                socket.create_server((_HOST, port)).close()
                return self._server.add_insecure_port(f"{_HOST}:{port}")
            except (OSError, RuntimeError):
                continue
        raise UsageError(
            f"The Editor's port, {first}, is taken. End the other actor or trainer that has it, or "
            "set env.kwargs.base_port and the project's Editor Port to another."
            if editor
            else f"No port from {first} to {last} is free. Set env.kwargs.base_port to another."
        )


class _DaemonExecutor(ThreadPoolExecutor):
    """Runs jobs on a daemon thread. Python would wait at exit for an ordinary pool's thread."""

    def __init__(self) -> None:
        super().__init__(1)
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._work, name="unity", daemon=True).start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put(lambda: future.set_result(fn(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
