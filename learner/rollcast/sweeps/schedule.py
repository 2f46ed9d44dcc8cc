"""Repeats the settings of a population's winner in one run. `best.yaml` names this module."""

from typing import TYPE_CHECKING, Any, cast

from rollcast_common.errors import UsageError
from rollcast_common.user_code.callbacks import Callback, RunState

if TYPE_CHECKING:
    from rollcast_learner.training.policy_store import RunPolicyStore


class FollowSchedule(Callback):
    """Changes settings as the run goes on.

    Each of `changes` is like `{progress: 0.3, algo.lr: 1e-3}`, and holds from that share of the
    run on.
    """

    def __init__(self, changes: list[dict[str, Any]]) -> None:
        for change in changes:
            keys = change.keys() - {"progress"} if isinstance(change, dict) else set()
            fits = keys and all(key.split(".")[-2:-1] == ["algo"] for key in keys)
            if not (fits and isinstance(change.get("progress"), int | float)):
                raise UsageError("Each of changes should be like {progress: 0.3, algo.lr: 1e-3}.")
        self._changes = sorted(changes, key=lambda change: change["progress"])

    def on_update(self, run: RunState) -> None:
        progress = (run.metrics["progress"] or 0) if self._changes else 0
        while self._changes and self._changes[0]["progress"] <= progress:
            values = {k: v for k, v in self._changes.pop(0).items() if k != "progress"}
            cast("RunPolicyStore", run.policies).configure_keys(values)
