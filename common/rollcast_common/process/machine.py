"""The cores, memory and open files that this process may use.

Linux control groups, of version 1 or 2, may set a limit on the process's own group or on any group
above it, and the lowest applies. `root` is the file system in which `/proc` and `/sys` are read.
"""

import contextlib
import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

CORES_VARIABLE = "_ROLLCAST_CORES"
"""Holds a run's share of the cores, when several runs are started on one machine."""

_LARGE_ROW_BYTES = 32 << 10

_keeps_freed_memory = False


def usable_cores() -> int:
    """Returns the cores of this process, within its affinity and its container's CPU quota."""
    if share := os.environ.get(CORES_VARIABLE):
        return int(share)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cgroup_cores())))


def free_memory() -> int:
    """Returns the bytes that the machine and its container have left."""
    memory = psutil.virtual_memory()
    # macOS and Windows make room on demand, so what is free at the moment is no limit there.
    free = memory.available if sys.platform == "linux" else memory.total
    return int(min(free, cgroup_memory()))


def allow_open_files(wanted: int) -> int:
    """Raises this process's limit towards `wanted`, and returns how many of those it may open."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    try:
        if 0 <= soft < limit:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    except (OSError, ValueError):
        return soft
    return limit


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def keep_freed_memory() -> None:
    """Makes glibc reuse freed blocks. That cannot be undone, so it is for our own processes alone.

    Every update frees its activations and needs the same again for the next. By default each
    large block is unmapped and then faulted in anew, page by page.
    """
    global _keeps_freed_memory
    _keeps_freed_memory = True
    _keep_blocks_below(1 << 30)


def return_large_blocks(row_bytes: int) -> None:
    """Limits an earlier `keep_freed_memory` to small blocks, if one row of a batch is large.

    Such batches leave gaps in the heap that the next ones do not fit, which doubles the peak.
    """
    if _keeps_freed_memory and row_bytes >= _LARGE_ROW_BYTES:
        _keep_blocks_below(2 << 20)


def _keep_blocks_below(size: int) -> None:
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, size)
        libc.mallopt(trim_threshold, (1 << 31) - 1)


def cgroup_cores(root: Path = Path("/")) -> float:
    """Returns the cores' worth of processor time that is allowed, or infinity."""
    lowest = math.inf
    for folder in _cgroup_folders("cpu", root):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        # No quota is written as "max" in version 2, and as -1 in version 1.
        if len(words) == 2 and words[0].isdecimal():
            lowest = min(lowest, int(words[0]) / int(words[1]))
    return lowest


def cgroup_memory(root: Path = Path("/")) -> float:
    """Returns the bytes that may still be taken, or infinity. Cached files count as free."""
    lowest = math.inf
    for folder in _cgroup_folders("memory", root):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            words = _words(folder / "memory.stat")
            stats = dict(zip(words[::2], words[1::2], strict=False))
            used = stats.get("anon") or stats.get("total_rss") or 0
            lowest = min(lowest, max(0, int(limit[0]) - int(used)))
    return lowest


def _cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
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
