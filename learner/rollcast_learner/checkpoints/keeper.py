"""A run's series of checkpoints: when to save, which to load, which to delete."""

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
from rollcast_learner.config.run import CheckpointConfig
from rollcast_learner.reporting.stats import Stats

log = logging.getLogger("rollcast")

_NAME = re.compile(r"step-(\d+)-start-(\d+)")


class Keeper:
    def __init__(self, folder: Path, config: CheckpointConfig, stats: Stats) -> None:
        self._folder = folder
        self._config = config
        self._stats = stats
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._saved_at = self._position()

    def due(self) -> bool:
        """Whether the run has passed a multiple of any interval since the last save."""
        config = self._config
        intervals = (config.every_steps, config.every_updates, config.every_seconds)
        return any(
            interval and now // interval > then // interval
            for interval, now, then in zip(intervals, self._position(), self._saved_at, strict=True)
        )

    def save(self, checkpoint: Checkpoint, incarnation: int) -> None:
        """Write in the background, once the previous checkpoint is written."""
        self._wait()
        self._saved_at = self._position()
        folder = self._folder / f"step-{self._stats.steps:012d}-start-{incarnation}"
        self._writing = self._writer.submit(self._write, folder, checkpoint)

    def close(self) -> None:
        """Raises if the last checkpoint could not be written."""
        failed = not self._wait()
        self._writer.shutdown()
        if failed:
            raise RollcastError(f"The last checkpoint could not be saved in {self._folder}.")

    def _position(self) -> tuple[int, int, float]:
        return self._stats.steps, self._stats.updates, self._stats.seconds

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
            folders = _oldest_first(self._folder)
            kept = [f for f in folders if (f / MANIFEST).exists()][-self._config.keep :]
            for old in set(folders) - set(kept):
                shutil.rmtree(old)
        except OSError as error:
            log.warning("Could not save %s: %s. Earlier checkpoints are intact.", folder, error)
            raise
        log.debug("Saved %s.", folder)


def load_newest(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever completed."""
    complete = [path for path in _oldest_first(folder) if (path / MANIFEST).exists()]
    for path in reversed(complete):
        try:
            return read_checkpoint(path)
        except DamagedError as error:
            log.warning("Skipping the damaged checkpoint %s: %s.", path, error)
    if complete:
        raise RollcastError(
            f"Every checkpoint in {folder} is damaged. Restore one from a copy, or start anew "
            "with --force."
        )
    return None


def _oldest_first(folder: Path) -> list[Path]:
    """By start, then by step: after a rollback, a newer checkpoint may have fewer steps."""
    matches = [match for path in folder.glob("step-*") if (match := _NAME.fullmatch(path.name))]
    return [folder / match[0] for match in sorted(matches, key=lambda m: (int(m[2]), int(m[1])))]
