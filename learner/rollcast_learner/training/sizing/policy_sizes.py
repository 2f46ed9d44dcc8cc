"""Keeps the sizes of all of a run's policies up to date, on the training thread."""

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.serving.messages import Supply
from rollcast_learner.training.ranks.group import RankGroup
from rollcast_learner.training.sizing.outlook import outlook
from rollcast_learner.training.sizing.sizer import HIGH_LOAD, BatchSizer
from rollcast_learner.training.sizing.sizes import Sizes
from rollcast_learner.training.trainer import Trainer

log = logging.getLogger("rollcast")

_CHOICE_SECONDS = 0.02
_OUTLOOK_SECONDS = 0.5

Plan = dict[str, dict[str, Any]]
"""By policy, its `Sizes` and whether the learner `keeps_up`, as plain data for other ranks."""


class PolicySizes:
    """Every rank calls `choose`, and then `apply` with the plan of rank 0."""

    def __init__(
        self,
        config: Config,
        stats: TrainingStats,
        ranks: RankGroup,
        serve: Callable[[str, Sizes, bool], None],
    ) -> None:
        """`serve` passes a policy's new sizes on, and whether the learner keeps up."""
        self._config = config
        self._stats = stats
        self._ranks = ranks
        self._serve = serve
        self._policies: dict[str, tuple[BatchSizer, Trainer]] = {}
        self._chosen: Plan = {}
        self._applied: Plan = {}
        self._next_choice = self._next_outlook = 0.0

    def add(self, name: str, trainer: Trainer, envs: int) -> Sizes:
        """Returns the sizes that a policy begins with: its last ones, or those for these envs."""
        if name not in self._policies:
            sizer = BatchSizer(trainer.size_rule, self._stats.policy(name).sizing or {"envs": envs})
            self._policies[name] = sizer, trainer
            self._use(name, sizer.sizes)
            self._look_ahead()
            self._next_choice = 0  # Ranks may begin with other sizes, and must agree at once.
        return trainer.sizes

    def record_update(self, name: str, rows: int, seconds: float) -> None:
        self._policies[name][0].record_update(rows, seconds)

    def choose(self, supplies: Callable[[], dict[str, Supply]]) -> Plan:
        if (now := time.monotonic()) < self._next_choice:
            return self._chosen
        self._next_choice, self._chosen = now + _CHOICE_SECONDS, {}
        loads = {name: sizer.load for name, (sizer, _) in self._policies.items()}
        total, known = sum(filter(None, loads.values())), supplies()
        for name, (sizer, _) in self._policies.items():
            score, load = self._stats.policy(name), loads[name]
            sizes = sizer.follow(
                known.get(name, Supply()), score.steps // self._ranks.size, total - (load or 0)
            )
            score.sizing = sizer.get_state()
            before = self._applied.get(name, {}).get("keeps_up", False)
            # It has to be well behind before flow control holds the actors back again.
            keeps_up = before if load is None else total < (1 if before else HIGH_LOAD)
            self._chosen[name] = dataclasses.asdict(sizes) | {"keeps_up": keeps_up}
        if now >= self._next_outlook:
            self._next_outlook = now + _OUTLOOK_SECONDS
            self._look_ahead()
        return self._chosen

    def apply(self, plan: Plan) -> None:
        for name, entry in plan.items():
            if entry != self._applied.get(name):
                self._applied[name] = entry
                sizes = Sizes(**{key: entry[key] for key in Sizes.__dataclass_fields__})
                if sizes != self._policies[name][1].sizes:
                    self._use(name, sizes)
                self._serve(name, sizes, entry["keeps_up"])

    def _use(self, name: str, sizes: Sizes) -> None:
        sizer, trainer = self._policies[name]
        trainer.resize(sizes)
        self._stats.policy(name).sizes = dataclasses.asdict(sizes)
        if self._ranks.is_leader:
            whose = f" of the policy {name}" * bool(self._stats.named_policies)
            where = " on each rank" * (self._ranks.size > 1)
            log.info("For %s envs%s%s: %s.", f"{sizer.envs:,.0f}", whose, where, sizes)

    def _look_ahead(self) -> None:
        for name, (sizer, trainer) in self._policies.items():
            score, noise = self._stats.policy(name), trainer.noise_scale.rows
            score.sizes = score.sizes | ({"gradient_noise_scale": noise} if noise else {})
            score.outlook = outlook(
                sizer.rule,
                sizer.sizes,
                self._config,
                envs=sizer.envs,
                row_bytes=trainer.row_bytes,
                noise_scale=noise and noise / self._ranks.size,
                headroom=sizer.headroom,
                prefix=f"policies.{name}." * (name in self._config.policies),
            )
