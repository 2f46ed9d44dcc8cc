"""Implements `PolicyStore`: every change to a policy that is not a gradient step.

A frozen policy is one that gets weights from here alone, at first those of its `init_from`.
"""

import os
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from rollcast_common.data.spaces import Arrays, Spaces
from rollcast_common.envs.spec import DEFAULT_POLICY
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.user_code.callbacks import PolicySnapshot
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.sb3_file import is_sb3_file
from rollcast_learner.models.sb3_import import SB3Policy
from rollcast_learner.storage.finding import find_checkpoint, pick_policy
from rollcast_learner.storage.format import Checkpoint, PolicyState, model_weights
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.publisher import Publisher
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher

_KEY = "policy_store"


@dataclass
class RunPolicyStore(Watcher):
    """Changes are asked for on the leader, and reach all ranks through the next turn's plan."""

    _policies: Policies
    _publisher: Publisher
    snapshots: dict[str, PolicySnapshot] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    """Plain data that is saved in each checkpoint, such as where the weights came from."""
    _loads: dict[str, PolicySnapshot] = field(default_factory=dict)
    _settings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"Setting {name} would change nothing. Call configure(lr=...).")
        super().__setattr__(name, value)

    def snapshot(self, policy: str = DEFAULT_POLICY) -> PolicySnapshot:
        return _snapshot_of(self._trainer(policy).get_state())

    def load(
        self,
        policy: str,
        source: PolicySnapshot | str | os.PathLike[str],
        source_policy: str | None = None,
    ) -> None:
        if not isinstance(source, PolicySnapshot):
            saved, place = find_checkpoint(source).policies, os.fspath(source)
            theirs = pick_policy(saved, source_policy, place, like=policy)
            log.info("The policy %s starts from %s in %s.", policy, theirs, place)
            source = _snapshot_of(saved[theirs])
        if policy in self._policies.config.policies and policy not in self._policies.trainers:
            self._policies.initial_weights[policy] = source
        elif self._trainer(policy).can_load(source.weights):
            self._loads[policy] = source
        else:
            raise UsageError(f"The policy {policy} has another model than these weights are for.")

    def configure(self, policy: str = DEFAULT_POLICY, **settings: Any) -> None:
        algo = self._trainer(policy).config.algo
        schedules, checked = [key for key, value in algo if isinstance(value, Schedule)], {}
        for key, value in settings.items():
            if key not in schedules:
                raise UsageError(f"Only {', '.join(schedules)} can change in a run, and not {key}.")
            try:
                checked[key] = Schedule.model_validate(value).model_dump()
            except ValidationError as error:
                raise UsageError(f"{key} cannot be {value!r}: {error.errors()[0]['msg']}") from None
        self._settings[policy] = self._settings.get(policy, {}) | checked

    def configure_keys(self, values: dict[str, Any]) -> None:
        """Changes `algo.KEY` and `policies.NAME.algo.KEY` for the policies that a config would."""
        config = self._policies.config
        for name, trainer in self._policies.trainers.items():
            own = config.policies[name].algo if name in config.policies else {}
            inherits = trainer.config.algo.name == config.algo.name
            for path, value in values.items():
                section, _, key = path.rpartition(".")
                shared = section == "algo" and inherits and key not in own
                if not trainer.frozen and (shared or section == f"policies.{name}.algo"):
                    self.configure(name, **{key: value})

    def apply_now(self) -> None:
        """Makes the changes that wait, between two updates of a run that has only one rank."""
        self.propose(plan := TurnPlan())
        self.before_turn(plan)

    def wind_down(self) -> bool:
        if self._loads or self._settings:
            log.warning("Training has ended, so the last changes to the policies are not made.")
            self._loads, self._settings = {}, {}
        return False

    def propose(self, plan: TurnPlan) -> None:
        plan.loads, plan.settings, self._settings = list(self._loads), self._settings, {}

    def before_turn(self, plan: TurnPlan) -> None:
        for name in plan.loads:
            trainer = self._trainer(name)
            # A follower reloads its own weights, and then takes the leader's.
            source = self._loads.pop(name, None) or self.snapshot(name)
            with self._policies.changing_weights(), trainer.stream():
                trainer.load_weights(source.weights)
                self._policies.ranks.broadcast_module(trainer.algorithm)
            if trainer.frozen:
                trainer.updates += 1  # Actors tell weights apart by their version.
                self._publisher.publish(name)
        for name, settings in plan.settings.items():
            self._trainer(name).configure(settings)

    def start(self, resumed: Checkpoint | None) -> None:
        """Restores a checkpoint's policies. Reads each `init_from` now, as it may not last."""
        if resumed:
            for name, state in resumed.policies.items():
                self._policies.trainer_for(name, state.spaces, state)
            if _KEY in resumed.run:
                self._restore(resumed)
        elif (source := self._policies.config.init_from) and is_sb3_file(source):
            self._policies.initial_weights[DEFAULT_POLICY] = SB3Policy(source)
            log.info("Starting from the policy in %s.", source)
        elif source:
            checkpoint = find_checkpoint(source)
            for name, state in checkpoint.policies.items():
                self._policies.initial_weights[name] = _snapshot_of(state)
            steps = checkpoint.run["stats"]["steps"]
            log.info("Starting from the weights of %s at its step %s.", source, f"{steps:,}")
        for name, own in self._policies.config.policies.items():
            if own.init_from and name not in self._policies.trainers:
                self.load(name, own.init_from, own.init_policy)

    def get_state(self) -> dict[str, Any]:
        """Returns its entry for a checkpoint's manifest, or none if it has nothing to save."""
        settings = [
            (name, key, getattr(trainer.config.algo, key).model_dump(), value.model_dump())
            for name, trainer in self._policies.trainers.items()
            for key, value in trainer.changed_settings.items()
        ]
        snapshots = [(label, kept.spaces.to_json()) for label, kept in self.snapshots.items()]
        state = {"settings": settings, "snapshots": snapshots}
        notes = {"notes": dict(self.notes)} if self.notes else {}
        return {_KEY: state | notes} if settings or snapshots or notes else {}

    def get_data(self) -> Arrays:
        """Returns the weights of the snapshots, to be saved with the first policy's experience."""
        return {
            f"{_KEY}/{index}/{key}": array
            for index, kept in enumerate(self.snapshots.values())
            for key, array in kept.weights.items()
        }

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.notes = dict(checkpoint.run[_KEY].get("notes", {}))
        for name, key, configured, value in checkpoint.run[_KEY]["settings"]:
            trainer = self._trainer(name)
            # A value that the user gives for the resume beats the one that was set during the run.
            if getattr(trainer.config.algo, key).model_dump() == configured:
                trainer.configure({key: value})
        shards = next(iter(checkpoint.policies.values())).data  # A best checkpoint has none.
        snapshots = checkpoint.run[_KEY]["snapshots"] if shards else []
        for index, (label, spaces) in enumerate(snapshots):
            prefix, saved = f"{_KEY}/{index}/", shards[0].items()
            weights = {key.removeprefix(prefix): a for key, a in saved if key.startswith(prefix)}
            self.snapshots[label] = PolicySnapshot(Spaces.from_json(spaces), weights)

    def _trainer(self, policy: str) -> Trainer:
        trainers = self._policies.trainers
        if policy not in trainers:
            raise UsageError(f"No agent has had the policy {policy!r}, only {', '.join(trainers)}.")
        return trainers[policy]


def _snapshot_of(state: PolicyState) -> PolicySnapshot:
    return PolicySnapshot(state.spaces, model_weights(state.tensors))
