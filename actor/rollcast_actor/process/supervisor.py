"""Keeps a number of actors running, as child processes that never outlive their parent."""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from rollcast_actor.process import worker
from rollcast_actor.process.watchdog import GRACE_SECONDS, HUNG_STATUS, WorkerStatusReader
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.system import OWN_GROUP, describe_exit, kill_group, process_name
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.process.retries import backoff

_TICK_SECONDS = 0.1
_EXIT_TICK_SECONDS = 0.02
_FROZEN_AT_EXIT_SECONDS = 10
# Until its watchdog runs, a worker is only importing, which a busy machine can make slow.
_START_SECONDS = 60
_LONGEST_LINE = 1 << 16


class WorkerProcess:
    """One worker, in a fresh interpreter, so the parent's `__main__` is not imported or forked.

    It reads its options from a private pipe, which keeps the token out of `ps`. Env classes that
    exist only in the parent's memory, as in a notebook, come through that pipe too.
    """

    def __init__(
        self, options: ActorOptions, provided: bytes, on_output: Callable[[str], None] | None
    ) -> None:
        """`on_output` is given each line that the worker prints, on a thread of its own."""
        self._hang_seconds = options.hang_seconds
        self._reader = WorkerStatusReader()
        self.status = self._reader.read()
        self._silent = self._exiting = 0.0
        self._frozen = False
        try:
            self._process = _start_worker(piped=on_output is not None)
        except OSError:
            self._reader.close()
            raise
        self.name = process_name(self._process.pid)
        self._relay = threading.Thread(target=self._relay_output, args=(on_output,), daemon=True)
        self._relay.start()
        assert self._process.stdin
        self._pipe = self._process.stdin
        with contextlib.suppress(OSError):  # It has died, as `check` will tell.
            self._pipe.write(pickle.dumps((options, sys.path, provided, self._reader.path)))
            self._pipe.flush()

    def check(self, elapsed: float) -> int | None:
        """Returns the exit status once there is one, and kills a worker that has gone silent."""
        code, before = self._process.poll(), self.status
        self.status = self._reader.read()
        self._silent = self._silent + elapsed if self.status == before else 0
        limit = self._hang_seconds + 2 * GRACE_SECONDS
        if code is None and self._silent > max(limit, 0 if before.ticks else _START_SECONDS):
            self._frozen = True
            self._process.kill()
        return code

    def failure_cause(self) -> str:
        code, report, env = self._process.returncode, self._reader.crash_report(), self.status.env
        if self._frozen:
            return f"It was frozen for {self._hang_seconds:g} s with {env}, and has been killed."
        if code == HUNG_STATUS and report:
            return report
        if report.startswith("Timeout"):
            return f"{env} has hung for {self._hang_seconds:g} s, at:\n" + report.partition("\n")[2]
        return f"It {describe_exit(code)}, while it ran {env}.\n{report}".rstrip()

    def ask_to_exit(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.close()

    def is_exiting(self, elapsed: float) -> bool:
        """True until a worker that was asked to exit has done so, or has frozen."""
        if self.check(elapsed) is not None:
            return False
        self._exiting += elapsed
        if min(self._silent, self._exiting) <= _FROZEN_AT_EXIT_SECONDS:
            return True
        if self.status.ticks:
            message = "The actor %s froze before it had closed its envs of %s, and is killed."
            log.warning(message, self.name, self.status.env)
        return False

    def close(self) -> None:
        """Kills the worker, and any process that its envs have left behind."""
        self.ask_to_exit()
        self._process.kill()
        kill_group(self._process.pid)
        self._process.wait()
        self._relay.join(1)
        self._reader.close()

    def _relay_output(self, on_output: Callable[[str], None] | None) -> None:
        if on_output and (pipe := self._process.stdout):
            with pipe:
                while line := pipe.readline(_LONGEST_LINE):
                    on_output(line.decode(errors="replace").rstrip("\r\n"))


def _start_worker(piped: bool) -> "subprocess.Popen[bytes]":
    variables = {**worker.ONE_THREAD, **os.environ, worker.CHILD_VARIABLE: "1"}
    variables["PYTHONUNBUFFERED"] = "1"
    # An env that loops over a set of strings should play the same under the same seed.
    variables.setdefault("PYTHONHASHSEED", "0")
    if piped:
        variables["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", worker.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if piped else None,
        stderr=subprocess.STDOUT if piped else None,
        env=variables,
        # A Ctrl-C reaches the parent alone, which then ends the run in order.
        **OWN_GROUP,
    )


@dataclass(frozen=True)
class WorkerFailure:
    name: str
    cause: str
    restarted: bool
    address: str | None
    """The address of the learner that it last worked for."""


@dataclass
class _Slot:
    """The place of one worker, which another takes when it fails."""

    identity: str
    child: WorkerProcess | None = None
    start_at: float = 0.0
    failures: int = 0
    healthy: bool = False
    """True if any worker in this slot has done real work."""
    exit_status: int | None = None
    """This is set when no other worker will take the slot."""


def pickle_provided(provided: Mapping[str, Any]) -> bytes:
    """Pickles objects for the workers' `references.provided`."""
    try:
        return bytes(cloudpickle.dumps(dict(provided)))
    except Exception as error:
        raise UsageError(
            f"{', '.join(provided)} cannot be handed to the actors ({error}). Build it inside "
            "the env, or move it to a file of its own and name it as path/to/file.py:name."
        ) from None


class Supervisor:
    """Restarts a worker that dies or hangs, up to `options.restarts` times in a row."""

    def __init__(
        self,
        options: ActorOptions,
        count: int,
        on_failure: Callable[[WorkerFailure], None],
        provided: bytes | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        """`on_failure` runs on the supervisor's thread. `provided` is from `pickle_provided`."""
        self._options = options
        self._provided = provided or pickle_provided({})
        self._on_failure = on_failure
        self._on_output = on_output
        self._slots = [_Slot(f"{options.identity}-{number}") for number in range(count)]
        self._restarting = True
        self._closing = threading.Event()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="supervisor", daemon=True)
        self._thread.start()

    def add_worker(self) -> None:
        self._slots.append(_Slot(f"{self._options.identity}-{len(self._slots)}"))

    def exit_status(self, spare: int = 0) -> int | None:
        """Returns the worst exit status, or None while over `spare` workers still run or will."""
        statuses = [slot.exit_status for slot in self._slots]
        if statuses.count(None) > spare and not self._ended.is_set():
            return None
        return max(status or 0 for status in statuses)

    def wait(self, seconds: float | None = None) -> int:
        """Waits for the workers to exit. With a time limit, none is restarted any more."""
        self._restarting = seconds is None
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        # On Windows, a Ctrl-C is noticed only between waits.
        while (left := deadline - time.monotonic()) > 0 and not self._ended.is_set():
            self._ended.wait(min(left, _TICK_SECONDS))
        return self.exit_status() or 0

    def close(self) -> None:
        """Asks the workers to close their envs and exit. Each limits its own time for that."""
        self._closing.set()
        self._thread.join()
        children = [slot.child for slot in self._slots if slot.child]
        for child in children:
            child.ask_to_exit()
        try:
            exiting = children
            while exiting := [child for child in exiting if child.is_exiting(_EXIT_TICK_SECONDS)]:
                time.sleep(_EXIT_TICK_SECONDS)
        finally:
            for child in children:
                child.close()

    def _watch(self) -> None:
        try:
            while open_slots := [slot for slot in self._slots if slot.exit_status is None]:
                for slot in open_slots:
                    self._check(slot)
                if self._closing.wait(_TICK_SECONDS):
                    return
        except Exception:
            for slot in self._slots:
                slot.exit_status = slot.exit_status or 1
            raise
        finally:
            self._ended.set()

    def _check(self, slot: _Slot) -> None:
        if child := slot.child:
            if (status := child.check(_TICK_SECONDS)) is not None:
                self._handle_exit(slot, child, status)
        elif not self._restarting:
            slot.exit_status = 0
        elif time.monotonic() >= slot.start_at:
            try:
                options = replace(self._options, identity=slot.identity)
                slot.child = WorkerProcess(options, self._provided, self._on_output)
            except OSError as error:
                self._count_failure(slot, 1, "new", f"It could not be started: {error}.", None)

    def _handle_exit(self, slot: _Slot, child: WorkerProcess, status: int) -> None:
        last, cause = child.status, child.failure_cause()
        child.close()
        slot.child = None
        if last.healthy:
            slot.healthy, slot.failures = True, 0
        if status == 2 and not slot.healthy:
            slot.exit_status = 2
        elif last.no_restart or not self._restarting:
            slot.exit_status = int(last.no_restart and status == 1)
        else:
            self._count_failure(slot, 2 if status == 2 else 1, child.name, cause, last.address)

    def _count_failure(
        self, slot: _Slot, status: int, name: str, cause: str, address: str | None
    ) -> None:
        slot.failures += 1
        restarted = slot.failures <= self._options.restarts
        slot.start_at = time.monotonic() + backoff(slot.failures, first=0.25, most=30)
        self._on_failure(WorkerFailure(name, cause, restarted, address))
        slot.exit_status = None if restarted else status
