"""Keeps the sizes of all of a run's policies up to date."""

import dataclasses
import time
from typing import Any

from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.messages import BatchReady, PolicyRequested, Resize, Supply
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.coordinator import Coordinator
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.sizing.outlook import outlook
from rollcast_learner.training.sizing.sizer import HIGH_LOAD, BatchSizer
from rollcast_learner.training.sizing.sizes import Sizes
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher

_CHOICE_SECONDS = 0.02
_OUTLOOK_SECONDS = 0.5


@dataclasses.dataclass
class PolicySizes(Watcher):
    """Every rank proposes sizes, and all then use the leader's."""

    config: PoliciesConfig
    stats: RunStats
    ranks: RankGroup
    coordinator: Coordinator

    def __post_init__(self) -> None:
        self._policies: dict[str, tuple[BatchSizer, Trainer]] = {}
        self._chosen: dict[str, dict[str, Any]] = {}
        self._applied: dict[str, dict[str, Any]] = {}
        self._next_choice = self._next_outlook = 0.0

    def on_policy(self, request: PolicyRequested, trainer: Trainer) -> None:
        """Begins with the policy's last sizes, or else with those for the present envs."""
        if (name := request.name) not in self._policies and not trainer.frozen:
            state = self.stats.training.policy(name).sizing or {"envs": self.stats.fleet.envs}
            self._policies[name] = (sizer := BatchSizer(trainer.size_rule, state)), trainer
            self._use(name, sizer.sizes)
            self._look_ahead()
            self._next_choice = 0  # Ranks may begin with other sizes, and must agree at once.

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        # A rank without a batch has trained on a blank one, which takes as long.
        rows = sum(u.columns * u.length for u in batch.unrolls) or trainer.sizes.batch_size
        if batch.policy in self._policies:  # A run on demonstrations alone has nothing to size.
            self._policies[batch.policy][0].record_update(rows, trainer.update_seconds)

    def propose(self, plan: TurnPlan) -> None:
        if (now := time.monotonic()) >= self._next_choice:
            self._next_choice = now + _CHOICE_SECONDS
            self._choose()
            if now >= self._next_outlook:
                self._next_outlook = now + _OUTLOOK_SECONDS
                self._look_ahead()
        plan.sizes = self._chosen

    def before_turn(self, plan: TurnPlan) -> None:
        for name, entry in plan.sizes.items():
            if entry != self._applied.get(name):
                self._applied[name] = entry
                sizes = Sizes(**{key: entry[key] for key in Sizes.__dataclass_fields__})
                if sizes != self._policies[name][1].sizes:
                    self._use(name, sizes)
                self.coordinator.channel.send(Resize(name, sizes, entry["keeps_up"]))

    def _choose(self) -> None:
        loads = {name: sizer.load for name, (sizer, _) in self._policies.items()}
        total, supplies = sum(filter(None, loads.values())), self.coordinator.supplies()
        self._chosen = {}
        for name, (sizer, _) in self._policies.items():
            stats, load = self.stats.training.policy(name), loads[name]
            supply = supplies.get(name, Supply())
            sizes = sizer.follow(supply, stats.steps // self.ranks.size, total - (load or 0))
            stats.sizing = sizer.get_state()
            before = self._applied.get(name, {}).get("keeps_up", False)
            # The learner has to be well behind before flow control holds the actors back again.
            keeps_up = before if load is None else total < (1 if before else HIGH_LOAD)
            self._chosen[name] = dataclasses.asdict(sizes) | {"keeps_up": keeps_up}

    def _use(self, name: str, sizes: Sizes) -> None:
        sizer, trainer = self._policies[name]
        trainer.resize(sizes)
        shown = {key: value for key, value in vars(sizes).items() if value is not None}
        self.stats.training.policy(name).sizes = shown
        if self.ranks.is_leader:
            whose = f" of the policy {name}" * bool(self.stats.training.named_policies)
            where = " on each rank" * (self.ranks.size > 1)
            log.info("For %s envs%s%s: %s.", f"{sizer.envs:,.0f}", whose, where, sizes)

    def _look_ahead(self) -> None:
        for name, (sizer, trainer) in self._policies.items():
            stats, noise = self.stats.training.policy(name), trainer.noise_scale.rows
            stats.sizes = stats.sizes | ({"gradient_noise_scale": noise} if noise else {})
            stats.outlook = outlook(
                sizer.rule,
                sizer.sizes,
                self.config,
                envs=sizer.envs,
                row_bytes=trainer.row_bytes,
                noise_scale=noise and noise / self.ranks.size,
                headroom=sizer.headroom,
                prefix=f"policies.{name}." * (name in self.config.policies),
            )
