"""Actors as child processes that never outlive their parent."""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

import cloudpickle

from rollcast_actor import worker
from rollcast_actor.options import ActorOptions
from rollcast_common.errors import UsageError


def pack(provided: Mapping[str, Any]) -> bytes:
    """Objects for the children's `references.provided`."""
    try:
        return bytes(cloudpickle.dumps(dict(provided)))
    except Exception as error:
        raise UsageError(
            f"{', '.join(provided)} cannot be handed to the actors ({error}). Move it to a file "
            "of its own, and name it as path/to/file.py:name."
        ) from None


class ActorProcesses:
    """Starts fresh interpreters, so the parent's `__main__` is neither imported nor forked.

    Each child reads its options from a private pipe, which keeps the token out of `ps`. Env classes
    that exist only in the parent's memory, as in a notebook, take the same way.
    """

    def __init__(self, options: ActorOptions, count: int, provided: bytes | None = None) -> None:
        """`provided` is from `pack`."""
        orders = pickle.dumps((options, sys.path, provided or pack({})))
        self._children = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__],
                stdin=subprocess.PIPE,
                env={**worker.ONE_THREAD, **os.environ, worker.CHILD_VARIABLE: "1"},
                # A Ctrl-C reaches the parent alone, which then ends the run in order.
                start_new_session=True,
            )
            for _ in range(count)
        ]
        for child in self._children:
            assert child.stdin
            with contextlib.suppress(BrokenPipeError):  # `exit_status` will tell.
                child.stdin.write(orders)
                child.stdin.flush()

    def exit_status(self, spare: int = 0) -> int | None:
        """None while more than `spare` children run; then 0, or the status of the worst failure."""
        statuses = [child.poll() for child in self._children]
        if statuses.count(None) > spare:
            return None
        return max(2 if status == 2 else int(bool(status)) for status in statuses)

    def wait(self, seconds: float | None = None) -> int:
        """Give the children this long to exit by themselves."""
        start = time.monotonic()
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(seconds and max(0, start + seconds - time.monotonic()))
        return self.exit_status() or 0

    def close(self) -> None:
        """Ask the children to close their envs and exit, and kill those that do not."""
        for child in self._children:
            assert child.stdin
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
        self.wait(5)
        for child in self._children:
            child.kill()
            child.wait()
