"""Finds the checkpoint that a user means by a run directory, or by one checkpoint's folder."""

import os
from collections.abc import Collection
from pathlib import Path

from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.storage.locations import Location, locate, wrap_os_errors
from rollcast_learner.core.run_files import CHECKPOINTS, STARTS_FILE, is_checkpoint_folder
from rollcast_learner.storage.format import (
    MANIFEST,
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
)
from rollcast_learner.storage.series import BEST, LATEST, load_newest


def find_checkpoint(
    place: str | os.PathLike[str], best: bool = False, with_data: bool = False
) -> Checkpoint:
    path = locate(place)
    with wrap_os_errors(f"Cannot read {path}"):
        return _find(path, best, with_data)


def belongs_to(place: str, run_dir: str) -> bool:
    """True if `place` is that run or one of the checkpoints that it wrote, by whatever path."""
    path, checkpoints = locate(place), locate(run_dir) / CHECKPOINTS
    if isinstance(path, Path) and isinstance(checkpoints, Path):
        path = path.resolve()
        folders = [path / CHECKPOINTS, *[path.parent] * is_checkpoint_folder(path.name)]
        return checkpoints.exists() and any(f.exists() and f.samefile(checkpoints) for f in folders)
    is_one = is_checkpoint_folder(path.name) and str(path) == str(checkpoints / path.name)
    return is_one or str(path / CHECKPOINTS) == str(checkpoints)


def pick_policy(names: Collection[str], name: str | None, place: str, like: str = "") -> str:
    """Returns the policy that was named, or else the one called `like`, or else the only one."""
    if name is None and (like in names or len(names) == 1):
        return like if like in names else next(iter(names))
    if name is None or name not in names:
        problem = (
            "several policies, so name the one that you mean"
            if name is None
            else f"no policy {name!r}"
        )
        raise UsageError(f"{place} has {problem}. There are {', '.join(names)}.")
    return name


def _find(path: Location, best: bool, with_data: bool) -> Checkpoint:
    if (path / MANIFEST).is_file():
        try:
            return read_checkpoint(path, with_data)
        except DamagedCheckpointError as error:
            raise RollcastError(f"The checkpoint {path} is damaged: {error}.") from None
    if checkpoint := load_newest(path / CHECKPOINTS, BEST if best else LATEST, with_data):
        return checkpoint
    if best and (path / CHECKPOINTS).is_dir():
        raise UsageError(
            f"{path} has no best checkpoint, which takes eval.every_steps in training."
        )
    if (path / STARTS_FILE).is_file():
        raise UsageError(
            f"There is no checkpoint in {path / CHECKPOINTS}. The run has not saved one yet, was "
            "killed before it did, or has lost that folder."
        )
    raise UsageError(
        f"There is no checkpoint in {path}. Give a run directory, such as runs/<env>-<time>."
    )
