"""How much more memory this process can take."""

import os
import re
from contextlib import suppress
from pathlib import Path

# Versions 2 and 1. The page cache counts against the limit too, but gives way.
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    (
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        "/sys/fs/cgroup/memory/memory.stat",
        "total_rss",
    ),
)


def available_bytes() -> int | None:
    """The least that the machine and its container allow, or None if neither is known."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(1024 * _entry("/proc/meminfo", "MemAvailable:"))
    for limit, usage, entry in _CGROUPS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(limit).read_text()) - _entry(usage, entry))
    return min(limits, default=None)


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def _entry(file: str, name: str) -> int:
    if match := re.search(rf"(?m)^{name}\s+(\d+)", Path(file).read_text()):
        return int(match[1])
    raise ValueError(f"{file} has no {name}")
