"""One worker process, as its supervisor sees it."""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

from rollcast_actor.process import worker
from rollcast_actor.process.status import WorkerStatusReader, process_name
from rollcast_actor.process.watchdog import GRACE_SECONDS, HUNG_STATUS
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.runtime.processes import OWN_GROUP, kill_group

log = logging.getLogger("rollcast.actor")

_FROZEN_AT_EXIT_SECONDS = 10
# Until its watchdog runs, a worker is only importing, which a busy machine can make slow.
_START_SECONDS = 60
_LONGEST_LINE = 1 << 16


class WorkerProcess:
    """A fresh interpreter, so the parent's `__main__` is neither imported nor forked.

    It reads its options from a private pipe, which keeps the token out of `ps`. Env classes that
    exist only in the parent's memory, as in a notebook, take the same way.
    """

    def __init__(
        self, options: ActorOptions, provided: bytes, on_output: Callable[[str], None] | None
    ) -> None:
        """`on_output` takes each line that it prints, on a thread of its own."""
        self._hang_seconds = options.hang_seconds
        self._reader = WorkerStatusReader()
        self.vitals = self._reader.read()
        self._silent = self._exiting = 0.0
        self._frozen = False
        try:
            self._process = _start_worker(piped=on_output is not None)
        except OSError:
            self._reader.close()
            raise
        self.name = process_name(self._process.pid)
        self._relay = threading.Thread(target=self._pass_on, args=(on_output,), daemon=True)
        self._relay.start()
        assert self._process.stdin
        with contextlib.suppress(OSError):  # It has died, as `check` will tell.
            self._process.stdin.write(
                pickle.dumps((options, sys.path, provided, self._reader.path))
            )
            self._process.stdin.flush()

    def check(self, elapsed: float) -> int | None:
        """The exit status, once there is one. A worker that has gone silent is killed."""
        status, before = self._process.poll(), self.vitals
        self.vitals = self._reader.read()
        self._silent = self._silent + elapsed if self.vitals == before else 0
        limit = self._hang_seconds + 2 * GRACE_SECONDS
        if status is None and self._silent > max(limit, 0 if before.ticks else _START_SECONDS):
            self._frozen = True
            self._process.kill()
        return status

    def cause_of_death(self) -> str:
        status, words, env = self._process.returncode, self._reader.last_words(), self.vitals.env
        if self._frozen:
            return f"It was frozen for {self._hang_seconds:g} s with {env}, and has been killed."
        if status == HUNG_STATUS and words:
            return words
        if words.startswith("Timeout"):
            return f"{env} has hung for {self._hang_seconds:g} s, at:\n" + words.partition("\n")[2]
        names = {-number: number.name for number in signal.Signals}
        how = (
            f"was killed by {names[status]}" if status in names else f"exited with status {status}"
        )
        return f"It {how}, while it ran {env}.\n{words}".rstrip()

    def ask_to_exit(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def is_exiting(self, elapsed: float) -> bool:
        """After `ask_to_exit`: False once it has exited, or has frozen and never will."""
        if self.check(elapsed) is not None:
            return False
        self._exiting += elapsed
        if min(self._silent, self._exiting) <= _FROZEN_AT_EXIT_SECONDS:
            return True
        if self.vitals.ticks:
            log.warning(
                "The actor %s froze before it had closed its envs of %s, and is killed.",
                self.name,
                self.vitals.env,
            )
        return False

    def close(self) -> None:
        """End it, and any process that its envs left behind."""
        self.ask_to_exit()
        self._process.kill()
        kill_group(self._process.pid)
        self._process.wait()
        self._relay.join(1)
        self._reader.close()

    def _pass_on(self, on_output: Callable[[str], None] | None) -> None:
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
