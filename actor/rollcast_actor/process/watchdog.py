"""Ends a worker that hangs, and keeps its supervisor told of its status.

The status and any crash report go through a file, which outlasts a crash and can be written from
the signal handler that dumps the stack.
"""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import sys
import tempfile
import threading
import time
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.system import process_name
from rollcast_common.data.limits import MAX_REPORT
from rollcast_common.errors import user_frames

HUNG_STATUS = 3
GRACE_SECONDS = 2.0
"""The extra wait of each fallback: for a hang that holds the GIL, and for a frozen process."""

_TICK_SECONDS = 0.5
_HEALTHY_SECONDS = 60
_HEADER_BYTES = 4096


@dataclass
class WorkerStatus:
    ticks: int = 0
    """This rises for as long as the worker's watchdog runs."""
    healthy: bool = False
    """True if the worker has done real work, or has run for a good while without a failure."""
    env: str = "the env"
    address: str | None = None
    no_restart: bool = False
    """True if another worker in its place would do no better."""


class WorkerStatusReader:
    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="rollcast-actor-")
        self.path = Path(name)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._file.write(b" " * _HEADER_BYTES)
        self._latest = WorkerStatus()

    def read(self) -> WorkerStatus:
        self._file.seek(0)
        with contextlib.suppress(ValueError, TypeError):  # Not written yet, or half written.
            self._latest = WorkerStatus(**json.loads(self._file.read(_HEADER_BYTES)))
        return self._latest

    def crash_report(self) -> str:
        self._file.seek(max(_HEADER_BYTES, self._file.seek(0, os.SEEK_END) - MAX_REPORT))
        return self._file.read().decode(errors="replace").strip()

    def close(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            self.path.unlink()


class Watchdog:
    """Ends a worker that hangs. It counts its own ticks, so a suspended process has not hung."""

    def __init__(self, options: ActorOptions, status_path: Path | None = None) -> None:
        self._options = options
        self._status = WorkerStatus()
        self._lock = threading.Lock()
        self._status_file = status_path.open("r+b", buffering=0) if status_path else None
        self._dump_to = sys.stderr
        if status_path:
            self._dump_to = status_path.open("a", encoding="utf-8", errors="replace", buffering=1)
            with contextlib.suppress(OSError):  # Both sides have it open, so none is left behind.
                status_path.unlink()

    def start(self) -> None:
        faulthandler.enable(self._dump_to, all_threads=False)
        HEARTBEAT.on_productive = self._mark_healthy
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def advise_against_restart(self) -> None:
        self._status.no_restart = True
        self._publish()

    def _watch(self) -> None:
        limit, stuck, working, last = self._options.hang_seconds, 0.0, 0.0, None
        failures = 0
        while stuck < limit:
            self._status.ticks += 1
            self._publish()
            # C code that holds the GIL stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(
                min(limit + GRACE_SECONDS, 1e6), exit=bool(self._status_file), file=self._dump_to
            )
            time.sleep(_TICK_SECONDS)
            now = HEARTBEAT.beats, HEARTBEAT.env
            if failures != HEARTBEAT.failures:
                failures, working = HEARTBEAT.failures, 0
            if HEARTBEAT.waits or now != last:
                stuck, working, last = 0, working + _TICK_SECONDS, now
                # Time alone proves nothing: an env may wait for minutes, and then always fail.
                self._status.healthy |= working >= _HEALTHY_SECONDS and HEARTBEAT.delivered
            else:
                stuck += _TICK_SECONDS
        self._exit_hung()

    def _mark_healthy(self) -> None:
        if not self._status.healthy:
            self._status.healthy = True
            self._publish()

    def _publish(self) -> None:
        if file := self._status_file:
            with self._lock, contextlib.suppress(OSError):
                self._status.env = HEARTBEAT.env_id[:200]
                self._status.address = HEARTBEAT.learner_address
                file.seek(0)
                file.write(json.dumps(asdict(self._status)).encode().ljust(_HEADER_BYTES))

    def _exit_hung(self) -> NoReturn:
        faulthandler.cancel_dump_traceback_later()
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        which = "" if HEARTBEAT.env is None else f" (env {HEARTBEAT.env} of its group)"
        message = (
            f"{HEARTBEAT.env_id}{which} has hung for {self._options.hang_seconds:g} s, at:\n"
            + "".join(traceback.format_list(user_frames(stack) or stack[-3:])).rstrip()
        )
        with contextlib.suppress(Exception):
            if self._status_file:
                print(message, file=self._dump_to)
            else:
                self._report_unsupervised(message)
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(HUNG_STATUS if self._status_file else 1)

    def _report_unsupervised(self, message: str) -> None:
        from rollcast_actor.transport.endpoint import Endpoint

        advice = "If it is only slow, raise --hang-seconds. With --processes, it is restarted."
        print(f"error: {message}\n{advice}", file=sys.stderr, flush=True)
        if HEARTBEAT.learner_address:
            endpoint = Endpoint(HEARTBEAT.learner_address, self._options)
            endpoint.report(process_name(os.getpid()), message, restarted=False)
