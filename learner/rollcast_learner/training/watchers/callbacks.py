"""Calls the user's callbacks on the learner."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from rollcast_common.user_code.callbacks import LEARNER_HOOKS, CallbackRunner
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import flat_metrics
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.watcher import TurnPlan, Watcher

run_controller: ContextVar[Callable[[Policies, RunPolicyStore, RunStats], Watcher] | None] = (
    ContextVar("run_controller", default=None)
)
"""Builds a watcher through which the program that starts a run, such as a sweep, steers it.

It gets `propose` and `before_turn`. Unlike a callback, it is not stored in the run's config.
"""


class Callbacks(Watcher):
    """Calls the learner's hooks, and passes itself to them as their `RunState`."""

    def __init__(
        self, entries: list[Any], policies: Policies, store: RunPolicyStore, stats: RunStats
    ) -> None:
        self.policies = store
        self._runner = CallbackRunner(read_variables(entries), LEARNER_HOOKS)
        self._refresh_diagnostics = policies.refresh_diagnostics
        self._stats = stats
        self._stop_requested = False
        build = run_controller.get()
        self._controller = build(policies, store, stats) if build else Watcher()

    @property
    def metrics(self) -> dict[str, float | None]:
        self._refresh_diagnostics()  # This takes time, so it waits until somebody asks.
        return flat_metrics(self._stats)

    def stop(self) -> None:
        self._stop_requested = True

    def call(self, hook: str) -> None:
        for name, value in self._runner.call(hook, self).items():
            self._stats.custom.add(name, [value], window=1)

    def propose(self, plan: TurnPlan) -> None:
        if self._stop_requested:
            plan.stop_reason = "callback"
        self._controller.propose(plan)

    def before_turn(self, plan: TurnPlan) -> None:
        self._controller.before_turn(plan)

    def on_publish(self) -> None:
        self.call("on_update")
