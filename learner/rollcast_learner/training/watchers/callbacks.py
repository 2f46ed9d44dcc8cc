"""Calls the user's callbacks on the learner, and does what they ask for."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.user_code.callbacks import LEARNER_HOOKS, CallbackRunner
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.stats import RunStats
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.reporting.metrics import flat_metrics
from rollcast_learner.serving.messages import PolicyRequested
from rollcast_learner.storage.finding import pick_policy
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher

run_controller: ContextVar[Callable[[Policies, RunPolicyStore, RunStats], Watcher] | None] = (
    ContextVar("run_controller", default=None)
)
"""Builds a watcher through which the program that starts a run, such as a sweep, steers it.

It gets `propose` and `before_turn`. Unlike a callback, it is not stored in the run's config.
"""

_KEY = "callbacks"


class Callbacks(Watcher):
    """Calls the learner's hooks, and holds their requests until the next turn."""

    def __init__(
        self, policies: Policies, store: RunPolicyStore, writer: RunWriter, stats: RunStats
    ) -> None:
        self.policies, self.store, self.writer, self.stats = policies, store, writer, stats
        self.wants_stop = self.wants_checkpoint = self.wants_evaluation = False
        self.stop_reason: str | None = None
        self._runner = CallbackRunner(read_variables(policies.config.callbacks), LEARNER_HOOKS)
        self._view = _RunView(self)
        self._has_started = False
        build = run_controller.get()
        self._controller = build(policies, store, stats) if build else Watcher()

    def restore(self, resumed: Checkpoint | None) -> None:
        self._runner.set_states(resumed.run.get(_KEY, {}) if resumed else {})

    def get_state(self) -> dict[str, Any]:
        return {_KEY: states} if (states := self._runner.get_states()) else {}

    def start(self) -> None:
        """Calls `on_start` once, as soon as the run has a model."""
        if self.policies.trainers and not self._has_started:
            self._has_started = True
            self.call("on_start")
            if self.policies.ranks.size == 1:
                self.store.apply_now()

    def end(self, reason: str) -> None:
        """Calls `on_end`, once the run is stored."""
        self.stop_reason = reason
        if self._has_started and self._runner.call("on_end", self._view):
            log.warning("The run's records are closed, so what on_end returns is not kept.")

    def call(self, hook: str) -> None:
        for name, value in self._runner.call(hook, self._view).items():
            self.stats.custom.add(name, [value], window=1)

    def propose(self, plan: TurnPlan) -> None:
        if self.wants_stop:
            plan.stop_reason = "callback"
        if self.wants_checkpoint and self.writer.is_writing:
            plan.save = plan.save_is_asked_for = True
            self.wants_checkpoint = False
        self._controller.propose(plan)

    def before_turn(self, plan: TurnPlan) -> None:
        self.stop_reason = plan.stop_reason
        self._controller.before_turn(plan)

    def on_policy(self, request: PolicyRequested, trainer: Trainer) -> None:
        self.start()

    def on_publish(self) -> None:
        self.call("on_update")


class _RunView:
    """Implements `RunState`."""

    _run: Callbacks

    def __init__(self, run: Callbacks) -> None:
        vars(self)["_run"] = run

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"Setting run.{name} would change nothing. To change a setting, call "
            "run.configure(lr=...). Keep your own values in the callback."
        )

    @property
    def metrics(self) -> dict[str, float | None]:
        self._run.policies.refresh_diagnostics()  # It takes time, so it waits to be asked for.
        return flat_metrics(self._run.stats)

    @property
    def config(self) -> PoliciesConfig:
        policies = self._run.policies
        config = policies.resolved_config()
        if policies.only_default:
            algo = config.algo.model_copy(update=policies.trainers[DEFAULT_POLICY].changed_settings)
            config = config.model_copy(update={"algo": algo})
        return config.model_copy(deep=True)

    @property
    def run_dir(self) -> Path | str:
        assert self._run.writer.run_dir
        place = self._run.writer.run_dir.location
        return place if isinstance(place, Path) else str(place)

    @property
    def model(self) -> ActingModule:
        models = self.models
        if len(models) > 1:
            raise UsageError(f"The run has the policies {', '.join(models)}. Use run.models[name].")
        return models[pick_policy(models, None, "The run")]

    @property
    def models(self) -> dict[str, ActingModule]:
        return {name: each.algorithm.policy for name, each in self._run.policies.trainers.items()}

    @property
    def policies(self) -> RunPolicyStore:
        return self._run.store

    @property
    def stop_reason(self) -> str | None:
        return self._run.stop_reason

    def configure(self, **settings: Any) -> None:
        for name, trainer in self._run.policies.trainers.items():
            if not trainer.frozen:
                self._run.store.configure(name, **settings)

    def checkpoint(self) -> None:
        self._run.wants_checkpoint = True

    def evaluate(self) -> None:
        config = self._run.policies.config
        if not (config.needs_actors or config.eval.enabled):
            raise UsageError(f"{config.algo.name} has no actor to evaluate. Set eval.every_steps.")
        if self.stop_reason:
            log.warning("Training has ended, so run.evaluate() is too late. Use rollcast.evaluate.")
        else:
            self._run.wants_evaluation = True

    def stop(self) -> None:
        self._run.wants_stop = True
