"""The local copies in which learners write a run that is kept in a bucket."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from rollcast_common.storage.locations import BucketPath
from rollcast_learner.core.run_files import (
    CHECKPOINTS,
    LOCK_FILE,
    RECORDS,
    STARTS_FILE,
    list_run_files,
)
from rollcast_learner.storage.format import MANIFEST
from rollcast_learner.storage.series import LATEST, start_and_steps

log = logging.getLogger("rollcast")


def new_copy(remote: BucketPath) -> Path:
    return Path(tempfile.mkdtemp(prefix=_prefix(remote)))


def recover(remote: BucketPath, fetched: Path) -> bool:
    """Adds what the last learner could not upload, if it ran here. Returns whether it did."""
    start = _read_start(fetched)
    found = [copy for copy in _abandoned(remote) if start and _read_start(copy) == start]
    for copy in found:
        log.info("Taking what the last learner left in %s.", copy)
        # A checkpoint counts as complete once it has its manifest, so that goes last.
        for name in sorted(list_run_files(copy), key=lambda name: name.endswith(MANIFEST)):
            source, target = copy / name, fetched / name
            if not target.exists() or (name in RECORDS and _size(source) > _size(target)):
                target.parent.mkdir(parents=True, exist_ok=True)
                partial = shutil.copyfile(source, target.with_name(f".{target.name}.partial"))
                partial.replace(target)
    return bool(found)


def remove_abandoned(remote: BucketPath, current: Path) -> None:
    """Removes old copies once `current` is in the bucket, but none that has trained further."""
    for copy in _abandoned(remote):
        if _max_steps(copy) > _max_steps(current):
            log.warning("%s has a checkpoint with more steps than this run, and is kept.", copy)
        else:
            shutil.rmtree(copy, ignore_errors=True)


def _max_steps(copy: Path) -> int:
    manifests = copy.glob(f"{CHECKPOINTS}/*/{MANIFEST}")
    positions = (start_and_steps(path.parent.name, LATEST) for path in manifests)
    return max((steps for _, steps in filter(None, positions)), default=0)


def _size(path: Path) -> int:
    return path.stat().st_size


def _prefix(remote: BucketPath) -> str:
    return f"rollcast-{hashlib.sha256(str(remote).encode()).hexdigest()[:12]}-"


def _abandoned(remote: BucketPath) -> Iterator[Path]:
    """Yields this user's copies whose learners are gone."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_prefix(remote)}*/{STARTS_FILE}"):
        try:
            if hasattr(os, "getuid") and marker.parent.lstat().st_uid != os.getuid():
                continue
            with FileLock(marker.with_name(LOCK_FILE), blocking=False):
                pass
        except OSError:
            continue
        yield marker.parent


def _read_start(folder: Path) -> tuple[str, int] | None:
    with suppress(OSError, ValueError, KeyError):
        starts = json.loads((folder / STARTS_FILE).read_bytes())
        return starts["run_id"], starts["incarnation"]
    return None
