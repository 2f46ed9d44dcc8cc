"""Reads the limits that Linux control groups, of version 1 or 2, put on this process.

A limit may be set on the process's own group or on any group above it, and the lowest applies.
`root` is the root of the file system in which `/proc` and `/sys` are read.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float:
    """Returns the cores' worth of processor time that is allowed, or infinity."""
    lowest = math.inf
    for folder in _folders("cpu", root):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        # No quota is written as "max" in version 2, and as -1 in version 1.
        if len(words) == 2 and words[0].isdecimal():
            lowest = min(lowest, int(words[0]) / int(words[1]))
    return lowest


def memory_left(root: Path = Path("/")) -> float:
    """Returns the bytes that may still be taken, or infinity. Cached files count as free."""
    lowest = math.inf
    for folder in _folders("memory", root):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            words = _words(folder / "memory.stat")
            stats = dict(zip(words[::2], words[1::2], strict=False))
            used = stats.get("anon") or stats.get("total_rss") or 0
            lowest = min(lowest, max(0, int(limit[0]) - int(used)))
    return lowest


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """Yields the folder of this process's group, and those of the visible groups above it."""
    own: dict[str, PurePosixPath] = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(name)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, source = (part.split() for part in line.partition(" - "))
        kind, options = source[0], source[-1].split(",")
        if kind not in own or (kind == "cgroup" and controller not in options):
            continue
        # A container often has only its own group mounted, while its path is still the host's.
        top, path = root / mount[4].lstrip("/"), own[kind]
        below = path.relative_to(mount[3]).parts if path.is_relative_to(mount[3]) else ()
        for depth in range(len(below) + 1):
            yield top.joinpath(*below[:depth])


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    return []


def _words(path: Path) -> list[str]:
    return [word for line in _lines(path) for word in line.split()]
