"""A thread that ends the process when the actor hangs, and says where it hung."""

import contextlib
import faulthandler
import multiprocessing
import os
import sys
import threading
import time
import traceback
from typing import NoReturn

from rollcast_actor.process.status import WorkerStatus, WorkerStatusWriter
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.processes import process_name
from rollcast_common.errors import user_frames

HUNG_STATUS = 3
GRACE_SECONDS = 2.0
"""The extra wait of each fallback: for a hang that holds the GIL, and for a frozen process."""

_TICK_SECONDS = 0.5
_HEALTHY_SECONDS = 60


class Watchdog:
    """Counts its own ticks instead of the clock's, so a suspended process has not hung."""

    def __init__(self, options: ActorOptions, status_file: WorkerStatusWriter | None) -> None:
        self._options = options
        self._status_file = status_file
        self._dump_to = status_file.crash_report if status_file else sys.stderr
        self._ticks = 0
        self._healthy = False
        self._no_restart = False

    def start(self) -> None:
        faulthandler.enable(self._dump_to, all_threads=False)
        HEARTBEAT.on_productive = self._mark_healthy
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def advise_against_restart(self) -> None:
        self._no_restart = True
        self._publish()

    def _watch(self) -> None:
        limit, stuck, working, last = self._options.hang_seconds, 0.0, 0.0, None
        failures = 0
        while stuck < limit:
            self._ticks += 1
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
                self._healthy |= working >= _HEALTHY_SECONDS and HEARTBEAT.delivered
            else:
                stuck += _TICK_SECONDS
        self._exit_hung()

    def _mark_healthy(self) -> None:
        if not self._healthy:
            self._healthy = True
            self._publish()

    def _publish(self) -> None:
        if self._status_file:
            self._status_file.write(
                WorkerStatus(
                    self._ticks,
                    self._healthy,
                    HEARTBEAT.env_id[:200],
                    HEARTBEAT.learner_address,
                    self._no_restart,
                )
            )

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
