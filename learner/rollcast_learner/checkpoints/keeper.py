"""A run's series of checkpoints: which to load, and which to delete."""

import logging
import re
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rollcast_common.errors import RollcastError
from rollcast_common.store import BucketPath, Location
from rollcast_common.throttle import Throttle
from rollcast_learner.checkpoints.format import (
    MANIFEST,
    Checkpoint,
    DamagedError,
    read_checkpoint,
    write_checkpoint,
)
from rollcast_learner.reporting.stats import Stats

log = logging.getLogger("rollcast")

LATEST = "step"
BEST = "best-step"

_MOST_WAITING = 8
_RETRY_SECONDS = 5

_Folder = TypeVar("_Folder", Path, BucketPath, Location)


class DamagedSeriesError(RollcastError):
    """There are checkpoints, and none is whole."""


class Keeper:
    """Keeps the newest few of one series, `LATEST` or `BEST`, and touches no other.

    Its own thread writes them. If the disk cannot keep up, the oldest that wait are skipped.
    """

    def __init__(
        self, folder: Path, series: str, keep: int, stats: Stats, on_saved: Callable[[], None]
    ) -> None:
        self._folder = folder
        self._series = series
        self._keep = keep
        self._stats = stats
        self._on_saved = on_saved
        self._throttle = Throttle(log)
        self._waiting: deque[Checkpoint] = deque(maxlen=min(keep, _MOST_WAITING))
        self._wake = threading.Event()
        self._closing = False
        self._unsaved: Checkpoint | None = None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="checkpoint", daemon=True)
        self._thread.start()

    def save(self, checkpoint: Checkpoint) -> None:
        if self._error:
            raise self._error
        if any(any(policy.data) for policy in checkpoint.policies.values()):
            self._waiting.clear()  # Each would hold a copy of the replay.
        self._waiting.append(checkpoint)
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

    def _next(self) -> Checkpoint | None:
        with suppress(IndexError):  # `save` may empty the queue at any moment.
            return self._waiting.popleft()
        return None

    def _write(self, checkpoint: Checkpoint) -> None:
        steps, start = checkpoint.run["stats"]["steps"], checkpoint.run["starts"]["incarnation"]
        folder = self._folder / f"{self._series}-{steps:012d}-start-{start}"
        try:
            write_checkpoint(folder, checkpoint)
        except OSError as error:
            self._unsaved = checkpoint
            self._stats.save_failures += 1
            self._throttle.warn(
                error.errno,
                f"Could not save {folder}: {error.strerror}. Earlier checkpoints are intact, and "
                "it will be tried again.",
            )
        else:
            log.log(logging.INFO if self._unsaved else logging.DEBUG, "Saved %s.", folder)
            self._unsaved = None
        with suppress(OSError):  # The next save tries again.
            self._prune()
        if not self._unsaved:
            self._on_saved()

    def _prune(self) -> None:
        """Remove the oldest, and what a crash or a full disk left half written."""
        folders = oldest_first(self._folder, self._series)
        kept = [folder for folder in folders if (folder / MANIFEST).exists()][-self._keep :]
        for old in set(folders) - set(kept):
            shutil.rmtree(old, ignore_errors=True)


def load_newest(
    folder: Location, series: str = LATEST, with_data: bool = False
) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever completed."""
    damaged = False
    for path in reversed(oldest_first(folder, series)):
        try:
            if (path / MANIFEST).is_file():
                return read_checkpoint(path, with_data)
        except DamagedError as error:
            damaged = True
            log.warning("Skipping the damaged checkpoint %s: %s.", path, error)
        else:
            log.warning("Skipping the checkpoint %s, which was never finished.", path)
    if damaged:
        raise DamagedSeriesError(
            f"Every checkpoint of {folder / series}-* is damaged. Restore one from a copy, or "
            "delete them to go on without."
        )
    return None


def oldest_first(among: _Folder | Iterable[_Folder], series: str) -> list[_Folder]:
    """A series' folders, of those listed or of those in a folder.

    By start, then by step: after a rollback, a newer checkpoint may have fewer steps.
    """
    if isinstance(among, Path | BucketPath):
        among = among.iterdir() if among.is_dir() else ()
    ranks = {path: rank for path in among if (rank := _start_and_steps(path.name, series))}
    return sorted(ranks, key=ranks.__getitem__)


def most_steps(folder: Path) -> int:
    """Of the whole checkpoints of the `LATEST` series in a folder; 0 if there is none."""
    ranks = (_start_and_steps(path.parent.name, LATEST) for path in folder.glob(f"*/{MANIFEST}"))
    return max((steps for _, steps in filter(None, ranks)), default=0)


def _start_and_steps(name: str, series: str) -> tuple[int, int] | None:
    found = re.fullmatch(rf"{series}-(\d+)-start-(\d+)", name)
    return (int(found[2]), int(found[1])) if found else None
