"""A run's series of checkpoints: which to load, and which to delete."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from rollcast_common.errors import RollcastError
from rollcast_common.errors.throttle import LogThrottle
from rollcast_common.storage.locations import BucketPath, Location
from rollcast_learner.core.stats import SaveStats
from rollcast_learner.storage.directory import is_checkpoint_file
from rollcast_learner.storage.format import (
    MANIFEST,
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
    write_checkpoint,
)

log = logging.getLogger("rollcast")

LATEST = "step"
BEST = "best-step"
FORMER_BEST = "former-best-step"
"""The best of each task that the run has had before its present one. None is ever pruned."""

_MOST_WAITING = 8
_RETRY_SECONDS = 5

_Folder = TypeVar("_Folder", Path, BucketPath, Location)


class DamagedSeriesError(RollcastError):
    """There are checkpoints, and none is whole."""


class _Job(NamedTuple):
    checkpoint: Checkpoint
    interim: bool


class CheckpointManager:
    """Keeps the newest few of one series, `LATEST` or `BEST`, and touches no other.

    Its own thread writes them. If the disk cannot keep up, the oldest that wait are skipped.
    """

    def __init__(
        self, folder: Path, series: str, keep: int, stats: SaveStats, on_saved: Callable[[], None]
    ) -> None:
        self._folder = folder
        self._series = series
        self._keep = keep
        self._stats = stats
        self._on_saved = on_saved
        self._throttle = LogThrottle(log)
        self._waiting: deque[_Job] = deque(maxlen=min(keep, _MOST_WAITING))
        self._wake = threading.Event()
        self._closing = False
        self._unsaved: _Job | None = None
        self._interim: Path | None = None
        self.write_seconds = 0.0
        """How long the last checkpoint took to write."""
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="checkpoint", daemon=True)
        self._thread.start()

    def save(self, checkpoint: Checkpoint, interim: bool = False) -> None:
        """An `interim` checkpoint is replaced by the next, and pushes no other out."""
        if self._error:
            raise self._error
        if interim and self._waiting:
            return
        if any(any(policy.data) for policy in checkpoint.policies.values()):
            self._waiting.clear()  # Each would hold a copy of the replay.
        self._waiting.append(_Job(checkpoint, interim))
        self._wake.set()

    def close(self) -> None:
        """Raises if the last checkpoint could not be written."""
        self._closing = True
        self._wake.set()
        self._thread.join()
        if self._error:
            raise self._error
        if self._unsaved:
            raise RollcastError(f"The last checkpoint could not be saved in {self._folder}.")

    def _work(self) -> None:
        closing = False
        try:
            while not closing:
                self._wake.wait(_RETRY_SECONDS if self._unsaved else None)
                self._wake.clear()
                closing = self._closing
                if self._unsaved and not self._waiting:
                    self._write(self._unsaved)
                while waiting := self._next():
                    self._write(waiting)
        except Exception as error:
            self._error = error

    def _next(self) -> _Job | None:
        with suppress(IndexError):  # `save` may empty the queue at any moment.
            return self._waiting.popleft()
        return None

    def _write(self, job: _Job) -> None:
        checkpoint, began = job.checkpoint, time.monotonic()
        steps, start = checkpoint.run["stats"]["steps"], checkpoint.run["starts"]["incarnation"]
        folder = self._folder / f"{self._series}-{steps:012d}-start-{start}"
        try:
            write_checkpoint(folder, checkpoint)
        except OSError as error:
            self._unsaved = job
            self._stats.write_failures += 1
            self._throttle.warn(
                error.errno,
                f"Could not save {folder}: {error.strerror}. Earlier checkpoints are intact, and "
                "it will be tried again.",
            )
        else:
            log.log(logging.INFO if self._unsaved else logging.DEBUG, "Saved %s.", folder)
            self._unsaved, self.write_seconds = None, time.monotonic() - began
            if self._interim and self._interim != folder:
                _remove(self._interim)
            self._interim = folder if job.interim else None
        with suppress(OSError):  # The next save tries again.
            self._prune()
        if not self._unsaved:
            self._on_saved()

    def _prune(self) -> None:
        """Remove the oldest, and what a crash or a full disk left half written."""
        folders = [
            folder
            for folder in oldest_first(self._folder, self._series)
            if folder != self._interim and not folder.is_symlink()
        ]
        kept = [folder for folder in folders if (folder / MANIFEST).exists()][-self._keep :]
        for old in set(folders) - set(kept):
            _remove(old)


def _remove(folder: Path) -> None:
    """Remove a checkpoint, its manifest first. Files that the user has put beside it stay."""
    with suppress(OSError):
        for path in sorted(folder.iterdir(), key=lambda path: path.name != MANIFEST):
            if is_checkpoint_file(path.name):
                path.unlink()
        folder.rmdir()


def load_newest(
    folder: Location, series: str = LATEST, with_data: bool = False
) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever completed.

    A live run may prune a checkpoint while it is being read. Then its successor is taken.
    """
    listing = _list(folder, series)
    while True:
        checkpoint, damaged = None, {}
        for name in (name for name, finished in reversed(listing) if finished):
            try:
                checkpoint = read_checkpoint(folder / name, with_data)
                break
            except DamagedCheckpointError as error:
                damaged[name] = error
        if checkpoint and not damaged:
            return checkpoint
        before, listing = listing, _list(folder, series)
        if listing == before:
            break
    for name, problem in damaged.items():
        log.warning("Skipping the damaged checkpoint %s: %s.", folder / name, problem)
    if damaged and not checkpoint:
        raise DamagedSeriesError(
            f"Every checkpoint of {folder / series}-* is damaged. Restore one from a copy."
        )
    return checkpoint


def _list(folder: Location, series: str) -> list[tuple[str, bool]]:
    """Each checkpoint's name, oldest first, and whether it has its manifest."""
    return [(path.name, (path / MANIFEST).is_file()) for path in oldest_first(folder, series)]


def oldest_first(among: _Folder | Iterable[_Folder], series: str) -> list[_Folder]:
    """A series' folders, of those listed or of those in a folder.

    By start, then by step: after a rollback, a newer checkpoint may have fewer steps.
    """
    if isinstance(among, Path | BucketPath):
        among = among.iterdir() if among.is_dir() else ()
    ranks = {path: rank for path in among if (rank := start_and_steps(path.name, series))}
    return sorted(ranks, key=ranks.__getitem__)


def most_steps(folder: Path) -> int:
    """Of the whole checkpoints of the `LATEST` series in a folder; 0 if there is none."""
    ranks = (start_and_steps(path.parent.name, LATEST) for path in folder.glob(f"*/{MANIFEST}"))
    return max((steps for _, steps in filter(None, ranks)), default=0)


def start_and_steps(name: str, series: str) -> tuple[int, int] | None:
    found = re.fullmatch(rf"{series}-([0-9]{{12,}})-start-([0-9]+)", name)
    return (int(found[2]), int(found[1])) if found else None
