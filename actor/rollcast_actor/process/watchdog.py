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

from rollcast_actor.process.status import WorkerStatus, WorkerStatusWriter, process_name
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.errors import user_frames

HUNG_STATUS = 3
GRACE_SECONDS = 2.0
"""How much longer each fallback waits: for a hang that holds the GIL, then for a frozen process."""

_TICK_SECONDS = 0.5
_PROVEN_SECONDS = 60


class Watchdog:
    """It counts its own ticks, not the clock's, so a process that was suspended has not hung."""

    def __init__(self, options: ActorOptions, supervisor: WorkerStatusWriter | None) -> None:
        self._options = options
        self._supervisor = supervisor
        self._dump_to = supervisor.last_words if supervisor else sys.stderr
        self._ticks = 0
        self._proven = False
        self._final = False

    def start(self) -> None:
        faulthandler.enable(self._dump_to, all_threads=False)
        HEARTBEAT.on_productive = self._prove
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def advise_against_restart(self) -> None:
        self._final = True
        self._publish()

    def _watch(self) -> None:
        limit, stuck, well, last = self._options.hang_seconds, 0.0, 0.0, None
        setbacks = 0
        while stuck < limit:
            self._ticks += 1
            self._publish()
            # C code that holds the GIL stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(
                min(limit + GRACE_SECONDS, 1e6), exit=bool(self._supervisor), file=self._dump_to
            )
            time.sleep(_TICK_SECONDS)
            now = HEARTBEAT.beats, HEARTBEAT.env
            if setbacks != HEARTBEAT.setbacks:
                setbacks, well = HEARTBEAT.setbacks, 0
            if HEARTBEAT.waits or now != last:
                stuck, well, last = 0, well + _TICK_SECONDS, now
                # Time alone proves nothing: an env may wait for minutes, and then always fail.
                self._proven |= well >= _PROVEN_SECONDS and HEARTBEAT.delivered
            else:
                stuck += _TICK_SECONDS
        self._end()

    def _prove(self) -> None:
        if not self._proven:
            self._proven = True
            self._publish()

    def _publish(self) -> None:
        if self._supervisor:
            self._supervisor.write(
                WorkerStatus(
                    self._ticks, self._proven, HEARTBEAT.name[:200], HEARTBEAT.address, self._final
                )
            )

    def _end(self) -> NoReturn:
        faulthandler.cancel_dump_traceback_later()
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        which = "" if HEARTBEAT.env is None else f" (env {HEARTBEAT.env} of its group)"
        message = (
            f"{HEARTBEAT.name}{which} has hung for {self._options.hang_seconds:g} s, at:\n"
            + "".join(traceback.format_list(user_frames(stack) or stack[-3:])).rstrip()
        )
        with contextlib.suppress(Exception):
            if self._supervisor:
                print(message, file=self._dump_to)
            else:
                self._end_alone(message)
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(HUNG_STATUS if self._supervisor else 1)

    def _end_alone(self, message: str) -> None:
        from rollcast_actor.transport.endpoint import Endpoint

        advice = "If it is only slow, raise --hang-seconds. With --processes, it is restarted."
        print(f"error: {message}\n{advice}", file=sys.stderr, flush=True)
        if HEARTBEAT.address:
            endpoint = Endpoint(HEARTBEAT.address, self._options)
            endpoint.report(process_name(os.getpid()), message, restarted=False)
