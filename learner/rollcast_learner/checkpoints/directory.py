"""The run directory: who may use it, and which files in it are Rollcast's."""

import itertools
import re
import shutil
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollcast_common.errors import UsageError
from rollcast_learner.checkpoints.files import write_atomically
from rollcast_learner.config import yaml_text

RUNS = Path("runs")
CONFIG_FILE = "config.yaml"
LOG_FILE = "log.txt"
METRICS_FILE = "metrics.jsonl"
EPISODES_FILE = "episodes.csv"
EVALUATIONS_FILE = "evaluations.csv"
SUMMARY_FILE = "summary.json"
STARTS_FILE = "starts.json"
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"

_CONFIG_HEADER = "# Written by Rollcast. To run it again: rollcast train config.yaml\n"
_FILES = (
    CONFIG_FILE,
    LOG_FILE,
    METRICS_FILE,
    EPISODES_FILE,
    EVALUATIONS_FILE,
    SUMMARY_FILE,
    STARTS_FILE,
)
_PATTERNS = (
    *_FILES,
    f"{TENSORBOARD}/events.out.tfevents.*",
    f"{CHECKPOINTS}/best-step-[0-9]*",
    f"{CHECKPOINTS}/step-[0-9]*",
)


class RunDirectory:
    """Holds the directory's lock from creation until `close`. Changes nothing until asked."""

    def __init__(self, path: Path, resume: bool = False, force: bool = False) -> None:
        if re.match(r"\w\w+:/", str(path)):
            raise UsageError(f"The run directory should be a local folder, not a URL: {path}")
        self.path = path = path.expanduser()
        self._lock = FileLock(path / ".lock", thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(
                f"Another learner is using {path}. Choose another --run-dir."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot use {path} as the run directory: {error.strerror}.") from None
        try:
            self._check(resume, force)
        except UsageError:
            self.close()
            raise

    @classmethod
    def for_env(cls, env: str) -> "RunDirectory":
        """A new directory under `runs/`, named for the env and the time."""
        name = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", env)[-1]).strip(".-")
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            except OSError as error:
                raise UsageError(
                    f"Cannot create {path}: {error.strerror}. Give --run-dir."
                ) from None
            break
        return cls(path)

    def clear(self) -> None:
        """Remove the run, and nothing else."""
        for path in self._own_files():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def write_config(self, values: dict[str, Any]) -> None:
        write_atomically(
            self.path / CONFIG_FILE, (_CONFIG_HEADER + yaml_text.write(values)).encode()
        )

    def close(self) -> None:
        self._lock.release()

    def _own_files(self) -> list[Path]:
        return [path for pattern in _PATTERNS for path in self.path.glob(pattern)]

    def _check(self, resume: bool, force: bool) -> None:
        files = self._own_files()
        # Every start of a run leaves this file, so without it the others are somebody else's.
        if (
            files
            and not (self.path / STARTS_FILE).exists()
            and not (resume and self._has_checkpoint())
        ):
            raise UsageError(
                f"{files[0]} was not written by Rollcast, and a run would overwrite it. "
                "Move it, or choose another --run-dir."
            )
        if files and not (resume or force):
            raise UsageError(
                f"{self.path} already holds a run. Give --resume to continue it, --force to "
                "replace it, or another --run-dir."
            )

    def _has_checkpoint(self) -> bool:
        return any(self.path.glob(_PATTERNS[-1]))
