"""Finds a Unity build and a place where it may run, and starts it as a process."""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from rollcast_actor.adapters.unity import launcher
from rollcast_actor.runtime.system import OWN_GROUP, default_cache, kill_group, make_once
from rollcast_common.envs.unity import UnitySettings
from rollcast_common.errors import UsageError, printable
from rollcast_common.logs import log
from rollcast_common.user_code import references

_LINES_KEPT = 12
_LONGEST_LINE = 300

_SUFFIXES = (".x86_64", ".x86", ".exe", ".app")
# What a Linux build has beside its executable and the files that are named after that.
_RUNTIME = ("*.so", "*.so.*", "MonoBleedingEdge")


class UnityPlayer:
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


def find_build(given: str) -> Path:
    """Returns the executable, given it with or without its suffix, an `.app`, or its folder."""
    for folder in references.search_folders():
        if found := next(_executables((folder / Path(given).expanduser()).absolute()), None):
            return found
    raise UsageError(
        f"There is no Unity build at {Path(given).expanduser().absolute()}. Name its executable, "
        "as in unity:Builds/Game.x86_64, or give unity: alone for the Editor."
    )


def runnable(executable: Path) -> Path:
    """Returns the executable, or a copy in the cache if it may not be run where it is."""
    if os.access(executable, os.X_OK):
        return executable
    cache = default_cache() / "unity"
    try:
        copy = _cached_copy(executable, cache)
    except OSError as error:
        raise UsageError(
            f"{executable} may not be run where it is, and cannot be copied to {cache}: {error}. "
            "Give it the permission with chmod +x, or set XDG_CACHE_HOME to another folder."
        ) from None
    if not os.access(copy, os.X_OK):
        raise UsageError(
            f"{executable} may not be run where it is, nor in {cache}. Set XDG_CACHE_HOME to a "
            "folder on a volume that is not mounted noexec."
        )
    return copy


def _executables(path: Path) -> Iterator[Path]:
    candidates = [path, *(Path(f"{path}{suffix}") for suffix in _SUFFIXES)]
    if path.is_dir() and path.suffix != ".app":
        inside = [
            entry
            for entry in path.iterdir()
            if entry.suffix in _SUFFIXES and not entry.name.startswith("UnityCrashHandler")
        ]
        candidates += inside if len(inside) == 1 else []
    for candidate in candidates:
        if candidate.is_file():
            yield candidate
        elif candidate.suffix == ".app":
            yield from sorted(candidate.glob("Contents/MacOS/*"))


def _cached_copy(executable: Path, cache: Path) -> Path:
    """Returns a copy that actors share. A build whose files have changed gets a new one."""
    root, files = _files_of(executable)
    fingerprint = [
        (str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files
    ]
    target = cache / hashlib.sha256(ascii(fingerprint).encode()).hexdigest()[:16]

    def copy_into(folder: Path) -> None:
        log.info("%s may not be run where it is, so it is copied to %s.", executable, target)
        for file in files:
            (copy := folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            copy.chmod(stat.S_IRWXU)

    make_once(target, copy_into)
    return target / executable.relative_to(root)


def _files_of(executable: Path) -> tuple[Path, list[Path]]:
    """Returns the build's folder, and those of the files in it that belong to the build."""
    if executable.match("*.app/Contents/MacOS/*"):
        root, parts = executable.parents[3], [executable.parents[2]]
    else:
        root = executable.parent
        parts = [
            entry
            for entry in root.iterdir()
            if entry.name.startswith((f"{executable.stem}_", f"{executable.stem}."))
            or any(map(entry.match, _RUNTIME))
        ]
    below = (path for part in parts for path in (part, *part.rglob("*")))
    return root, sorted({executable, *filter(Path.is_file, below)})
