"""Locks a run directory on a disk, and refuses to overwrite what is already there."""

import itertools
import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollcast_common.errors import RunInUseError, UsageError
from rollcast_common.logs import log
from rollcast_common.storage.learner_file import LEARNER_FILE, LearnerInfo
from rollcast_common.storage.locations import Location, wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.config.arguments import holds_arguments
from rollcast_learner.core.stats import SaveStats
from rollcast_learner.storage.files import PRIVATE, make_private, write_atomically

_MAY_HOLD_ARGUMENTS = (run_files.LOG_FILE, run_files.CHECKPOINTS, run_files.SET_ASIDE)


def check_occupancy(location: Location, files: Collection[str], resume: bool, force: bool) -> None:
    """Refuses a start that would overwrite anything unasked. `files` are the run files there."""
    if not files:
        file = location / LEARNER_FILE
        if file.is_file() and not LearnerInfo.recognizes(file.read_bytes()):
            raise _not_ours(file)
        return
    # Every start of a run leaves starts.json, so without it the other files are somebody else's.
    has_checkpoint = any(name.startswith(f"{run_files.CHECKPOINTS}/") for name in files)
    if not (resume and has_checkpoint) and not (
        run_files.STARTS_FILE in files and _is_run(location, files)
    ):
        raise _not_ours(location / next(iter(files)))
    if not (resume or force):
        raise UsageError(
            f"{location} already holds a run. Give --resume to continue it, --force to "
            "replace it, or another --run-dir."
        )


def _is_run(location: Location, files: Collection[str]) -> bool:
    """True if either of two files is recognised, so that a damaged run can still be replaced."""
    marks = {
        run_files.STARTS_FILE: b'"seeds_reserved"',
        run_files.CONFIG_FILE: yaml_text.STORED_HEADER.strip().encode(),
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
    """Returns the folders that creating `path` would make, innermost first."""
    return [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]


def new_run_folder(env: str) -> Path:
    """Creates a directory under `runs/`, named for the env and the time."""
    name = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", env)[-1][:80]).strip(".-")
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = run_files.RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            pass
        except OSError as error:
            raise UsageError(f"Cannot create {path}: {error.strerror}. Give --run-dir.") from None
    return path


class RunDirectory:
    """Holds the directory's lock from its creation until `close`, and changes nothing unasked."""

    def __init__(self, path: Path, stats: SaveStats) -> None:
        self.path = path
        """The local folder to write to."""
        self.location: Location = path
        """The folder or bucket in which the user finds the run."""
        self.stats = stats
        self._begun = False
        self._created = _missing_folders(path)
        self._learner_file_before: bytes | None = None
        self._announced = False
        lock = path / run_files.LOCK_FILE
        self._had_lock = os.path.lexists(lock)
        self._lock = FileLock(lock, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if lock.is_file() and lock.stat().st_size:  # Locking a file empties it.
                raise _not_ours(lock)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise RunInUseError(
                f"Another learner is using {path}. Choose another --run-dir."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot use {path} as the run directory: {error.strerror}.") from None

    @classmethod
    def for_env(cls, env: str, stats: SaveStats) -> "RunDirectory":
        parents = _missing_folders(run_files.RUNS)
        directory = cls(new_run_folder(env), stats)
        directory._created = [directory.path, *parents]
        return directory

    @property
    def holds_run(self) -> bool:
        return bool(run_files.list_run_files(self.path))

    def check(self, resume: bool, force: bool) -> None:
        """Raises `UsageError` if this start would overwrite something, or cannot write here."""
        for name in (run_files.CHECKPOINTS, run_files.TENSORBOARD):
            if os.path.lexists(folder := self.path / name) and not folder.is_dir():
                if not folder.is_symlink():
                    raise _not_ours(folder)
                raise UsageError(
                    f"{folder} is a link to {folder.readlink()}, and there is no such folder. "
                    "Mount or restore it, or remove the link."
                )
        files = run_files.list_run_files(self.path)
        with wrap_os_errors(f"Cannot read {self.path}"):
            check_occupancy(self.path, files, resume, force)
            with suppress(FileNotFoundError):
                self._learner_file_before = (self.path / LEARNER_FILE).read_bytes()
        for name in files if force else ():
            path = self.path / name
            link = path.parent if name.count("/") == 2 and path.parent.is_symlink() else path
            if link.is_symlink() or path.is_dir():
                raise UsageError(
                    f"{link} was not made by Rollcast, and would pass for a part of the new run. "
                    "Move it, or choose another --run-dir."
                )

    def clear(self) -> None:
        """Removes the run, and nothing else. The file that marks it as Rollcast's goes last."""
        with wrap_os_errors(f"Cannot clear {self.path}"):
            for name in sorted(
                run_files.list_run_files(self.path), key=run_files.STARTS_FILE.__eq__
            ):
                (self.path / name).unlink()
                if name.count("/") == 2:
                    with suppress(OSError):  # The folder has more files, perhaps the user's.
                        (self.path / name).parent.rmdir()

    def write_config(self, values: dict[str, Any]) -> None:
        """Arguments for the user's code may be secrets, so files that hold any are made private."""
        private = holds_arguments(values)
        write_atomically(
            self.path / run_files.CONFIG_FILE, yaml_text.write_stored(values).encode(), private
        )
        if private:
            (self.path / run_files.LOG_FILE).touch(PRIVATE)
            for name in run_files.list_run_files(self.path):
                if name.endswith((run_files.LOG_FILE, ".json")) and name.startswith(
                    _MAY_HOLD_ARGUMENTS
                ):
                    make_private(self.path / name)

    def write_video(self, content: bytes, steps: int) -> None:
        name = f"{run_files.VIDEOS}/step-{steps:012d}.mp4"
        try:
            (self.path / run_files.VIDEOS).mkdir(exist_ok=True)
            write_atomically(self.path / name, content)
        except OSError as error:
            log.warning("Could not save the video %s: %s.", name, error.strerror)
        else:
            log.info("Recorded %s.", self.location / name)

    def begin(self) -> None:
        """Makes what was written so far safe. Call it before any actor is let in."""
        self._begun = True
        self.announce(None)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Tells actors where the learner is, or why the run is over."""
        self._announced = True
        try:
            write_atomically(self.path / LEARNER_FILE, LearnerInfo(address, finished).to_bytes())
        except OSError as error:
            log.warning("Could not write %s: %s.", self.path / LEARNER_FILE, error.strerror)

    def on_file_written(self) -> None:
        """Notes that a file has changed which must not be lost. Any thread may call it."""

    def on_checkpoint_written(self) -> None:
        self.stats.saved_at = time.monotonic()
        self._mark_saved()

    def raise_if_lost(self) -> None:
        """Raises if another learner has taken the run over. In a folder, the lock prevents that."""

    def flush(self) -> None:
        """Returns once all that was written is safe. In a folder, it already is."""

    def close(self) -> None:
        """Releases the lock. If no run began, it leaves the directory as it was found."""
        if self._begun:
            self._lock.release()
            return
        with suppress(OSError):
            if self._announced and self._learner_file_before is not None:
                write_atomically(self.path / LEARNER_FILE, self._learner_file_before)
            elif self._announced:
                (self.path / LEARNER_FILE).unlink()
            if not self._had_lock:
                (self.path / run_files.LOCK_FILE).unlink()
        self._lock.release()
        with suppress(OSError):
            for folder in self._created:
                folder.rmdir()

    def _mark_saved(self) -> None:
        if not (mark := self.path / run_files.SAVED_FILE).exists():
            with suppress(OSError):  # The next checkpoint tries again.
                mark.touch()
