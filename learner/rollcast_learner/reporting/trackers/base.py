"""What a tracker is told of a run, and what it has to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class TrackedRun:
    tracker: str
    project: str
    group: str | None
    id: str
    """It is the same in every start of the run."""
    name: str
    config: dict[str, Any]
    """It holds no secrets."""
    folder: str
    tracked_steps: int
    """How far earlier starts had come with this tracker, for one that cannot be asked."""
    report_seconds: float


class Tracker(Protocol):
    """Building one opens or continues the tracked run. After any error, a call is made again."""

    steps: int
    """The step of the last metrics that it had when it was opened, or -1."""
    url: str

    def log_metrics(self, rows: list[dict[str, float]]) -> None: ...

    def log_video(self, file: Path, steps: int) -> None: ...

    def finish(self, stop_reason: str, policy: Path | None) -> None: ...
