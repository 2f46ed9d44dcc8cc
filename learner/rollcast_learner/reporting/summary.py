"""How a run ended."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollcast_learner.core.stats import PolicyStats, RunStats
from rollcast_learner.storage.directory import SUMMARY_FILE
from rollcast_learner.storage.files import write_json


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The contents of `summary.json`, and the directory that it is in."""

    steps: int
    """Transitions that were trained on."""
    updates: int
    episodes: int
    mean_return: float | None
    """Of the last 100 training episodes; None if none has ended."""
    eval_return: float | None
    """Of the latest evaluation; None if there was none."""
    best_eval_return: float | None
    seconds: float
    steps_per_second: float | None
    """Since this start's first update; None until there has been a second."""
    inference: str | None
    """`central` or `local`; None if no actor ever came."""
    stop_reason: str
    """`steps`, `updates`, `max_seconds`, `stop_at`, `callback`, `interrupted` or `failed`."""
    weights_sha256: str | None
    policies: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """With several: each one's `steps`, `updates`, `episodes`, `mean_return` and `eval_return`."""
    lessons: dict[str, int] = field(default_factory=dict)
    """The lesson that each curriculum has reached."""
    run_dir: Path | str | None
    """A folder, or a bucket's URL. None if the learner stopped before it knew its env."""


def summarize(stats: RunStats, **others: Any) -> Summary:
    """`others` are the fields that the stats do not have."""
    training, evaluation = stats.training, stats.evaluation
    whole_run = PolicyStats(
        training.steps, training.updates, stats.episodes, evaluation.mean_return
    )
    return Summary(
        **_totals(whole_run),
        best_eval_return=evaluation.best_return,
        seconds=training.seconds,
        lessons=training.lessons,
        policies={name: _totals(policy) for name, policy in training.named_policies.items()},
        **others,
    )


def _totals(policy: PolicyStats) -> dict[str, Any]:
    return {
        "steps": policy.steps,
        "updates": policy.updates,
        "episodes": policy.episodes.count,
        "mean_return": policy.episodes.mean_return,
        "eval_return": policy.eval_return,
    }


def write_summary(summary: Summary, folder: Path) -> None:
    values = dataclasses.asdict(summary)
    del values["run_dir"]
    write_json(folder / SUMMARY_FILE, values)
