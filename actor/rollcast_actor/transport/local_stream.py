"""A stream whose messages pass through a Unix socket, if the learner takes up that offer."""

import contextlib
import math
import selectors
import socket
import time

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.transport.endpoint import Endpoint
from rollcast_actor.transport.stream import GrpcStream
from rollcast_common.wire import local_socket
from rollcast_common.wire.local_socket import HEADER

# The gRPC call is looked at this often while the socket is silent.
_CALL_SECONDS = 0.1
_READ_BYTES = 1 << 18


def open_stream(endpoint: Endpoint) -> GrpcStream:
    port = endpoint.plain_loopback_port
    listening = local_socket.listen(port) if port else None
    return LocalStream(endpoint, *listening) if listening else GrpcStream(endpoint)


class LocalStream(GrpcStream):
    def __init__(self, endpoint: Endpoint, listener: socket.socket, offer: str) -> None:
        self._listener: socket.socket | None = listener
        self._socket: socket.socket | None = None
        self._selector = selectors.DefaultSelector()
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self._unread = bytearray()
        self._next_look = 0.0
        super().__init__(endpoint, (local_socket.METADATA_KEY, offer))

    def send(self, message: bytes) -> None:
        """Returns once the whole message is in the socket. A failure shows in `receive`."""
        if not self._socket:
            super().send(message)
            return
        HEARTBEAT.beats += 1
        unsent = memoryview(HEADER.pack(len(message)) + message)
        while unsent and not self._ended:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                self._selector.modify(self._socket, selectors.EVENT_WRITE)
                self._wait(_CALL_SECONDS)
                self._selector.modify(self._socket, selectors.EVENT_READ)
            except ConnectionError:
                return

    def receive(self, timeout: float | None) -> list[bytes]:
        if not self._socket:
            messages = super().receive(timeout)
            if messages and self._listener:
                self._socket, self._listener = local_socket.accept(self._listener), None
                if self._socket:
                    self._selector.register(self._socket, selectors.EVENT_READ)
            return messages
        HEARTBEAT.beats += 1
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # What the learner sent before it ended the call is read before that end is raised.
        while (arrived := self._read_socket(self._socket)) == [] and not self._ended:
            # A message that has begun is awaited, or large weights would trickle in for long.
            left = _CALL_SECONDS if self._unread else deadline - time.monotonic()
            self._wait(min(left, _CALL_SECONDS))
            if left <= 0:
                return []
        return arrived or super().receive(timeout)

    def finish(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            while self._read_socket(self._socket) is not None and time.monotonic() < deadline:
                self._wait(_CALL_SECONDS)
        super().finish(max(0, deadline - time.monotonic()))

    def close(self) -> None:
        for each in (self._selector, self._listener, self._socket):
            if each:
                each.close()
        super().close()

    def _read_socket(self, connection: socket.socket) -> list[bytes] | None:
        """Returns the whole messages that have arrived, or None after the last."""
        unread, messages = self._unread, []
        try:
            while count := connection.recv_into(self._chunk):
                unread += self._chunk[:count]
                while len(unread) >= HEADER.size:
                    if len(unread) < (end := HEADER.size + HEADER.unpack_from(unread)[0]):
                        break
                    messages.append(bytes(memoryview(unread)[HEADER.size : end]))
                    del unread[:end]
                if not unread:
                    return messages
        except BlockingIOError:
            return messages
        except ConnectionError:
            pass
        return messages or None

    def _wait(self, seconds: float) -> None:
        """Waits for the socket, and now and then lets the call find out that it has ended."""
        if seconds > 0:
            with HEARTBEAT:
                self._selector.select(seconds)
        if (now := time.monotonic()) > self._next_look:
            self._next_look = now + _CALL_SECONDS
            self._poll_call()
