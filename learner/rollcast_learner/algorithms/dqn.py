"""DQN (Mnih et al., 2015) with double Q-learning, a dueling head and n-step targets.

    y[t] = r[t] + γ r[t+1] + … + γⁿ Q⁻(s[t+n], argmax Q(s[t+n], ·))

Each env explores with an ε of its own, from a ladder over the fleet (Horgan et al., 2018).

This file uses only names that `rollcast` exports.
"""

from collections.abc import Hashable
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from rollcast_common.data.spaces import Spaces
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import BootstrappingConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import n_step_returns
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.actions import ActionHead
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.epsilon_greedy import EpsilonGreedyPolicy
from rollcast_learner.models.normalizer import RewardScale
from rollcast_learner.models.target import TargetNetwork

Share = Annotated[float, Field(gt=0, le=1)]
Array = np.ndarray[Any, Any]


class DQNReplayConfig(ReplayConfig):
    capacity: PositiveInt = 1_000_000
    ratio: PositiveFloat = 1 / 8
    n_step: PositiveInt = 5


class DQNConfig(BootstrappingConfig):
    image_defaults: ClassVar[dict[str, Any]] = {
        "lr": Schedule(start=1e-4, end=1e-4),
        "target_every": 1000,
    }
    model_defaults: ClassVar[dict[str, Any]] = {
        "hidden": (128, 128),
        "activation": "relu",
        "shared_trunk": True,
    }
    envs_per_actor: ClassVar[int] = 4
    sized_keys: ClassVar[tuple[str, ...]] = ("batch_size",)

    name: str = "dqn"
    unroll_length: PositiveInt = 8
    batch_size: PositiveInt = 128
    """Fresh rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=1e-3, end=0)
    """Adam's learning rate."""
    replay: DQNReplayConfig = DQNReplayConfig()
    """The replay buffer's settings."""
    target_every: PositiveInt = 100
    """Gradient steps between copies to the target network."""
    highest_epsilon: Share = 0.4
    """The share of random actions in the fleet's first env."""
    lowest_epsilon: Share = 0.001
    """That share in its last env. From each env to the next, it falls by the same factor."""


class DQN(Algorithm):
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    static_update = True
    supported_actions = "discrete actions"
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def __init__(
        self, config: DQNConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.needs = config.replay
        middle = (config.highest_epsilon * config.lowest_epsilon) ** 0.5
        self.policy = EpsilonGreedyPolicy(spaces, model, middle).to(device)
        self.returns = RewardScale(config.gamma, config.normalize_rewards).to(device)
        self.optimizer = Optimizer(self.policy, config.max_grad_norm)
        self.target = TargetNetwork(self.policy)

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        return not ActionHead(spaces).normal_noise

    @property
    def update_phase(self) -> Hashable:
        return int(self.target.steps) % self.config.target_every == 0

    def exploration(self, slots: range, progress: float) -> Array:
        """Takes the slots for the whole fleet."""
        return self.exploration_in_fleet(slots, np.linspace(0, 1, len(slots)), progress)

    def exploration_in_fleet(self, slots: range, places: Array, progress: float) -> Array:
        """Until learning begins, all actions are random."""
        highest, lowest = self.config.highest_epsilon, self.config.lowest_epsilon
        ladder: Array = highest * (lowest / highest) ** places
        return (ladder if self.target.steps else np.ones_like(places)).astype(np.float32)

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if not batch.observed:
            self.returns.observe(batch)

    def state_values(self, rows: Rows) -> Tensor:
        values = self.policy.values(rows, slice(-1))
        return self.to_values(values.of(values.best())) / self.returns.scale

    def to_outputs(self, values: Tensor) -> Tensor:
        """Returns values as the network is to give them."""
        return values

    def to_values(self, outputs: Tensor) -> Tensor:
        """Undoes `to_outputs`."""
        return outputs

    def update(self, batch: Batch, progress: Tensor | float) -> Diagnostics:
        config, rows, scale = self.config, batch.rows, self.returns.scale
        if self.target.count_step() % config.target_every == 0:
            self.target.update()
        before, after = self.policy.values_around_actions(rows)
        with torch.no_grad():
            bootstrap = self.target.network.values(rows, slice(1, None)).of(after.best())
            returns = n_step_returns(
                self.to_values(bootstrap),
                batch.reward * scale,
                batch.discounts(config.gamma),
                batch.valid,
                config.replay.n_step,
            )
            targets = self.to_outputs(returns)

        outputs, lr = before.of(self.policy.choices(rows)), config.lr.at(progress)
        value_loss = losses.mean((outputs - targets).square(), batch.loss_weights())
        grad_norm = self.optimizer.minimize(value_loss, lr)
        if batch.keys is not None:
            self.priorities = (outputs.detach() - targets).abs() * batch.valid

        def diagnostics() -> dict[str, Tensor | float]:
            weights = losses.mean_weights(batch.valid)
            return {
                "value_loss": value_loss,
                "action_value": losses.mean(self.to_values(outputs), weights) / scale,
                "epsilon": losses.mean(rows.extras["extra/epsilon"], weights),
                "explained_variance": losses.explained_variance(outputs, targets, weights),
                "grad_norm": grad_norm,
                "learning_rate": lr,
            }

        return diagnostics
