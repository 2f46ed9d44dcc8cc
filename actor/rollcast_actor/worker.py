"""Makes this process an actor. As a script, it is a child of `ActorProcesses`."""

import contextlib
import logging
import os
import pickle
import signal
import sys
import threading
import time
from typing import BinaryIO

from rollcast_actor.options import ActorOptions
from rollcast_common import references
from rollcast_common.errors import RollcastError, exit_on_error
from rollcast_common.machine import keep_freed_memory

CHILD_VARIABLE = "_ROLLCAST_ACTOR"
"""Set in child actors, so that a script which one of them imports does not start another run."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""numpy's thread pools read these when it is first imported."""


def work(options: ActorOptions) -> None:
    """Run an actor until the run is finished or a signal ends it."""
    os.environ.update(ONE_THREAD | os.environ)
    keep_freed_memory()
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("rollcast").setLevel(options.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        from rollcast_actor.actor import Actor
        from rollcast_actor.stream import interrupt

        actor = Actor(options)

        def on_signal(number: int, _: object) -> None:
            # An actor that is closing its envs is left to finish, unless the user insists.
            ending, actor.ending = actor.ending, True
            if not ending or number == signal.SIGINT:
                interrupt()

        signal.signal(signal.SIGINT, on_signal)
        signal.signal(signal.SIGTERM, on_signal)
        actor.run()


def _end_with_parent(pipe: BinaryIO) -> None:
    """The pipe closes when the parent dies, however it dies."""
    os.read(pipe.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)
    os._exit(1)


def _child_main() -> None:
    # The pipe is the parent's alone; envs and their subprocesses get an empty stdin.
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    options, sys.path[:], provided = pickle.load(pipe)
    references.provided.update(pickle.loads(provided))
    threading.Thread(target=_end_with_parent, args=(pipe,), daemon=True).start()
    with exit_on_error():
        try:
            work(options)
        except RollcastError as error:
            if options.log_level == "INFO":
                raise
            # The parent is the learner, which has logged the error already.
            sys.exit(error.exit_status)


if __name__ == "__main__":
    _child_main()
