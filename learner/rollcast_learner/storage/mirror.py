"""The local copy of a run in a bucket. It is uploaded in an order that is safe to cut off."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from filelock import FileLock

from rollcast_common.logs import log
from rollcast_common.storage.locations import BucketPath
from rollcast_learner.core import run_files
from rollcast_learner.storage.finding import (
    BEST,
    FORMER_BEST,
    LATEST,
    oldest_first,
    start_and_steps,
)
from rollcast_learner.storage.format import MANIFEST, listed_segments, segment_path

# An object cannot be appended to, so a record beyond this size is only sent with a checkpoint.
_SMALL_BYTES = 16 << 20
_SENT_LAST = (run_files.SAVED_FILE, run_files.SUMMARY_FILE)

_Stamp: TypeAlias = tuple[int, int]
"""A file's size, and the time of its last change."""
_Upload: TypeAlias = tuple[bytes | BinaryIO, _Stamp]


class Mirror:
    """Uploads records, then a checkpoint's segments, tensors and manifest, and deletes last."""

    def __init__(self, folder: Path, remote: BucketPath, before_write: Callable[[], None]) -> None:
        self._folder = folder
        self._remote = remote
        self._before_write = before_write
        self._sent: dict[str, _Stamp | None] = {}
        self._segments_of: dict[str, set[str]] = {}
        """The segments that each manifest in the bucket needs."""

    def fetch(self, names: Iterable[str]) -> None:
        for name in names:
            path = self._folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                (self._remote / name).download(file)
            self._sent[name] = _stamp(path)
            if name.endswith(MANIFEST):
                self._segments_of[name] = _segments_of(path.read_bytes())

    def recover(self) -> bool:
        """Adds what the last learner could not upload, if it ran here. Returns whether it did."""
        start = _read_start(self._folder)
        found = [copy for copy in self._abandoned() if start and _read_start(copy) == start]
        for copy in found:
            log.info("Taking what the last learner left in %s.", copy)
            # A checkpoint counts as complete once it has its manifest, so that goes last.
            for name in sorted(
                run_files.list_run_files(copy), key=lambda name: name.endswith(MANIFEST)
            ):
                source, target = copy / name, self._folder / name
                if not target.exists() or (
                    name in run_files.RECORDS and source.stat().st_size > target.stat().st_size
                ):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    partial = shutil.copyfile(source, target.with_name(f".{target.name}.partial"))
                    partial.replace(target)
        return bool(found)

    def remove_abandoned(self) -> None:
        """Removes old copies once this one is in the bucket, but none that has trained further."""
        for copy in self._abandoned():
            if _max_steps(copy) > _max_steps(self._folder):
                log.warning("%s has a checkpoint with more steps than this run, and is kept.", copy)
            else:
                shutil.rmtree(copy, ignore_errors=True)

    def push(self, everything: bool) -> bool:
        """Uploads what has changed. Returns whether that included a checkpoint."""
        # These tell a resume that there is a checkpoint, so they must not arrive before it.
        last = [name for name in _SENT_LAST if (self._folder / name).exists()]
        with ExitStack() as open_files:
            checkpoints = self._read_new_checkpoints(open_files)
            for name in run_files.list_run_files(self._folder):
                if not name.startswith(run_files.CHECKPOINTS) and name not in _SENT_LAST:
                    self._send_file(name, whatever_its_size=everything or bool(checkpoints))
            for name, (content, stamp) in checkpoints.items():
                if name.endswith(MANIFEST) and isinstance(content, bytes):
                    self._segments_of[name] = _segments_of(content)
                if self._sent.get(name) != stamp:
                    self._send(name, content, stamp)
        for name in last:
            self._send_file(name, whatever_its_size=True)
        self._delete_what_is_gone()
        return bool(checkpoints)

    def _abandoned(self) -> Iterator[Path]:
        """Yields this user's other copies of the run, whose learners are gone."""
        pattern = f"{copy_prefix(self._remote)}*/{run_files.STARTS_FILE}"
        for copy in (marker.parent for marker in Path(tempfile.gettempdir()).glob(pattern)):
            try:
                if hasattr(os, "getuid") and copy.lstat().st_uid != os.getuid():
                    continue
                with FileLock(copy / run_files.LOCK_FILE, blocking=False):
                    pass
            except OSError:
                continue
            yield copy

    def _read_new_checkpoints(self, open_files: ExitStack) -> dict[str, _Upload]:
        """Reads them all at once, since newer ones may push them out during a slow upload.

        Segments may be large, and are only opened, which keeps their content as well.
        """
        files: dict[str, _Upload] = {}
        for series in (LATEST, FORMER_BEST, BEST):
            for folder in reversed(oldest_first(self._folder / run_files.CHECKPOINTS, series)):
                name = f"{run_files.CHECKPOINTS}/{folder.name}"
                with suppress(FileNotFoundError):
                    stamp = _stamp(folder / MANIFEST)
                    if self._sent.get(f"{name}/{MANIFEST}") != stamp:
                        needed = _segments_of((folder / MANIFEST).read_bytes()) - files.keys()
                        files |= self._open_unsent(needed, open_files)
                        paths = [*folder.glob("*.safetensors"), folder / MANIFEST]
                        files |= {f"{name}/{p.name}": (p.read_bytes(), stamp) for p in paths}
        return files

    def _open_unsent(self, names: set[str], open_files: ExitStack) -> dict[str, _Upload]:
        opened: dict[str, _Upload] = {}
        for name in sorted(name for name in names if not self._sent.get(name)):
            with suppress(FileNotFoundError):
                stamp = _stamp(path := self._folder / name)
                opened[name] = open_files.enter_context(path.open("rb")), stamp
        return opened

    def _send_file(self, name: str, whatever_its_size: bool) -> None:
        path = self._folder / name
        with suppress(FileNotFoundError), path.open("rb") as file:
            size, _ = stamp = _stamp(path)
            if self._sent.get(name) != stamp and (size <= _SMALL_BYTES or whatever_its_size):
                self._send(name, file.read() if size <= _SMALL_BYTES else file, stamp)

    def _send(self, name: str, content: bytes | BinaryIO, stamp: _Stamp) -> None:
        self._before_write()
        # An upload that seems to fail may have arrived, and must then be deleted in its turn.
        self._sent.setdefault(name, None)
        (self._remote / name).upload(content)
        self._sent[name] = stamp

    def _delete_what_is_gone(self) -> None:
        """Deletes only what a run itself removes, since a cleaner of /tmp may take other files."""
        missing = {name for name in self._sent if not (self._folder / name).exists()}
        gone = missing & {run_files.SUMMARY_FILE}
        arrived = {name for name, stamp in self._sent.items() if stamp}
        folders = {Path(name).parent for name in self._sent}
        for series in (LATEST, BEST):
            ours = oldest_first(folders, series)
            whole = [f for f in ours if (f / MANIFEST).as_posix() in arrived - missing]
            # A checkpoint stays until a successor has arrived.
            older = ours[: ours.index(whole[-1])] if whole else []
            gone |= {name for name in missing if Path(name).parent in older}
        # A best checkpoint that was renamed goes once it has arrived under its new name.
        gone |= {name for name in missing if _former_manifest(name) in arrived}
        self._segments_of = {k: v for k, v in self._segments_of.items() if k in self._sent}
        needed = {
            each for k, listed in self._segments_of.items() if k not in gone for each in listed
        }
        gone |= {name for name in missing - needed if run_files.is_segment_file(Path(name).name)}
        manifests = {name for name in gone if name.endswith(MANIFEST)}
        for names in filter(None, (manifests, gone - manifests)):
            self._before_write()
            self._remote.delete(sorted(names))
            for name in names:
                del self._sent[name]


def _segments_of(manifest: bytes) -> set[str]:
    return {f"{run_files.CHECKPOINTS}/{segment_path(name)}" for name in listed_segments(manifest)}


def _former_manifest(name: str) -> str | None:
    folder = Path(name).parent.name
    former = f"{run_files.CHECKPOINTS}/{FORMER_BEST}{folder.removeprefix(BEST)}/{MANIFEST}"
    return former if folder.startswith(BEST) else None


def _stamp(path: Path) -> _Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _max_steps(copy: Path) -> int:
    manifests = copy.glob(f"{run_files.CHECKPOINTS}/*/{MANIFEST}")
    positions = (start_and_steps(path.parent.name, LATEST) for path in manifests)
    return max((steps for _, steps in filter(None, positions)), default=0)


def copy_prefix(remote: BucketPath) -> str:
    """Returns how the names of a run's local copies begin, in the folder for temporary files."""
    return f"rollcast-{hashlib.sha256(str(remote).encode()).hexdigest()[:12]}-"


def _read_start(folder: Path) -> tuple[str, int] | None:
    with suppress(OSError, ValueError, KeyError):
        starts = json.loads((folder / run_files.STARTS_FILE).read_bytes())
        return starts["run_id"], starts["incarnation"]
    return None
