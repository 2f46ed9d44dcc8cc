"""Writes files so that a crash leaves either the old content or the new."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

PRIVATE = 0o600


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """A `private` file can be read by its owner alone, from the moment that it exists."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(PRIVATE if private else 0o666)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def make_private(path: Path) -> None:
    """Denies others access to a file, where its owner and its file system allow that."""
    with contextlib.suppress(OSError):
        path.chmod(PRIVATE)


def sync_folder(folder: Path) -> None:
    """Makes a new name outlast a power cut, but not on Windows or some network file systems."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, value: Any, private: bool = False) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False).encode() + b"\n", private)
