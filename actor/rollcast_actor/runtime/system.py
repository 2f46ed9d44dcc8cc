"""Handles processes and the shared cache, in the ways that each operating system needs."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

OWN_GROUP: dict[str, Any]
"""Arguments of `Popen` for a child that neither a Ctrl-C nor a signal to this group reaches."""

if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP = {"start_new_session": True}


def process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def describe_exit(status: int | None) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[status]}" if status in names else f"exited with status {status}"


def kill_group(leader: int) -> None:
    """Kills a process that has its `OWN_GROUP`, and all that it started. 0 is this process.

    Windows has no such call, so there the caller's own `kill` ends the leader alone.
    """
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def ask_self_to_exit() -> None:
    """Has the main thread run its handler of SIGTERM. Any thread may call this."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)  # There, `os.kill` runs no handler.
    else:
        os.kill(os.getpid(), signal.SIGTERM)


def default_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or Path.home() / ".cache", "rollcast")


def make_once(target: Path, fill: Callable[[Path], None]) -> None:
    """Creates `target` unless it exists, by having `fill` fill a folder that is then renamed."""
    if target.is_dir():
        return
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        (partial := Path(scratch, "whole")).mkdir(mode=0o700)
        fill(partial)
        try:
            partial.rename(target)
        except OSError:
            if not target.is_dir():  # Otherwise another actor was quicker.
                raise
