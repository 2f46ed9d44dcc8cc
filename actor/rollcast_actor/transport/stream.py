"""One gRPC stream of bytes, for a program with one thread."""

import asyncio
import contextlib
import functools
import signal
from collections import deque
from collections.abc import Callable

import grpc

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.transport.call_status import CallStatus
from rollcast_actor.transport.endpoint import Endpoint
from rollcast_common.errors import FinalError, RollcastError, UsageError
from rollcast_common.wire import channel

# A message that has arrived takes this many turns of the loop to reach the inbox.
_TURNS_PER_READ = 3
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)
_FAILURES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


@functools.cache
def _process_loop() -> asyncio.AbstractEventLoop:
    """Returns the loop of all streams, since gRPC keeps using a loop that it has once used."""
    return asyncio.new_event_loop()


def interrupt() -> None:
    """Raises `KeyboardInterrupt` for a signal handler, but not inside gRPC, which swallows it."""
    loop = _process_loop()
    if not loop.is_running():
        raise KeyboardInterrupt
    loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)


class Disconnected(RollcastError):
    """The learner is gone for now. `address` is the next to try, if the learner has named one."""

    def __init__(self, reason: str, address: str | None = None) -> None:
        super().__init__(reason)
        self.address = address


class GrpcStream:
    """Drives a `grpc.aio` call by hand, turning its event loop only inside these methods.

    gRPC's blocking API sends from a helper thread, which cannot get the GIL while envs step, so a
    message would leave only when the actor next waits. Here it leaves at once, and gRPC's own
    threads carry it on. Envs step outside the loop, so they are free to run one of their own.
    """

    def __init__(self, endpoint: Endpoint, *metadata: tuple[str, str]) -> None:
        self._loop = _process_loop()
        self._inbox: deque[bytes] = deque()
        self._ended: RollcastError | None = None
        self._writing: asyncio.Task[None] | None = None
        opening = self._loop.create_task(self._open(endpoint, metadata))
        while not opening.done():
            self._turn()
        opening.result()
        self._reading = self._loop.create_task(self._read(endpoint.address))

    def send(self, message: bytes) -> None:
        """Starts to send, once the previous message has left. A failure shows in `receive`."""
        self._await_write()
        self._writing = self._loop.create_task(self._write(message))
        self._turn()

    def receive(self, timeout: float | None) -> list[bytes]:
        """Returns all messages that have arrived, waiting up to `timeout` for the first."""
        if timeout == 0:
            self._poll_call()
        else:
            self._run_until(lambda: bool(self._inbox or self._ended), timeout)
        if self._ended and not self._inbox:
            raise self._ended
        messages = list(self._inbox)
        self._inbox.clear()
        return messages

    def finish(self, timeout: float) -> None:
        """Sends nothing more, and waits for the other side to have read it all."""
        self._await_write(timeout)
        if self._writing is None:
            self._writing = self._loop.create_task(self._write(None))
        self._run_until(lambda: self._ended is not None, timeout)

    def close(self) -> None:
        self._reading.cancel()
        self._loop.create_task(self._channel.close())
        for task in asyncio.all_tasks(self._loop):
            task.add_done_callback(lambda _: self._loop.stop())
        self._run_until(lambda: not asyncio.all_tasks(self._loop), timeout=1)

    async def _open(self, endpoint: Endpoint, metadata: tuple[tuple[str, str], ...]) -> None:
        channel.keep_grpc_running()
        self._channel: grpc.aio.Channel = endpoint.open(grpc.aio)
        method: grpc.aio.StreamStreamMultiCallable[bytes, bytes]
        method = self._channel.stream_stream(f"/{channel.SERVICE}/{channel.METHOD}")
        self._call = method(metadata=(*(endpoint.metadata or ()), *metadata))
        self._status = CallStatus(self._call)

    async def _read(self, address: str) -> None:
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                async for message in self._call:
                    self._inbox.append(message)
                    self._loop.stop()
            self._ended = _error_for(address, *await self._status.wait())
        except asyncio.CancelledError:
            self._ended = Disconnected("the stream was cancelled")
        self._loop.stop()

    async def _write(self, message: bytes | None) -> None:
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, asyncio.CancelledError):
            await (self._call.done_writing() if message is None else self._call.write(message))
        self._writing = None
        self._loop.stop()

    def _await_write(self, timeout: float | None = None) -> None:
        self._run_until(lambda: self._writing is None or self._ended is not None, timeout)

    def _poll_call(self) -> None:
        for _ in range(_TURNS_PER_READ):
            self._turn()

    def _turn(self) -> None:
        HEARTBEAT.beats += 1
        self._loop.stop()
        self._loop.run_forever()

    def _run_until(self, done: Callable[[], bool], timeout: float | None = None) -> None:
        if done():
            return
        with HEARTBEAT:
            if timeout is None:
                while not done():
                    self._loop.run_forever()
                return
            deadline = self._loop.time() + timeout
            while not done() and self._loop.time() < deadline:
                timer = self._loop.call_at(deadline, self._loop.stop)
                self._loop.run_forever()
                timer.cancel()


def _error_for(address: str, code: grpc.StatusCode, details: str) -> RollcastError:
    if code is grpc.StatusCode.OK:
        return Disconnected("the learner ended the stream")
    details = details or code.name
    if code in _REFUSALS:
        return UsageError(f"The learner at {address} refused this actor. {details}")
    if code in _FAILURES or details.startswith(channel.INTERNAL_ERROR):
        # What breaks the protocol or a limit once would do so again after a restart.
        kind = FinalError if code in _FAILURES else RollcastError
        return kind(f"The learner at {address} rejected a message: {details}")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return UsageError(f"The server at {address} is not a Rollcast learner.")
    return Disconnected(details)
