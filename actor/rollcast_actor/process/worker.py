"""Runs an actor in this process. As a script, it is the child process of a `Supervisor`."""

import atexit
import contextlib
import logging
import os
import pickle
import signal
import sys
import threading
import time
from typing import BinaryIO, NoReturn

from rollcast_actor.process.watchdog import Watchdog
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.system import ask_self_to_exit, kill_group
from rollcast_common.errors import FinalError, RollcastError, exit_on_error, redaction
from rollcast_common.logs import log
from rollcast_common.process.machine import keep_freed_memory
from rollcast_common.process.signals import leave_closed_terminal, stop_signals
from rollcast_common.user_code import references

_EXIT_SECONDS = 5
_TICK_SECONDS = 0.1

CHILD_VARIABLE = "_ROLLCAST_ACTOR"
"""This is set in child actors, so that a script which one imports starts no second run."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""numpy's thread pools read these when it is first imported."""


def log_to_stdout(level: str) -> None:
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(level)


def work(options: ActorOptions, watchdog: Watchdog) -> None:
    """Runs an actor until the run is finished or a signal ends it."""
    os.environ.update(ONE_THREAD | os.environ)
    # gRPC would log each failed attempt to connect, which the actor explains by itself.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    keep_freed_memory()
    redaction.hide_in_output()
    log_to_stdout(options.log_level)
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        from rollcast_actor.rollout.actor import Actor
        from rollcast_actor.transport.stream import interrupt

        watchdog.start()
        actor = Actor(options)

        def on_signal(number: int, _: object) -> None:
            leave_closed_terminal()
            # An actor that is closing its envs is left to finish, unless the user insists.
            ending, actor.ending = actor.ending, True
            if not ending or number == signal.SIGINT:
                interrupt()

        for number in stop_signals():
            signal.signal(number, on_signal)
        try:
            actor.run(on_finished=watchdog.advise_against_restart)
        except FinalError:
            watchdog.advise_against_restart()
            raise


def _end_with_parent(pipe: BinaryIO, parent_gone: threading.Event) -> None:
    """Ends this process when the pipe closes, which it does however the parent ends."""
    os.read(pipe.fileno(), 1)
    parent_gone.set()
    ask_self_to_exit()
    # Closing has its own limit for each env, and names those that hang.
    idle = 0.0
    while idle < _EXIT_SECONDS:
        time.sleep(_TICK_SECONDS)
        idle = 0 if HEARTBEAT.closing else idle + _TICK_SECONDS
    if HEARTBEAT.env is not None:
        message = "Env %d of %s did not return from a call, so this actor's envs were not closed."
        log.warning(message, HEARTBEAT.env, HEARTBEAT.env_id)
    _end_group()


def _end_group() -> NoReturn:
    """Kills this worker's own process group, with whatever its envs have started."""
    kill_group(0)
    os._exit(1)


def _child_main() -> None:
    # The pipe is the parent's alone; envs and their subprocesses get an empty stdin.
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    options, sys.path[:], provided, status_path = pickle.load(pipe)
    watchdog = Watchdog(options, status_path)
    parent_gone = threading.Event()
    # Registered first, it runs last, after the envs' own clean-ups.
    atexit.register(lambda: parent_gone.is_set() and _end_group())
    threading.Thread(target=_end_with_parent, args=(pipe, parent_gone), daemon=True).start()
    references.provided.update(pickle.loads(provided))
    with exit_on_error():
        try:
            work(options, watchdog)
        except RollcastError as error:
            if not options.shares_terminal:
                raise
            sys.exit(error.exit_status)


if __name__ == "__main__":
    _child_main()
