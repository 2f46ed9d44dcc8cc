"""Starts a Unity build as a process, and keeps the end of its log."""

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
        """`on_end` is called on another thread, with a text like "exited with status 1"."""
        flags = ["-nographics", "-batchmode"] * settings.no_graphics
        flags += ["--mlagents-port", str(port)]
        # Otherwise all instances write to one Player.log, and an error could not quote it.
        flags += [] if "-logfile" in map(str.lower, settings.args) else ["-logFile", "-"]
        # A proxy would capture the player's calls to localhost.
        direct = ",".join(filter(None, [os.environ.get("no_proxy"), "localhost"]))
        self._launcher = subprocess.Popen(
            [sys.executable, "-I", "-S", launcher.__file__, executable, *flags, *settings.args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"no_proxy": direct},
            # Neither a Ctrl-C nor a signal to the actor's group may reach the launcher.
            **OWN_GROUP,
        )
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._ended = threading.Event()
        threading.Thread(target=self._read, args=(on_end,), name="player", daemon=True).start()

    def log_tail(self) -> str:
        """Returns the end of the log as a paragraph for an error, or an empty text."""
        lines = list(self._lines)
        return "\n  ".join(["\nThe end of its log:", *lines]) if lines else ""

    def close(self, seconds: float) -> None:
        """Gives the player this long to exit, and then kills it and all that it started."""
        self._ended.wait(seconds)
        assert self._launcher.stdin
        self._launcher.stdin.close()
        kill_group(self._launcher.pid)  # The launcher may have been killed itself.
        self._launcher.wait()

    def _read(self, on_end: Callable[[str], None]) -> None:
        assert self._launcher.stdout
        how = "was killed"
        with self._launcher.stdout as output:
            while line := output.readline(1 << 16):
                if line.startswith(launcher.ENDED):
                    how = line.removeprefix(launcher.ENDED).decode(errors="replace").strip()
                    break
                if text := printable(line.decode(errors="replace"), _LONGEST_LINE).strip():
                    self._lines.append(text)
        self._ended.set()
        on_end(how)
