"""The base of the value-based methods of Mnih et al. (2016), which differ only in targets."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from rollcast_common.data.spaces import Array, LeafKind, Spaces
from rollcast_learner.algorithms.base import Algorithm, Diagnostics, Scalar
from rollcast_learner.algorithms.config import BootstrappingConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.section import Count, Fraction
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.epsilon_greedy import EPSILON, EpsilonGreedyPolicy
from rollcast_learner.models.normalizer import RewardScale
from rollcast_learner.models.target import TargetNetwork

ACTED, NEXT = slice(None, -1), slice(1, None)
# The paper draws these three with the probabilities 0.4, 0.3 and 0.3.
_FINAL_EPSILONS = (0.1, 0.01, 0.5) * 3 + (0.1,)


class ValueBasedConfig(BootstrappingConfig):
    image_defaults: ClassVar[dict[str, Any]] = {
        "lr": Schedule(start=2.5e-4, end=0),
        "target_every": 500,
    }

    unroll_length: Count = 8
    """Actions of one env in each unroll."""
    batch_size: Count = 256
    """Fresh rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=2e-3, end=0)
    """Adam's learning rate."""
    target_every: Count = 20
    """Gradient steps between copies to the target network."""
    initial_epsilon: Fraction = 1.0
    """The share of random actions at first."""
    final_epsilon: Annotated[tuple[Fraction, ...], Field(min_length=1)] = _FINAL_EPSILONS
    """That share in the end: one number, or a list that is dealt out to the envs in turn."""
    epsilon_over: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The share of the run in which ε falls from the one to the other."""

    @field_validator("final_epsilon", mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        return [value] if type(value) in (int, float) else value


class QLearningConfig(ValueBasedConfig):
    double: bool = True
    """Double Q-learning: the network picks the next action, and the target network values it."""
    replay: ReplayConfig | None = None
    """Learn from replay and not from each fresh batch: `true`, or its settings."""


class ValueBased(Algorithm):
    supported_actions = "discrete actions"
    config: ValueBasedConfig
    policy: EpsilonGreedyPolicy

    def __init__(
        self, config: ValueBasedConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.needs = config.replay if isinstance(config, QLearningConfig) else None
        self.policy = EpsilonGreedyPolicy(spaces, model, config.final_epsilon[0]).to(device)
        self.returns = RewardScale(config.gamma, config.normalize_rewards).to(device)
        self.optimizer = Optimizer(self.policy, config.max_grad_norm)
        self.target = TargetNetwork(self.policy)

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        return all(leaf.kind is not LeafKind.BOX for leaf in spaces.action)

    @abstractmethod
    def targets(self, batch: Batch, rewards: Tensor, discounts: Tensor) -> Tensor:
        """Returns [T, B]: what the value of each action that was taken should be."""

    def exploration(self, slots: range, progress: float) -> Array:
        config = self.config
        final = np.take(config.final_epsilon, slots, mode="wrap")
        left = max(0.0, 1 - progress / config.epsilon_over)
        epsilon: Array = final + (config.initial_epsilon - final) * left
        return epsilon.astype(np.float32)

    def state_values(self, rows: Rows) -> Tensor:
        values = self.policy.values(rows, slice(-1))
        return values.of(values.best()) / self.returns.scale

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if not batch.observed:
            self.returns.observe(batch)

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config, rows, scale = self.config, batch.rows, self.returns.scale
        self.observe(batch)
        if self.target.count_step() % config.target_every == 0:
            self.target.update()
        with torch.no_grad():
            targets = self.targets(batch, batch.reward * scale, batch.discounts(config.gamma))

        values = self.policy.values(rows, ACTED).of(self.policy.choices(rows))
        lr, weights = config.lr.at(progress), losses.mean_weights(batch.valid)
        value_loss = losses.mean((values - targets).square(), batch.loss_weights())
        grad_norm = self.optimizer.minimize(value_loss, lr)
        if batch.keys is not None:
            self.priorities = (values.detach() - targets).abs() * batch.valid

        return lambda: {
            "value_loss": value_loss,
            "action_value": losses.mean(values, weights) / scale,
            "epsilon": losses.mean(rows.extras[EPSILON], weights),
            "explained_variance": losses.explained_variance(values, targets, weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
        }


class QLearning(ValueBased):
    """Learns the values of the greedy policy, whichever policy acted, and so can use replay."""

    config: QLearningConfig

    def best_next_values(self, batch: Batch) -> Tensor:
        """Returns max Q of rows 1 to T, or its double estimate (van Hasselt et al., 2016)."""
        values = self.target.network.values(batch.rows, NEXT)
        chooser = self.policy.values(batch.rows, NEXT) if self.config.double else values
        return values.of(chooser.best())
