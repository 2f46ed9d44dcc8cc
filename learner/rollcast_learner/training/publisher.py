"""Hands policies and their weights to the serving thread."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.serving.messages import AddPolicy, Command, PublishWeights
from rollcast_learner.serving.policy import PolicySpec
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies


@dataclass
class Publisher:
    policies: Policies
    outliers: OutlierFilter
    send: Callable[[Command], None]
    stats: TrainingStats
    _served: set[str] = field(default_factory=set)

    def add_policy(self, name: str, actors_env: EnvSpec) -> None:
        """Has a policy served, with its present weights."""
        trainer = self.policies.trainers[name]
        algorithm, policy = trainer.algorithm, trainer.algorithm.policy
        fixed_exploration = policy.training_exploration

        def explore_as_frozen(slots: range, places: Array, progress: float) -> Array:
            return np.full(len(slots), fixed_exploration, np.float32)

        def prepare_batch(unrolls: list[Unroll]) -> None:
            self.outliers.clip(name, unrolls)
            trainer.prefetch(unrolls)

        self.outliers.add_policy(name, trainer.spaces)
        spec = PolicySpec(
            name=name,
            env=self.policies.env.spec() or actors_env,
            contract=policy.contract,
            unroll_length=trainer.config.algo.unroll_length,
            shortest_unroll=trainer.size_rule.shortest_unroll,
            sizes=trainer.sizes,
            plan=trainer.plan,
            snapshot=trainer.snapshot(),
            progress=trainer.config.progress(self.stats),
            exploration=explore_as_frozen if trainer.frozen else algorithm.exploration_in_fleet,
            frozen=trainer.frozen,
            evaluation_exploration=fixed_exploration if trainer.frozen else 0.0,
            prepare_batch=prepare_batch,
        )
        self._served.add(name)
        self.send(AddPolicy(spec))

    def publish(self, name: str, own_batch: bool = True) -> None:
        """Sends a policy's weights to its actors. One that has none yet gets them when added."""
        if name in self._served:
            trainer = self.policies.trainers[name]
            progress = trainer.config.progress(self.stats)
            self.send(PublishWeights(name, trainer.snapshot(), progress, own_batch))
