"""A run's series of checkpoints: which to load, and which to delete."""

import logging
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from rollcast_common.errors import RollcastError
from rollcast_learner.checkpoints.format import (
    MANIFEST,
    Checkpoint,
    DamagedError,
    read_checkpoint,
    write_checkpoint,
)

log = logging.getLogger("rollcast")

LATEST = "step"
BEST = "best-step"


class DamagedSeriesError(RollcastError):
    """There are checkpoints, and none is whole."""


class Keeper:
    """Keeps the newest few of one series, `LATEST` or `BEST`, and touches no other."""

    def __init__(self, folder: Path, series: str, keep: int) -> None:
        self._folder = folder
        self._series = series
        self._keep = keep
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        """Write in the background, once the previous checkpoint is written."""
        self._wait()
        steps, start = checkpoint.run["stats"]["steps"], checkpoint.run["starts"]["incarnation"]
        folder = self._folder / f"{self._series}-{steps:012d}-start-{start}"
        self._writing = self._writer.submit(self._write, folder, checkpoint)

    def close(self) -> None:
        """Raises if the last checkpoint could not be written."""
        failed = not self._wait()
        self._writer.shutdown()
        if failed:
            raise RollcastError(f"The last checkpoint could not be saved in {self._folder}.")

    def _wait(self) -> bool:
        writing, self._writing = self._writing, None
        error = writing and writing.exception()
        if error and not isinstance(error, OSError):
            raise error
        return not error

    def _write(self, folder: Path, checkpoint: Checkpoint) -> None:
        try:
            write_checkpoint(folder, checkpoint)
            # Only now that there is a newer one.
            folders = _oldest_first(self._folder, self._series)
            kept = [f for f in folders if (f / MANIFEST).exists()][-self._keep :]
            for old in set(folders) - set(kept):
                shutil.rmtree(old)
        except OSError as error:
            log.warning("Could not save %s: %s. Earlier checkpoints are intact.", folder, error)
            raise
        log.debug("Saved %s.", folder)


def load_newest(folder: Path, series: str = LATEST) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever completed."""
    complete = [path for path in _oldest_first(folder, series) if (path / MANIFEST).exists()]
    for path in reversed(complete):
        try:
            return read_checkpoint(path)
        except DamagedError as error:
            log.warning("Skipping the damaged checkpoint %s: %s.", path, error)
    if complete:
        raise DamagedSeriesError(
            f"Every checkpoint of {folder / series}-* is damaged. Restore one from a copy, or "
            "delete them to go on without."
        )
    return None


def _oldest_first(folder: Path, series: str) -> list[Path]:
    """By start, then by step: after a rollback, a newer checkpoint may have fewer steps."""
    name = re.compile(rf"{series}-(\d+)-start-(\d+)")
    matches = [match for path in folder.glob("*") if (match := name.fullmatch(path.name))]
    return [folder / match[0] for match in sorted(matches, key=lambda m: (int(m[2]), int(m[1])))]
