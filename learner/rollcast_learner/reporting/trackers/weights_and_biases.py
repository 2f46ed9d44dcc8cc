"""Tracks a run in Weights & Biases, which the `WANDB_*` variables configure."""

from pathlib import Path
from typing import Any

import wandb

from rollcast_learner.reporting.trackers.base import TrackedRun


class WandbTracker:
    def __init__(self, run: TrackedRun) -> None:
        # This process's own output, command, code and load say nothing of the run.
        settings = wandb.Settings(
            console="off",
            x_disable_stats=True,
            x_disable_meta=True,
            x_save_requirements=False,
            init_timeout=30,
        )
        self._run: Any = wandb.init(
            project=run.project,
            group=run.group,
            id=run.id,
            name=run.name,
            resume="allow",
            save_code=False,
            settings=settings,
        )
        self._run.config.update(run.config, allow_val_change=True)
        self._run.define_metric("steps")
        self._run.define_metric("*", step_metric="steps")
        if self._run.offline:
            self.steps, self.url = run.tracked_steps, str(Path(self._run.dir).parent)
        else:
            self.steps, self.url = self._run.summary.get("steps", -1), str(self._run.url)
        self._step = max(self.steps, self._run.step - 1)

    def log_metrics(self, rows: list[dict[str, float]]) -> None:
        for row in rows:
            self._run.log(row, step=self._next_step(int(row["steps"])), commit=True)

    def log_video(self, file: Path, steps: int) -> None:
        row = {"video": wandb.Video(str(file), format="mp4"), "steps": steps}
        self._run.log(row, step=self._next_step(0), commit=True)

    def finish(self, stop_reason: str, policy: Path | None) -> None:
        if policy:
            artifact = wandb.Artifact(f"policy-{self._run.id}", type="model")
            artifact.add_dir(str(policy))
            self._run.log_artifact(artifact)
        self._run.summary["stop_reason"] = stop_reason
        self._run.finish(exit_code=int(stop_reason in ("failed", "killed")))

    def _next_step(self, least: int) -> int:
        """W&B's own step must rise, also from one offline start to the next."""
        self._step = max(least, self._step + 1)
        return self._step
