"""Tracks a run in MLflow, at the store or server that `MLFLOW_TRACKING_URI` names."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from rollcast_learner.core.config.dotted import dotted_items
from rollcast_learner.reporting.trackers.base import TrackedRun

_ID, _GROUP, _PARENT = "rollcast.run_id", "rollcast.group", "mlflow.parentRunId"
_STATUS = {"failed": "FAILED", "interrupted": "KILLED", "killed": "KILLED"}
_LONGEST_NAME, _LONGEST_VALUE = 240, 500


class MlflowTracker:
    def __init__(self, run: TrackedRun) -> None:
        client = self._client = MlflowClient()
        found = client.get_experiment_by_name(run.project)
        self._experiment = found.experiment_id if found else client.create_experiment(run.project)
        tags = {}
        if run.group:
            tags[_PARENT] = self._find_or_create(_GROUP, run.group, run.group, {}).info.run_id
            client.set_terminated(tags[_PARENT])
        own = self._find_or_create(_ID, run.id, run.name, tags)
        self._id, self.url = own.info.run_id, f"{client.tracking_uri}, as run {own.info.run_id}"
        self.steps = int(own.data.metrics.get("steps", -1))
        client.update_run(self._id, status="RUNNING")
        # A parameter cannot change, so a value that a resume has changed becomes a tag.
        values, known = dict(_as_parameters(run.config)), own.data.params
        new = [Param(key, value) for key, value in values.items() if key not in known]
        changed = [RunTag(key, value) for key, value in values.items() if known.get(key) != value]
        client.log_batch(self._id, params=new, tags=[tag for tag in changed if tag.key in known])
        client.log_dict(self._id, run.config, "config.json")

    def log_metrics(self, rows: list[dict[str, float]]) -> None:
        now = int(1000 * time.time())
        metrics = [
            Metric(_name(key), value, now, int(row["steps"]))
            for row in rows
            for key, value in row.items()
        ]
        self._client.log_batch(self._id, metrics)

    def log_video(self, file: Path, steps: int) -> None:
        self._client.log_artifact(self._id, str(file), "videos")

    def finish(self, stop_reason: str, policy: Path | None) -> None:
        if policy:
            self._client.log_artifacts(self._id, str(policy), "policy")
        self._client.set_tag(self._id, "stop_reason", stop_reason)
        self._client.set_terminated(self._id, _STATUS.get(stop_reason, "FINISHED"))

    def _find_or_create(self, tag: str, text: str, name: str, tags: dict[str, str]) -> Any:
        """Of runs that two trials create at the same moment, the first stays."""
        client, value = self._client, _name(text)

        def first() -> Any:
            wanted, order = f"tags.`{tag}` = '{value}'", ["attributes.start_time ASC"]
            return next(iter(client.search_runs([self._experiment], wanted, order_by=order)), None)

        if found := first():
            return found
        made = client.create_run(self._experiment, tags=tags | {tag: value}, run_name=name)
        if (found := first() or made).info.run_id != made.info.run_id:
            client.delete_run(made.info.run_id)
        return found


def _name(text: str) -> str:
    """MLflow takes few signs in a name, and none that would be an odd path."""
    parts = re.sub(r"[^\w. /-]", "_", text)[:_LONGEST_NAME].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)


def _as_parameters(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in dotted_items(config):
        text = value if isinstance(value, str) else json.dumps(value)
        yield _name(key), text[:_LONGEST_VALUE]
