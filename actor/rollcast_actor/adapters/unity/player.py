"""A running build."""

import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

from rollcast_actor.adapters.unity import launcher
from rollcast_actor.runtime.processes import OWN_GROUP, kill_group
from rollcast_common.envs.unity import UnitySettings
from rollcast_common.errors import printable

_LINES_KEPT = 12
_LONGEST_LINE = 300


class Player:
    def __init__(
        self, executable: Path, port: int, settings: UnitySettings, on_end: Callable[[str], None]
    ) -> None:
        """`on_end` is told how it ended, as in "exited with status 1", on a thread of its own."""
        flags = ["-nographics", "-batchmode"] * settings.no_graphics
        flags += ["--mlagents-port", str(port)]
        # Otherwise all instances write to one Player.log, and an error could not quote it.
        flags += [] if "-logfile" in map(str.lower, settings.args) else ["-logFile", "-"]
        # A proxy would capture the player's calls to localhost.
        direct = ",".join(filter(None, [os.environ.get("no_proxy"), "localhost"]))
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", launcher.__file__, executable, *flags, *settings.args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"no_proxy": direct},
            # A Ctrl-C reaches the actor alone, and a signal to the actor's group spares the keeper.
            **OWN_GROUP,
        )
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._ended = threading.Event()
        threading.Thread(target=self._read, args=(on_end,), name="player", daemon=True).start()

    def last_words(self) -> str:
        """A paragraph to add to an error, or nothing."""
        lines = list(self._lines)
        return "\n  ".join(["\nThe end of its log:", *lines]) if lines else ""

    def close(self, seconds: float) -> None:
        """Give it this long to exit, and then end it and whatever it has started."""
        self._ended.wait(seconds)
        assert self._keeper.stdin
        self._keeper.stdin.close()
        kill_group(self._keeper.pid)  # The keeper may have been killed itself.
        self._keeper.wait()

    def _read(self, on_end: Callable[[str], None]) -> None:
        assert self._keeper.stdout
        how = "was killed"
        with self._keeper.stdout as output:
            while line := output.readline(1 << 16):
                if line.startswith(launcher.ENDED):
                    how = line.removeprefix(launcher.ENDED).decode(errors="replace").strip()
                    break
                if text := printable(line.decode(errors="replace"), _LONGEST_LINE).strip():
                    self._lines.append(text)
        self._ended.set()
        on_end(how)
