"""The run directory: who may use it, and which files in it are Rollcast's."""

import itertools
import logging
import re
import shutil
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollcast_common.errors import UsageError
from rollcast_common.presence import LEARNER_FILE, Presence
from rollcast_common.store import Location
from rollcast_learner.checkpoints.files import write_atomically
from rollcast_learner.config import yaml_text
from rollcast_learner.reporting.stats import Stats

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
LOCK_FILE = ".lock"

RECORDS = (LOG_FILE, METRICS_FILE, EPISODES_FILE, EPISODE_METRICS_FILE, EVALUATIONS_FILE)
"""The files that are added to, where the others are replaced."""

_CONFIG_HEADER = "# Written by Rollcast. To run it again: rollcast train config.yaml\n"
_CHECKPOINT_FOLDERS = (f"{CHECKPOINTS}/best-step-[0-9]*", f"{CHECKPOINTS}/step-[0-9]*")
_PATTERNS = (
    STARTS_FILE,
    CONFIG_FILE,
    *RECORDS,
    SUMMARY_FILE,
    f"{TENSORBOARD}/events.out.tfevents.*",
    f"{VIDEOS}/step-[0-9]*.mp4",
    *(f"{folder}/*" for folder in _CHECKPOINT_FOLDERS),
)


def is_own(name: str) -> bool:
    """Whether Rollcast writes a file of this name, relative to the run directory."""
    return any(fnmatchcase(name, pattern) for pattern in _PATTERNS)


def own_files(folder: Path) -> list[str]:
    paths = (path for pattern in _PATTERNS for path in folder.glob(pattern))
    return [path.relative_to(folder).as_posix() for path in paths]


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

    def __init__(self, path: Path, stats: Stats) -> None:
        self.path = path
        """Where to write."""
        self.location: Location = path
        """Where the user finds the run."""
        self._stats = stats
        self._lock = FileLock(path / LOCK_FILE, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"Another learner is using {path}. Choose another --run-dir."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot use {path} as the run directory: {error.strerror}.") from None

    @classmethod
    def for_env(cls, env: str, stats: Stats) -> "RunDirectory":
        return cls(new_run_folder(env), stats)

    def check(self, resume: bool, force: bool) -> None:
        files = self._own_files()
        has_checkpoint = any(name.startswith(f"{CHECKPOINTS}/step-") for name in files)
        # Every start of a run leaves this file, so without it the others are somebody else's.
        if files and STARTS_FILE not in files and not (resume and has_checkpoint):
            raise UsageError(
                f"{self.location / files[0]} was not written by Rollcast, and a run would "
                "overwrite it. Move it, or choose another --run-dir."
            )
        if files and not (resume or force):
            raise UsageError(
                f"{self.location} already holds a run. Give --resume to continue it, --force to "
                "replace it, or another --run-dir."
            )

    def clear(self) -> None:
        """Remove the run, and nothing else. The file that marks it as Rollcast's goes last."""
        for pattern in _CHECKPOINT_FOLDERS:
            for folder in self.path.glob(pattern):
                shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
        for name in sorted(self._own_files(), key=STARTS_FILE.__eq__):
            (self.path / name).unlink()

    def write_config(self, values: dict[str, Any]) -> None:
        write_atomically(
            self.path / CONFIG_FILE, (_CONFIG_HEADER + yaml_text.write(values)).encode()
        )

    def begin(self) -> None:
        """What was written so far must be safe before any actor is let in."""
        self.announce(None)

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Tell actors where the learner is, or why the run is over."""
        try:
            write_atomically(self.path / LEARNER_FILE, Presence(address, finished).to_bytes())
        except OSError as error:
            log.warning("Could not write %s: %s.", self.path / LEARNER_FILE, error.strerror)

    def changed(self, checkpoint: bool) -> None:
        """Any thread may say that it has written something that must not be lost."""
        if checkpoint:
            self._stats.saved_at = time.monotonic()

    def raise_if_lost(self) -> None:
        """Raises if another learner has taken the run over, which a folder's lock prevents."""

    def settle(self) -> None:
        """Return once all that was written is safe. In a folder, it already is."""

    def close(self) -> None:
        self._lock.release()

    def _own_files(self) -> list[str]:
        return own_files(self.path)
