"""Runs in a member's learner: reports each round to the sweep, waits, and follows its order.

While it waits, its actors run out of credit and wait too, so that another member gets the cores.
"""

import json
import os
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import safetensors.numpy

from rollcast.sweeps.population import scores
from rollcast.sweeps.population.channel import MemberPipe
from rollcast.training import train_locally
from rollcast_common.data.spaces import Arrays
from rollcast_common.errors import RollcastError, suggest
from rollcast_common.logs import log
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_common.user_code.callbacks import PolicySnapshot
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import flat_metrics
from rollcast_learner.storage.files import write_atomically
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.callbacks import run_controller


@dataclass(frozen=True)
class Brief:
    """What a member is told when its process starts."""

    metric: str
    rounds: int
    weights_folder: str
    name: str
    """Begins the names of its files of weights. No other process has the same."""
    patience_seconds: float
    """A member that hears nothing for this long stops, so that another machine can take it over."""
    order: dict[str, Any]
    """An `Order`, and the `settings` that its point stands for."""


def train_as_member(launch: Launch, channel: int, brief: dict[str, Any]) -> None:
    os.set_inheritable(channel, False)
    sweep, members = MemberPipe(Connection(channel)), list[Member]()

    def join(policies: Policies, store: RunPolicyStore, stats: RunStats) -> Member:
        members.append(Member(Brief(**brief), sweep, policies, store, stats))
        return members[0]

    run_controller.set(join)
    if train_locally(launch).stop_reason != "interrupted":
        members[0].report(final=True)


class Member(Watcher):
    """The store's `notes` say which round the weights are in, so checkpoints know it too."""

    def __init__(
        self,
        brief: Brief,
        sweep: MemberPipe,
        policies: Policies,
        store: RunPolicyStore,
        stats: RunStats,
    ) -> None:
        self._brief = brief
        self._sweep = sweep
        self._policies = policies
        self._store = store
        self._stats = stats
        self._order = brief.order
        self._has_started = False
        self._rating: float | None = None

    def propose(self, plan: TurnPlan) -> None:
        if self._has_begun_round and self._has_passed(self._order["round"], plan):
            plan.save = not any(t.may_be_diverging for t in self._policies.trainers.values())

    def before_turn(self, plan: TurnPlan) -> None:
        # The run hands on its last weights, since those are the ones that the sweep has ranked.
        self._stats.best.weights_were_replaced, self._stats.best.is_preferred = True, False
        before, self._rating = self._rating, self._stats.games.rating
        if before not in (None, self._rating):
            scores.count_rating(self._store.notes)
        if plan.stop_reason or not self._policies.trainers:
            return
        if not self._has_begun_round:
            # A checkpoint may be from before the last report. The run then makes up the lost
            # steps, under the order in case its own settings ruined it, and takes the order again.
            if self._has_passed(self._order["round"] - 1, plan):
                self._begin_round(load=True)
            elif not self._has_started:
                self._follow_order(load=True)
        elif self._has_passed(self._order["round"], plan):
            self.report(final=False)
            if order := self._wait_for_order():
                self._order = order
                self._begin_round(load=order["donor"] is not None)
            else:
                plan.stop_reason = "interrupted"
        self._has_started = True

    def report(self, final: bool) -> None:
        """Publishes the weights, and then tells the sweep how the round has ended."""
        brief, stats, notes = self._brief, self._stats, self._store.notes
        self._policies.refresh_diagnostics()
        file = f"{brief.name}-{self._order['round']}.safetensors"
        # The optimiser and any target networks go with the model, since they belong to it.
        tensors = {
            json.dumps([name, key]): array
            for name, trainer in self._policies.trainers.items()
            if not trainer.frozen
            for key, array in trainer.get_state().tensors.items()
        }
        with wrap_os_errors(f"Cannot write to {brief.weights_folder}"):
            write_atomically(Path(brief.weights_folder, file), safetensors.numpy.save(tensors))
        score = scores.score(brief.metric, stats, notes, final)
        report = {"steps": stats.training.steps, "score": score, "weights": file, "final": final}
        if score is None and brief.metric not in (known := flat_metrics(stats)):
            report["hint"] = suggest(brief.metric, known)
        self._sweep.send(report)

    @property
    def _has_begun_round(self) -> bool:
        return bool(self._store.notes.get("round") == self._order["round"])

    def _has_passed(self, number: int, plan: TurnPlan) -> bool:
        return plan.progress >= number / self._brief.rounds

    def _wait_for_order(self) -> dict[str, Any] | None:
        """Returns None if the sweep has gone. Its empty messages only show that it has not."""
        began = time.monotonic()
        while (message := self._sweep.receive(self._brief.patience_seconds)) == {}:
            pass
        # Waiting must not use up `max_seconds`.
        self._stats.training.started_at += time.monotonic() - began
        return message

    def _begin_round(self, load: bool) -> None:
        self._follow_order(load)
        copied = self._order["donor"] is not None
        marks = scores.begin_round(self._brief.metric, self._stats, copied)
        self._store.notes |= marks | {"round": self._order["round"]}

    def _follow_order(self, load: bool) -> None:
        order, trainers = self._order, self._policies.trainers
        if load and order["weights"]:
            for name, weights in self._read_weights(order["weights"]).items():
                if name in trainers:
                    self._store.load(name, PolicySnapshot(trainers[name].spaces, weights))
        self._store.configure_keys(order["settings"])
        self._store.apply_now()
        if order["donor"] is not None:
            log.info("Took the weights of member %d, with %s.", order["donor"], order["settings"])

    def _read_weights(self, file: str) -> dict[str, Arrays]:
        path, by_policy = Path(self._brief.weights_folder, Path(file).name), dict[str, Arrays]()
        try:
            tensors = safetensors.numpy.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise RollcastError(f"Cannot read the weights in {path}: {error}.") from None
        for label, array in tensors.items():
            name, key = json.loads(label)
            by_policy.setdefault(name, {})[key] = array
        return by_policy
