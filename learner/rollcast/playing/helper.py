"""The program of a process that plays shares of an evaluation, over a private pipe."""

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from rollcast_actor.runtime.system import ask_self_to_exit
from rollcast_common.logs import log
from rollcast_common.process.signals import stop_signals
from rollcast_common.user_code import references
from rollcast_learner.app.process import own_process

_CLOSE_SECONDS = 10


def _read_shares(pipe: BinaryIO, shares: "queue.Queue[Any]") -> None:
    """Ends the process when the pipe closes, which it does however the caller ends."""
    with suppress(EOFError):
        while True:
            shares.put(pickle.load(pipe))
    ask_self_to_exit()
    time.sleep(_CLOSE_SECONDS)
    os._exit(1)


def _serve(requests: BinaryIO, answers: BinaryIO) -> None:
    number, sys.path[:], job = pickle.load(requests)
    shares = queue.Queue[Any]()
    threading.Thread(target=_read_shares, args=(requests, shares), daemon=True).start()
    own_process()
    import torch

    from rollcast.playing.runner import EpisodeRunner, Watching

    torch.set_num_threads(1)
    log.setLevel(logging.ERROR)  # The caller's process has given the same warnings.
    plan, provided = pickle.loads(job)
    references.provided.update(provided)
    with ExitStack() as stack:
        runner, answer = EpisodeRunner(plan, stack, Watching(), number), None
        if runner.keeps_state():
            return
        while True:
            pickle.dump(answer, answers)
            answers.flush()
            answer = runner.play(shares.get())


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    # The caller plays a share again that fails here, and reports the error if it has one too.
    with suppress(Exception, KeyboardInterrupt):
        _serve(requests, answers)
    with suppress(OSError):
        answers.close()


if __name__ == "__main__":
    main()
