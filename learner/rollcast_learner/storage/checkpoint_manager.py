"""Writes checkpoints in the background, and deletes the old ones."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rollcast_common.errors import RollcastError
from rollcast_common.logs import LogThrottle, log
from rollcast_learner.core.run_files import CHECKPOINTS, is_checkpoint_file
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.finding import BEST, LATEST, oldest_first
from rollcast_learner.storage.format import MANIFEST, Checkpoint, write_checkpoint
from rollcast_learner.storage.segments import Segment, SegmentStore

_MAX_WAITING = 8
_RETRY_SECONDS = 5
_ABANDON_SECONDS = 3


class _Job(NamedTuple):
    checkpoint: Checkpoint
    segments: dict[str, Segment]
    interim: bool


@dataclass
class _Series:
    prefix: str
    keep: int
    waiting: deque[_Job]
    failed: _Job | None = None
    """The job to try again, unless a newer one is waiting by then."""
    interim: Path | None = None


class CheckpointManager:
    """Keeps the newest `keep` checkpoints of a run, and its best one.

    Its own thread writes them. If the disk cannot keep up, the oldest that wait are skipped.
    """

    def __init__(self, run_dir: RunDirectory, keep: int) -> None:
        self.write_seconds = 0.0
        """How long the newest checkpoint took to write."""
        self._run_dir = run_dir
        self._folder = run_dir.path / CHECKPOINTS
        self.segments = SegmentStore(self._folder)
        self._latest = _Series(LATEST, keep, deque(maxlen=min(keep, _MAX_WAITING)))
        self._best = _Series(BEST, 1, deque(maxlen=1))
        self._throttle = LogThrottle()
        self._wake = threading.Event()
        self._closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="checkpoint", daemon=True)
        self._thread.start()

    def save(self, checkpoint: Checkpoint, interim: bool = False, best: bool = False) -> None:
        """Queues a checkpoint. An `interim` one is replaced by the next, and pushes none out."""
        if self._error:
            raise self._error
        job = _Job(*self.segments.take_all(checkpoint), interim)
        waiting = (self._best if best else self._latest).waiting
        if interim and waiting:
            return
        if any(any(policy.data) for policy in checkpoint.policies.values()):
            waiting.clear()  # Each would hold its own copy of some experience.
        waiting.append(job)
        self._wake.set()

    def close(self) -> None:
        """Waits for all checkpoints, and raises if the last of them could not be written."""
        self._closing = True
        self._wake.set()
        self._thread.join()
        if self._error:
            raise self._error
        if self._latest.failed or self._best.failed:
            raise RollcastError(f"The last checkpoint could not be saved in {self._folder}.")

    def abandon(self) -> None:
        """Drops the checkpoints that wait, and gives one that is being written a moment to end."""
        for series in (self._latest, self._best):
            series.waiting.clear()
            series.failed = None
        self._closing = True
        self._wake.set()
        self._thread.join(_ABANDON_SECONDS)

    def _work(self) -> None:
        closing, both = False, (self._latest, self._best)
        try:
            while not closing:
                self._wake.wait(_RETRY_SECONDS if any(s.failed for s in both) else None)
                self._wake.clear()
                closing = self._closing
                for series in both:
                    if series.failed and not series.waiting:
                        self._write(series, series.failed)
                while waiting := [series for series in both if series.waiting]:
                    for series in waiting:
                        try:
                            job = series.waiting.popleft()
                        except IndexError:  # `save` may empty the queue at any moment.
                            continue
                        self._write(series, job)
        except Exception as error:
            self._error = error

    def _write(self, series: _Series, job: _Job) -> None:
        began, run = time.monotonic(), job.checkpoint.run
        name = f"{series.prefix}-{run['stats']['steps']:012d}-start-{run['starts']['incarnation']}"
        folder = self._folder / name
        try:
            write_checkpoint(folder, job.checkpoint, self.segments.write(job.segments))
        except OSError as error:
            series.failed = job
            self._run_dir.stats.write_failures += 1
            self._throttle.warn(
                error.errno,
                f"Could not save {folder}: {error.strerror}. Earlier checkpoints are intact, and "
                "it will be tried again.",
            )
        else:
            log.log(logging.INFO if series.failed else logging.DEBUG, "Saved %s.", folder)
            series.failed = None
            if series is self._latest:
                self.write_seconds = time.monotonic() - began
            if series.interim and series.interim != folder:
                _remove(series.interim)
            series.interim = folder if job.interim else None
        with suppress(OSError):  # The next save tries again.
            self._prune(series)
            jobs = [self._latest.failed, *self._latest.waiting.copy()]
            self.segments.prune(name for each in jobs if each for name in each.segments)
        if not series.failed:
            self._run_dir.on_checkpoint_written()

    def _prune(self, series: _Series) -> None:
        """Removes the oldest checkpoints, and any that a crash or a full disk left half written."""
        folders = oldest_first(self._folder, series.prefix)
        folders = [f for f in folders if f != series.interim and not f.is_symlink()]
        kept = [folder for folder in folders if (folder / MANIFEST).exists()][-series.keep :]
        for old in set(folders) - set(kept):
            _remove(old)


def _remove(folder: Path) -> None:
    """Removes a checkpoint, its manifest first. Files that the user has put beside it stay."""
    with suppress(OSError):
        for path in sorted(folder.iterdir(), key=lambda path: path.name != MANIFEST):
            if is_checkpoint_file(path.name):
                path.unlink()
        folder.rmdir()
