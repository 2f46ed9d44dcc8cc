"""The names of the files in a run directory. Any other file there is the user's, and is safe."""

import re
from pathlib import Path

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
EXPERIENCE = "experience"
"""The folder beside the checkpoints that holds the segments which they share."""
SET_ASIDE = "set_aside"
LOCK_FILE = ".lock"
SAVED_FILE = ".saved"
"""An empty file, which shows that the run has had a checkpoint."""

RECORDS = (LOG_FILE, METRICS_FILE, EPISODES_FILE, EPISODE_METRICS_FILE, EVALUATIONS_FILE)
"""The files that are appended to. All others are replaced whole."""
COLUMNS = {
    EPISODES_FILE: ("episode", "steps", "seconds", "return", "length", "actor", "policy"),
    EPISODE_METRICS_FILE: ("episode", "name", "value"),
    EVALUATIONS_FILE: ("steps", "seconds", "mean_return", "standard_error", "episodes", "policy"),
}
ROWS_IN_FULL = 1_000_000
"""Past this many rows, the records of episodes hold only a sample."""
RUN_FILES = (STARTS_FILE, CONFIG_FILE, *RECORDS, SUMMARY_FILE, SAVED_FILE)
RUN_FOLDERS = (TENSORBOARD, VIDEOS, SET_ASIDE, CHECKPOINTS)

_CHECKPOINT_FOLDER = r"((former-)?best-)?step-[0-9]{12,}-start-[0-9]+"
_CHECKPOINT_PART = r"(checkpoint\.json|(policy-[0-9]+|data-[0-9]+-rank-[0-9]+)\.safetensors)"
_CHECKPOINT_FILE = rf"({_CHECKPOINT_PART}|\.{_CHECKPOINT_PART}\.partial)"
_SEGMENT = r"[0-9]{12,}-[0-9a-f]{16}\.safetensors"
_SEGMENT_FILE = rf"({_SEGMENT}|\.{_SEGMENT}\.partial)"
# Each entry is the path of a file, with a pattern for each folder on the way and one for its name.
_PATHS = (
    *((re.escape(name),) for name in RUN_FILES),
    (TENSORBOARD, r"events\.out\.tfevents\.[0-9]+\.start-[0-9]{6,}"),
    (VIDEOS, r"step-[0-9]{12,}\.mp4"),
    (SET_ASIDE, "start-[0-9]+", f"({'|'.join(map(re.escape, RECORDS))})"),
    (CHECKPOINTS, EXPERIENCE, _SEGMENT_FILE),
    (CHECKPOINTS, _CHECKPOINT_FOLDER, _CHECKPOINT_FILE),
)


def is_run_file(name: str) -> bool:
    """True if Rollcast writes a file with exactly this path, relative to the run directory."""
    return any(re.fullmatch("/".join(parts), name) for parts in _PATHS)


def list_run_files(folder: Path) -> list[str]:
    """Returns the relative paths of the files that Rollcast has written in a run directory."""
    found: list[Path] = []
    for parts in _PATHS:
        paths = [folder]
        for part in parts:
            paths = [p for parent in paths for p in parent.glob("*") if re.fullmatch(part, p.name)]
        found += sorted(paths)
    return [path.relative_to(folder).as_posix() for path in found]


def is_checkpoint_file(name: str) -> bool:
    return bool(re.fullmatch(_CHECKPOINT_FILE, name))


def is_segment_file(name: str) -> bool:
    return bool(re.fullmatch(_SEGMENT_FILE, name))


def is_checkpoint_folder(name: str) -> bool:
    return bool(re.fullmatch(_CHECKPOINT_FOLDER, name))
