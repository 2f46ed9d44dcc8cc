"""Decides when the `RunWriter` writes the config, checkpoints and reports."""

import logging
import time
from typing import Any

from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.serving.messages import BatchReady, PolicyRequested
from rollcast_learner.storage.format import Checkpoint, PolicyState
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.curricula import Curricula

log = logging.getLogger("rollcast")


class DirectoryStarter(Watcher):
    """Begins the run directory, and writes its config, once actors have shown that they fit."""

    def __init__(self, writer: RunWriter, policies: Policies) -> None:
        self._writer = writer
        self._policies = policies

    def on_policy(self, request: PolicyRequested, trainer: Trainer) -> None:
        config = self._policies.resolved_config()
        self._writer.begin_for_env(config, request.env.id)
        if trainer.spaces == request.spaces:
            self._writer.write_config(config, settled=self._policies.only_default)

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        self._writer.replace_old_run()


class Checkpointer(Watcher):
    def __init__(
        self, writer: RunWriter, policies: Policies, curricula: Curricula, store: RunPolicyStore
    ) -> None:
        self._writer = writer
        self._policies = policies
        self._curricula = curricula
        self._store = store

    def save(self, scheduled: bool = False) -> None:
        if self._policies.trainers:
            self._writer.save(self._copy_states, self._run_state(), scheduled)

    def capture(self) -> Checkpoint:
        """Returns a checkpoint of this moment, without experience, that may be saved later."""
        states = {name: trainer.get_state() for name, trainer in self._policies.trainers.items()}
        return self._writer.make_checkpoint(states, self._run_state())

    def propose(self, plan: TurnPlan) -> None:
        if (trainers := self._policies.trainers) and self._writer.save_is_due:
            plan.save = not any(trainer.may_be_diverging for trainer in trainers.values())

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.save:
            self.save(scheduled=True)
        if not plan.stop_reason:
            self._writer.raise_if_lost()

    def _copy_states(self) -> dict[str, PolicyState]:
        states = self._policies.copy_states()
        next(iter(states.values())).data[0].update(self._store.get_data())
        return states

    def _run_state(self) -> dict[str, Any]:
        return {"curricula": self._curricula.get_state()} | self._store.get_state()


class Reporter(Watcher):
    """Has the metrics written at an interval, and warns once of policies that no agent has."""

    def __init__(
        self,
        config: PoliciesConfig,
        seconds: float,
        writer: RunWriter,
        policies: Policies,
        stats: TrainingStats,
    ) -> None:
        self._config = config
        self._seconds = seconds
        self._writer = writer
        self._policies = policies
        self._stats = stats
        self._next_report = time.monotonic() + seconds
        self._checked_policies = False

    def report(self, scheduled: bool = False) -> None:
        if self._writer.is_writing and self._policies.trainers:
            self._policies.refresh_diagnostics()
            self._warn_of_unused_policies()
            self._writer.report(scheduled)

    def after_turn(self) -> None:
        ready = self._writer.is_writing and self._policies.trainers
        if ready and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + self._seconds
            self.report(scheduled=True)

    def _warn_of_unused_policies(self) -> None:
        config, trainers = self._config, self._policies.trainers
        if self._checked_policies or not any(
            p.episodes.count for p in self._stats.policies.values()
        ):
            return
        self._checked_policies = True
        named = [*config.policies, *(name for c in config.curricula.values() for name in c.policy)]
        if all(trainer.frozen for trainer in trainers.values()):
            log.warning("Every agent so far has a frozen policy, so nothing is being trained.")
        if unused := [name for name in dict.fromkeys(named) if name and name not in trainers]:
            log.warning("No agent has had the policy %s yet. Check `agents`.", " or ".join(unused))
