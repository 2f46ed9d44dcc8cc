"""The actor's handle on one env process."""

import contextlib
import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

from rollcast_actor.envs.faults import CLOSE_SECONDS, EnvError
from rollcast_actor.pool import env_worker
from rollcast_actor.pool.env_worker import EnvWorkerConfig, Exiting, Failed
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.system import describe_exit
from rollcast_common.logs import log

# The actor itself must not fork, since gRPC has started. A fork server that has imported numpy and
# Gymnasium lets all env processes share their memory. The user's code is imported after the fork,
# so that no two processes share a socket or a generator that it makes.
if sys.platform == "linux":
    _CONTEXT = multiprocessing.get_context("forkserver")
else:
    _CONTEXT = multiprocessing.get_context("spawn")

# How long a step that is under way may go on, once its process is to close.
_LAST_STEP_SECONDS = 2.0
_EXIT_SECONDS = 0.2


class EnvProcess:
    """A process that takes one command at a time. After a failure, it is busy until it exits."""

    def __init__(
        self,
        config: EnvWorkerConfig,
        slots: range,
        hang_seconds: float,
        warn: Callable[[str], None],
    ) -> None:
        self.slots = slots
        self.busy = False
        """True if a command awaits its answer."""
        self.late = False
        """True if the batch has gone on without that answer."""
        self._hang_seconds = hang_seconds
        self._warn = warn
        self._seconds_left = 0.0
        self._hung = False
        self._failure: Failed | None = None
        _CONTEXT.set_forkserver_preload([env_worker.__name__])
        self.connection: Any
        self.connection, theirs = _CONTEXT.Pipe()
        # It is no daemon, since a daemon may not have children.
        self._process = _CONTEXT.Process(target=env_worker.serve, args=(theirs, config, len(slots)))
        with theirs:
            self._process.start()
        HEARTBEAT.beats += 1

    def send(self, command: str, *arguments: Any, calls: int = 1) -> None:
        """Sends a command, which may take as long as `calls` calls of each env."""
        self.busy, self.late = True, False
        self._seconds_left = self._hang_seconds * calls * len(self.slots)
        with contextlib.suppress(OSError):  # It has died, as `receive` will tell.
            self.connection.send_bytes(pickle.dumps((command, arguments)))

    def receive(self) -> Any:
        """Reads one message. Returns the answer or a `Failed`, unless it is still `busy` then."""
        try:
            answer, warnings = self.connection.recv()
        except (EOFError, OSError, pickle.UnpicklingError):  # A signal may cut a message short.
            return self._end()
        for text in warnings:
            self._warn(text)
        if isinstance(answer, Exiting):
            # Its envs are closed, so there is no need to wait for threads that they have left.
            return self._end()
        if isinstance(answer, Failed):
            if answer.interrupted:
                what = self._describe_hang() if self._hung else "its process was told to stop"
                answer = Failed(EnvError, f": {what}, at:\n{answer.text}")
            # The next env may need a port or a licence, which this one frees as it closes.
            self._failure, self._seconds_left = answer, CLOSE_SECONDS
        elif not (self._failure or self._hung):
            self.busy = False
            return answer
        return None

    def check(self, elapsed: float) -> Failed | None:
        """Stops a busy process that hangs. Returns its failure once it is gone."""
        if self.connection.poll():
            return None
        if self._process.exitcode is not None:  # A child of its own may keep the pipe open.
            return None if self.connection.poll() else self._end()
        self._seconds_left -= elapsed
        if self._seconds_left + elapsed > 0:
            return None
        if self._hung or self._failure:
            return self._end()
        self._hung, self._seconds_left = True, _LAST_STEP_SECONDS
        self.interrupt()
        return None

    def interrupt(self) -> None:
        """Ends the call that is under way. A process that is closing its envs goes on."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._process.join(_EXIT_SECONDS)
        self.connection.close()

    def _describe_hang(self) -> str:
        return f"it has hung for {self._hang_seconds:g} s"

    def _end(self) -> Failed:
        self.busy = False
        self._process.join(_EXIT_SECONDS)
        how = describe_exit(self._process.exitcode)
        self.kill()
        cause = self._describe_hang() if self._hung else f"its process {how}"
        return self._failure or Failed(EnvError, f": {cause}.")


def close_processes(processes: Sequence[EnvProcess], name: str) -> None:
    """Has all processes close their envs at once, and kills those that take too long."""
    waiting = {p.connection: p for p in processes if not p.connection.closed}
    for connection in waiting:
        with contextlib.suppress(OSError):
            connection.send(None)
    try:
        _read_until_gone(waiting, _LAST_STEP_SECONDS)
        for process in waiting.values():
            process.interrupt()
        _read_until_gone(waiting, CLOSE_SECONDS - _LAST_STEP_SECONDS)
        if hung := [slot for process in waiting.values() for slot in process.slots]:
            message = "%s did not close within %g s: env %s. The others were closed."
            log.warning(message, name, CLOSE_SECONDS, ", ".join(map(str, hung)))
    finally:
        for process in waiting.values():
            process.kill()


def _read_until_gone(waiting: dict[Any, EnvProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while waiting and (left := deadline - time.monotonic()) > 0:
        with HEARTBEAT:
            ready = wait(list(waiting), left)
        for connection in ready:
            (process := waiting[connection]).receive()
            if process.connection.closed:
                del waiting[connection]
