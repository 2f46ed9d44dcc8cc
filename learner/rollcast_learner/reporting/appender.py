"""Appends to a file without failing when the disk is full."""

from contextlib import suppress
from pathlib import Path

_BUFFER_BYTES = 1 << 16
_MAX_PENDING_BYTES = 64 << 20


class Appender:
    """Appends entries to a file. Those that cannot be written wait in memory, up to a limit."""

    def __init__(self, path: Path, size: int | None = None) -> None:
        """With `size`, the file is cut back to that size. A shorter one is cut to a whole line."""
        self.path = path
        self.error: OSError | None = None
        """Why the last flush failed, if it did."""
        self._file = path.open("a+b", buffering=0)
        self._written = self._file.tell()
        if size is not None and size > self._written:  # A full disk or a power cut took the rest.
            start = max(0, self._written - _BUFFER_BYTES)
            size = start + self._read(start, _BUFFER_BYTES).rfind(b"\n") + 1
        if size is not None and size < self._written:
            self._written = self._file.truncate(size)
        self._pending = bytearray()

    @property
    def size(self) -> int:
        return self._written + len(self._pending)

    def write(self, entry: bytes) -> None:
        if len(self._pending) < _MAX_PENDING_BYTES:
            self._pending += entry
        if len(self._pending) > _BUFFER_BYTES and not self.error:
            self.flush()

    def flush(self) -> None:
        try:
            while self._pending:
                written = self._file.write(self._pending[:_BUFFER_BYTES])
                self._written += written
                del self._pending[:written]
            self.error = None
        except OSError as error:
            self.error = error

    def drop_middle(self, keep: int, note: bytes) -> None:
        """Leaves `keep` bytes at each end of a text file. It works in place, and needs no room."""
        if self._written <= 2 * keep + len(note):
            return
        with suppress(OSError):
            head, tail = (
                self._read(start, keep).decode(errors="ignore").encode()  # No half characters.
                for start in (0, self._written - keep)
            )
            self._written = self._file.truncate(len(head))
            self._pending[:0] = note + tail

    def close(self) -> None:
        self.flush()
        self._file.close()

    def _read(self, start: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(count)
