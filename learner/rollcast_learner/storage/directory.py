"""The run directory: who may use it, and which files in it are Rollcast's."""

import itertools
import logging
import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollcast_common.errors import UsageError
from rollcast_common.storage.learner_file import LEARNER_FILE, LearnerInfo
from rollcast_common.storage.locations import Location, wrap_os_errors
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.arguments import holds_arguments
from rollcast_learner.core.stats import SaveStats
from rollcast_learner.storage.files import PRIVATE, make_private, write_atomically

log = logging.getLogger("rollcast")

RUNS = Path("runs")
CONFIG_FILE = "config.yaml"
LOG_FILE = "log.txt"
METRICS_FILE = "metrics.jsonl"
EPISODES_FILE = "episodes.csv"
EPISODE_METRICS_FILE = "episode_metrics.csv"
EVALUATIONS_FILE = "evaluations.csv"
SUMMARY_FILE = "summary.json"
STARTS_FILE = "starts.json"
TENSORBOARD = "tensorboard"
VIDEOS = "videos"
CHECKPOINTS = "checkpoints"
SET_ASIDE = "set_aside"
LOCK_FILE = ".lock"
SAVED_FILE = ".saved"
"""An empty file, which shows that the run has had a checkpoint."""

RECORDS = (LOG_FILE, METRICS_FILE, EPISODES_FILE, EPISODE_METRICS_FILE, EVALUATIONS_FILE)
"""The files that are added to, where the others are replaced."""
ROWS_IN_FULL = 1_000_000
"""Past this many, the records of episodes hold a sample."""
RUN_FILES = (STARTS_FILE, CONFIG_FILE, *RECORDS, SUMMARY_FILE, SAVED_FILE)
RUN_FOLDERS = (TENSORBOARD, VIDEOS, SET_ASIDE, CHECKPOINTS)

_MAY_HOLD_ARGUMENTS = (LOG_FILE, CHECKPOINTS, SET_ASIDE)
_CHECKPOINT_FOLDER = r"((former-)?best-)?step-[0-9]{12,}-start-[0-9]+"
_CHECKPOINT_PART = r"(checkpoint\.json|(policy-[0-9]+|data-[0-9]+-rank-[0-9]+)\.safetensors)"
_CHECKPOINT_FILE = rf"({_CHECKPOINT_PART}|\.{_CHECKPOINT_PART}\.partial)"
_RECORD = f"({'|'.join(map(re.escape, RECORDS))})"
# Each is the whole path of a file, with one pattern for each folder on the way and for its name.
_OWN_PATHS = (
    *((re.escape(name),) for name in RUN_FILES),
    (TENSORBOARD, r"events\.out\.tfevents\.[0-9]+\.start-[0-9]{6,}"),
    (VIDEOS, r"step-[0-9]{12,}\.mp4"),
    (SET_ASIDE, "start-[0-9]+", _RECORD),
    (CHECKPOINTS, _CHECKPOINT_FOLDER, _CHECKPOINT_FILE),
)


def is_run_file(name: str) -> bool:
    """Whether Rollcast writes a file of exactly this name, relative to the run directory."""
    return any(re.fullmatch("/".join(parts), name) for parts in _OWN_PATHS)


def list_run_files(folder: Path) -> list[str]:
    """The files in a run directory that Rollcast has written, relative to it."""
    found: list[Path] = []
    for parts in _OWN_PATHS:
        paths = [folder]
        for part in parts:
            paths = [p for parent in paths for p in parent.glob("*") if re.fullmatch(part, p.name)]
        found += sorted(paths)
    return [path.relative_to(folder).as_posix() for path in found]


def is_checkpoint_file(name: str) -> bool:
    return bool(re.fullmatch(_CHECKPOINT_FILE, name))


def is_checkpoint_folder(name: str) -> bool:
    return bool(re.fullmatch(_CHECKPOINT_FOLDER, name))


def check_occupancy(location: Location, files: Collection[str], resume: bool, force: bool) -> None:
    """Refuse a start that would overwrite anything unasked. `files` are those that `is_own`."""
    if not files:
        presence = location / LEARNER_FILE
        if presence.is_file() and not LearnerInfo.recognizes(presence.read_bytes()):
            raise _not_ours(presence)
        return
    # Every start of a run leaves starts.json, so without it the other files are somebody else's.
    has_checkpoint = any(name.startswith(f"{CHECKPOINTS}/") for name in files)
    if not (resume and has_checkpoint) and not (STARTS_FILE in files and _is_run(location, files)):
        raise _not_ours(location / next(iter(files)))
    if not (resume or force):
        raise UsageError(
            f"{location} already holds a run. Give --resume to continue it, --force to "
            "replace it, or another --run-dir."
        )


def _is_run(location: Location, files: Collection[str]) -> bool:
    """One of two marks is enough, so that a run with a damaged file can still be replaced."""
    marks = {
        STARTS_FILE: b'"seeds_reserved"',
        CONFIG_FILE: yaml_text.STORED_HEADER.strip().encode(),
    }
    return any(
        name in files and mark in (location / name).read_bytes() for name, mark in marks.items()
    )


def _not_ours(path: Location) -> UsageError:
    return UsageError(
        f"{path} was not written by Rollcast, and a run would overwrite it. Move it, or choose "
        "another --run-dir."
    )


def _missing_folders(path: Path) -> list[Path]:
    """The folders that creating `path` would make, innermost first."""
    return [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]


def new_run_folder(env: str) -> Path:
    """A new directory under `runs/`, named for the env and the time."""
    name = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", env)[-1][:80]).strip(".-")
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"Cannot create {path}: {error.strerror}. Give --run-dir.") from None
        break
    return path


class RunDirectory:
    """Holds the directory's lock from creation until `close`. Changes nothing until asked."""

    def __init__(self, path: Path, stats: SaveStats) -> None:
        self.path = path
        """Where to write."""
        self.location: Location = path
        """Where the user finds the run."""
        self._stats = stats
        self._begun = False
        self._made = _missing_folders(path)
        self._presence_before: bytes | None = None
        self._announced = False
        lock = path / LOCK_FILE
        self._had_lock = os.path.lexists(lock)
        self._lock = FileLock(lock, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if lock.is_file() and lock.stat().st_size:  # Locking a file empties it.
                raise _not_ours(lock)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"Another learner is using {path}. Choose another --run-dir."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot use {path} as the run directory: {error.strerror}.") from None

    @classmethod
    def for_env(cls, env: str, stats: SaveStats) -> "RunDirectory":
        parents = _missing_folders(RUNS)
        directory = cls(new_run_folder(env), stats)
        directory._made = [directory.path, *parents]
        return directory

    @property
    def holds_run(self) -> bool:
        return bool(list_run_files(self.path))

    def check(self, resume: bool, force: bool) -> None:
        for name in (CHECKPOINTS, TENSORBOARD):
            if os.path.lexists(folder := self.path / name) and not folder.is_dir():
                if not folder.is_symlink():
                    raise _not_ours(folder)
                raise UsageError(
                    f"{folder} is a link to {folder.readlink()}, and there is no such folder. "
                    "Mount or restore it, or remove the link."
                )
        files = list_run_files(self.path)
        with wrap_os_errors(f"Cannot read {self.path}"):
            check_occupancy(self.path, files, resume, force)
            with suppress(FileNotFoundError):
                self._presence_before = (self.path / LEARNER_FILE).read_bytes()
        for name in files if force else ():
            path = self.path / name
            link = path.parent if name.count("/") == 2 and path.parent.is_symlink() else path
            if link.is_symlink() or path.is_dir():
                raise UsageError(
                    f"{link} was not made by Rollcast, and would pass for a part of the new run. "
                    "Move it, or choose another --run-dir."
                )

    def clear(self) -> None:
        """Remove the run, and nothing else. The file that marks it as Rollcast's goes last."""
        with wrap_os_errors(f"Cannot clear {self.path}"):
            for name in sorted(list_run_files(self.path), key=STARTS_FILE.__eq__):
                (self.path / name).unlink()
                if name.count("/") == 2:
                    with suppress(OSError):  # The folder has more files, perhaps the user's.
                        (self.path / name).parent.rmdir()

    def write_config(self, values: dict[str, Any]) -> None:
        """If it has arguments, which may be secrets, all files that could hold them are private."""
        private = holds_arguments(values)
        write_atomically(self.path / CONFIG_FILE, yaml_text.write_stored(values).encode(), private)
        if private:
            (self.path / LOG_FILE).touch(PRIVATE)
            for name in list_run_files(self.path):
                if name.endswith((LOG_FILE, ".json")) and name.startswith(_MAY_HOLD_ARGUMENTS):
                    make_private(self.path / name)

    def begin(self) -> None:
        """What was written so far must be safe before any actor is let in."""
        self._begun = True
        self.announce(None)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Tell actors where the learner is, or why the run is over."""
        self._announced = True
        try:
            write_atomically(self.path / LEARNER_FILE, LearnerInfo(address, finished).to_bytes())
        except OSError as error:
            log.warning("Could not write %s: %s.", self.path / LEARNER_FILE, error.strerror)

    def changed(self, checkpoint: bool) -> None:
        """Any thread may say that it has written something that must not be lost."""
        if checkpoint:
            self._stats.saved_at = time.monotonic()
            self._mark_saved()

    def raise_if_lost(self) -> None:
        """Raises if another learner has taken the run over, which a folder's lock prevents."""

    def settle(self) -> None:
        """Return once all that was written is safe. In a folder, it already is."""

    def close(self) -> None:
        """If no run began, leave the directory as it was found."""
        if self._begun:
            self._lock.release()
            return
        with suppress(OSError):
            if self._announced and self._presence_before is not None:
                write_atomically(self.path / LEARNER_FILE, self._presence_before)
            elif self._announced:
                (self.path / LEARNER_FILE).unlink()
            if not self._had_lock:
                (self.path / LOCK_FILE).unlink()
        self._lock.release()
        with suppress(OSError):
            for folder in self._made:
                folder.rmdir()

    def _mark_saved(self) -> None:
        if not (mark := self.path / SAVED_FILE).exists():
            with suppress(OSError):  # The next checkpoint tries again.
                mark.touch()
