"""The file through which a worker's status, and its crash report, reach its supervisor.

A file outlasts a crash, and can be written from the signal handler that dumps the stack.
"""

import contextlib
import json
import os
import tempfile
import threading
from dataclasses import asdict, dataclass
from pathlib import Path

from rollcast_common.data.limits import MAX_REPORT

_HEADER_BYTES = 4096


@dataclass(frozen=True)
class WorkerStatus:
    ticks: int = 0
    """This rises for as long as the worker's watchdog runs."""
    healthy: bool = False
    """True if the worker has done real work, or has run for a good while without a failure."""
    env: str = "the env"
    address: str | None = None
    no_restart: bool = False
    """True if another worker in its place would do no better."""


class WorkerStatusReader:
    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="rollcast-actor-")
        self.path = Path(name)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._file.write(b" " * _HEADER_BYTES)
        self._latest = WorkerStatus()

    def read(self) -> WorkerStatus:
        self._file.seek(0)
        with contextlib.suppress(ValueError, TypeError):  # Not written yet, or half written.
            self._latest = WorkerStatus(**json.loads(self._file.read(_HEADER_BYTES)))
        return self._latest

    def crash_report(self) -> str:
        self._file.seek(max(_HEADER_BYTES, self._file.seek(0, os.SEEK_END) - MAX_REPORT))
        return self._file.read().decode(errors="replace").strip()

    def close(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            self.path.unlink()


class WorkerStatusWriter:
    def __init__(self, path: Path) -> None:
        self._header = path.open("r+b", buffering=0)
        self.crash_report = path.open("a", encoding="utf-8", errors="replace", buffering=1)
        self._lock = threading.Lock()
        with contextlib.suppress(OSError):  # Both sides have it open, so nothing is left behind.
            path.unlink()

    def write(self, status: WorkerStatus) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._header.seek(0)
            self._header.write(json.dumps(asdict(status)).encode().ljust(_HEADER_BYTES))
