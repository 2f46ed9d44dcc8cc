"""What this process may use of the machine."""

import ctypes
import math
import mmap
import os
import platform
import sys
from pathlib import Path

import psutil

from rollcast_common.process import cgroups

CORES_VARIABLE = "_ROLLCAST_CORES"
"""Set for each of several runs on one machine, to its share."""

_LARGE_ROW_BYTES = 32 << 10


def usable_cores() -> int:
    """The cores of this process, within its affinity and its container's CPU quota."""
    if share := os.environ.get(CORES_VARIABLE):
        return int(share)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cgroups.cpu_quota())))


def free_memory() -> int:
    """Returns the bytes that the machine and its container have left."""
    return int(min(psutil.virtual_memory().available, cgroups.memory_left()))


def allow_open_files(wanted: int) -> int:
    """Raise this process's limit towards `wanted`, as far as it may. Returns the result."""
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


def resident_bytes() -> int | None:
    """Known on Linux alone."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks instead of returning them to the kernel.

    Every update frees its activations and needs the same again for the next. By default each
    large block is unmapped and then faulted in anew, page by page.
    """
    _keep_blocks_below(1 << 30)


def return_large_blocks(row_bytes: int) -> None:
    """Undo most of `keep_freed_memory`, if one row of a batch is large.

    Such batches leave gaps in the heap that the next ones do not fit, which doubles the peak.
    """
    if row_bytes >= _LARGE_ROW_BYTES:
        _keep_blocks_below(2 << 20)


def _keep_blocks_below(size: int) -> None:
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, size)
        libc.mallopt(trim_threshold, (1 << 31) - 1)
