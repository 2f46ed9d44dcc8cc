"""Lists, finds and loads checkpoints. A series is all those whose folders share a prefix."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rollcast_common.errors import RollcastError, UsageError
from rollcast_common.logs import log
from rollcast_common.storage.locations import BucketPath, Location, locate, wrap_os_errors
from rollcast_learner.core.run_files import (
    CHECKPOINTS,
    STARTS_FILE,
    is_checkpoint_file,
    is_checkpoint_folder,
)
from rollcast_learner.storage.format import (
    MANIFEST,
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
)
from rollcast_learner.storage.sharing import as_read_from, fetch_from_hub

LATEST = "step"
BEST = "best-step"
FORMER_BEST = "former-best-step"
"""The best checkpoint of each task that the run had before its present one. None is pruned."""

_Folder = TypeVar("_Folder", Path, BucketPath, Location)


class DamagedSeriesError(RollcastError):
    """There are checkpoints, and all of them are damaged."""


def find_checkpoint(
    place: str | os.PathLike[str],
    best: bool | None = None,
    with_data: bool = False,
    with_code: bool = False,
) -> Checkpoint:
    """Reads the checkpoint that a user means by a run, a checkpoint's folder or a Hub id.

    Of a run, that is the best or the newest. By default it is the newest, unless that one records
    that the best is clearly better. `with_code` fetches all files of a model on the Hub.
    """
    path = fetch_from_hub(os.fspath(place), with_code) or locate(place)
    checkpoint = _find_in(path, best, with_data)
    return as_read_from(path, checkpoint) if isinstance(path, Path) else checkpoint


def _find_in(path: Location, best: bool | None, with_data: bool) -> Checkpoint:
    with wrap_os_errors(f"Cannot read {path}"):
        if (path / MANIFEST).is_file():
            try:
                return read_checkpoint(path, with_data)
            except DamagedCheckpointError as error:
                raise RollcastError(f"The checkpoint {path} is damaged: {error}.") from None
        if checkpoint := load_newest(path / CHECKPOINTS, BEST if best else LATEST, with_data):
            if best is None and checkpoint.run["stats"].get("prefers_best"):
                with suppress(DamagedSeriesError):  # It has been warned of.
                    return load_newest(path / CHECKPOINTS, BEST, with_data) or checkpoint
            return checkpoint
        if best and (path / CHECKPOINTS).is_dir():
            raise UsageError(
                f"{path} has no best checkpoint. A run keeps one if it has eval.every_steps, if "
                "its return falls, or once self-play has rated it. Leave out --best."
            )
        if isinstance(path, Path) and path.name and path.with_suffix(".zip").is_file():
            raise UsageError(
                f"{path} is no run. A policy of Stable-Baselines3 can only start a whole new one: "
                f"rollcast train --init-from {path.with_suffix('.zip')}"
            )
        if (path / STARTS_FILE).is_file():
            raise UsageError(
                f"There is no checkpoint in {path / CHECKPOINTS}. The run has not saved one yet, "
                "was killed before it did, or has lost that folder."
            )
        raise UsageError(
            f"There is no checkpoint in {path}. Give a run directory, such as runs/<env>-<time>."
        )


def belongs_to(place: str, run_dir: str) -> bool:
    """True if `place` is that run or one of the checkpoints that it wrote, by whatever path."""
    if place.startswith("hf://"):
        return False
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
    listed = f"There are {', '.join(names)}."
    if name is None:
        raise UsageError(f"{place} has several policies, so name the one that you mean. {listed}")
    if name not in names:
        raise UsageError(f"{place} has no policy {name!r}. {listed}")
    return name


def load_newest(
    folder: Location, series: str = LATEST, with_data: bool = False
) -> Checkpoint | None:
    """Returns the newest checkpoint that is intact, or None if none was ever completed.

    A live run may prune a checkpoint while it is being read. Its successor is then taken.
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


def oldest_first(among: _Folder | Iterable[_Folder], series: str) -> list[_Folder]:
    """Returns the folders of a series, out of a parent folder or a list.

    They are sorted by start and then by step, since after a rollback a newer one has fewer steps.
    """
    if isinstance(among, Path | BucketPath):
        among = among.iterdir() if among.is_dir() else ()
    keys = {path: key for path in among if (key := start_and_steps(path.name, series))}
    return sorted(keys, key=keys.__getitem__)


def start_and_steps(name: str, series: str) -> tuple[int, int] | None:
    """Parses a folder's name. Returns None if the folder is not of this series."""
    found = re.fullmatch(rf"{series}-([0-9]{{12,}})-start-([0-9]+)", name)
    return (int(found[2]), int(found[1])) if found else None


def retire_best(folder: Path) -> None:
    """Renames best checkpoints whose scores no longer count, so that none is pruned or loaded."""
    for best in oldest_first(folder, BEST):
        former = best.with_name(FORMER_BEST + best.name.removeprefix(BEST))
        if former.exists():  # A bucket had both, since its learner ended between the two uploads.
            for file in (path for path in best.iterdir() if is_checkpoint_file(path.name)):
                file.replace(former / file.name)
        else:
            best.rename(former)
        log.info("The best checkpoint by the earlier scores is kept as %s.", former.name)


def _list(folder: Location, series: str) -> list[tuple[str, bool]]:
    """Returns each checkpoint's name, oldest first, and whether it has its manifest."""
    return [(path.name, (path / MANIFEST).is_file()) for path in oldest_first(folder, series)]
