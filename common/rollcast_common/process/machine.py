"""The cores, memory and open files that this process may use."""

import ctypes
import math
import os
import platform
import sys

import psutil

from rollcast_common.process import cgroups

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
    return max(1, math.ceil(min(cores, cgroups.cpu_quota())))


def free_memory() -> int:
    """Returns the bytes that the machine and its container have left."""
    memory = psutil.virtual_memory()
    # macOS and Windows make room on demand, so what is free at the moment is no limit there.
    free = memory.available if sys.platform == "linux" else memory.total
    return int(min(free, cgroups.memory_left()))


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
