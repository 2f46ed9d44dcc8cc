"""Protects a run's records when a resume has to go back further than where the run stopped."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_learner.core.run_files import (
    CHECKPOINTS,
    LOG_FILE,
    METRICS_FILE,
    RECORDS,
    SAVED_FILE,
    SET_ASIDE,
    SUMMARY_FILE,
    is_checkpoint_file,
)
from rollcast_learner.storage.directory import RunDirectory
from rollcast_learner.storage.finding import LATEST, oldest_first, start_and_steps
from rollcast_learner.storage.format import MANIFEST, Checkpoint

_TAIL_BYTES = 1 << 20
# The metrics tell when a checkpoint was safe, which is a while after its state was copied.
_LONGEST_WRITE_SECONDS = 60.0
_SAME_MOMENT_SECONDS = 1.0


def refuse_if_checkpoints_are_lost(run_dir: RunDirectory) -> None:
    """Raises if a run without checkpoints once had some, since a fresh start would erase it."""
    if (run_dir.path / SAVED_FILE).exists() or _saved_after(run_dir.path, _SAME_MOMENT_SECONDS, 0):
        raise UsageError(
            f"{run_dir.location} has saved checkpoints, and {run_dir.location / CHECKPOINTS} now "
            "holds none. Mount or restore them to resume, or give --force instead of --resume to "
            "replace the run."
        )


def report_unfinished(run_dir: RunDirectory, resumed: Checkpoint) -> None:
    for folder in _newer_folders(run_dir.path, resumed):
        names = [path.name for path in folder.glob("*")]
        # A folder with only the user's own files is what pruning or --force left of a checkpoint.
        begun = not names or any(map(is_checkpoint_file, names))
        if begun and not (folder / MANIFEST).is_file():
            where = run_dir.location / CHECKPOINTS / folder.name
            log.warning("Skipping the checkpoint %s, which was never finished.", where)


def set_records_aside(run_dir: RunDirectory, resumed: Checkpoint | None, start: int) -> None:
    """Copies the records before a resume cuts them back further than a kill would.

    That happens if there is no checkpoint, or if a newer one is damaged or gone.
    """
    path = run_dir.path
    if resumed and _is_last(path, resumed):
        return
    sizes = resumed.run["record_sizes"] if resumed else {}
    cut = [
        name
        for name in RECORDS
        if name != LOG_FILE and _has_rows_past(path / name, sizes.get(name, 0))
    ]
    if not cut:
        return
    folder = f"{SET_ASIDE}/start-{start - 1}"
    (path / folder).mkdir(parents=True, exist_ok=True)
    for name in cut:
        shutil.copy2(path / name, path / folder / name)
    log.warning(
        "The records go further than the run now stands, so a copy of them is kept in %s.",
        run_dir.location / folder,
    )


def _is_last(path: Path, resumed: Checkpoint) -> bool:
    """True if the run has made no checkpoint after this one."""
    if any((folder / MANIFEST).is_file() for folder in _newer_folders(path, resumed)):
        return False
    then = resumed.run["stats"]
    return not _saved_after(path, then["seconds"] + _LONGEST_WRITE_SECONDS, then["steps"])


def _newer_folders(path: Path, resumed: Checkpoint) -> list[Path]:
    own = resumed.run["starts"]["incarnation"], resumed.run["stats"]["steps"]
    folders = oldest_first(path / CHECKPOINTS, LATEST)
    return [folder for folder in folders if (start_and_steps(folder.name, LATEST) or own) > own]


def _saved_after(path: Path, seconds: float, steps: int) -> bool:
    """True if the summary or the metrics tell of a checkpoint past this point of the run."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((path / SUMMARY_FILE).read_bytes())
        if summary["stop_reason"] != "failed" and summary["steps"] > steps:
            return True
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        with (path / METRICS_FILE).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last = json.loads(file.read().split(b"\n")[-2])
        saved_at = last["seconds"] - last["checkpoint_age_seconds"]
        return bool(saved_at > seconds)
    return False


def _has_rows_past(path: Path, size: int) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = len(file.readline()) if path.suffix == ".csv" else 0
    return path.stat().st_size > max(size, header)
