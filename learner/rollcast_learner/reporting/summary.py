"""Describes how a run ended."""

from dataclasses import dataclass, field
from pathlib import Path

from rollcast_common.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The contents of `summary.json`, and the directory that it is in."""

    steps: int
    """Transitions that were trained on."""
    updates: int
    episodes: int
    mean_return: float | None
    """The mean of the last 100 training episodes, or None if none has ended."""
    eval_return: float | None
    """The mean of the latest evaluation, or None if there was none."""
    best_eval_return: float | None
    seconds: float
    steps_per_second: float | None
    """The speed since this learner's first update, or None if it made fewer than two."""
    inference: str | None
    """`central` or `local`, or None if no actor ever came."""
    stop_reason: str
    """`steps`, `updates`, `max_seconds`, `stop_at`, `callback`, `interrupted` or `failed`."""
    weights_sha256: str | None
    policies: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """Each named policy's `steps`, `updates`, `episodes`, `mean_return` and `eval_return`."""
    lessons: dict[str, int] = field(default_factory=dict)
    """The lesson that each curriculum has reached."""
    rating: float | None = None
    """In self-play, the last rating."""
    run_dir: Path | str | None
    """A folder, or a bucket's URL. None if the learner stopped before it knew its env."""

    def __fspath__(self) -> str:
        """Lets a summary stand wherever a run directory may."""
        if self.run_dir is None:
            raise UsageError("The run stopped before it had a run directory.")
        return str(self.run_dir)
