"""Writes all that the learner prints to `log.txt`, with any secrets hidden."""

import sys
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from rollcast_common.errors import redaction
from rollcast_learner.reporting.appender import Appender

_MAX_BYTES = 16 << 20
_GAP = b"\n[The log grew too long, and its middle was dropped here.]\n"


class LogFile:
    """From its creation until `close`, it also copies what the user's code prints from Python."""

    def __init__(self, secrets: Iterable[str | None]) -> None:
        self._secrets = set(filter(None, secrets))
        self._lock = threading.RLock()
        self._file: Appender | None = None
        self._early_text: deque[str] = deque(maxlen=1000)
        self._streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = (_Tee(stream, self) for stream in self._streams)

    def open(self, path: Path) -> None:
        """Appends to a file from now on, starting with what was printed before."""
        with self._lock:
            self._file = Appender(path)
            self.add("".join(self._early_text))
            self._early_text.clear()

    def add(self, text: str) -> None:
        text = redaction.hide(text)
        for secret in self._secrets:
            text = text.replace(secret, "<token>")
        with self._lock:
            if self._file:
                self._file.write(text.encode(errors="replace"))
                if self._file.size > _MAX_BYTES:
                    self._file.drop_middle(_MAX_BYTES // 4, _GAP)
                self._file.flush()
            else:
                self._early_text.append(text)

    def close(self) -> None:
        sys.stdout, sys.stderr = self._streams
        with self._lock:
            file, self._file = self._file, None
        if file:
            file.close()


class _Tee:
    def __init__(self, stream: TextIO, log_file: LogFile) -> None:
        self._stream = stream
        self._log_file = log_file

    def write(self, text: str) -> int:
        self._stream.write(redaction.hide(text))
        self._log_file.add(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
