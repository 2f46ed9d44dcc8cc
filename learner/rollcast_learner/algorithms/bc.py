"""Behaviour cloning (Pomerleau, 1988): learns the demonstrated actions, and needs no env."""

from typing import Any, ClassVar

import torch

from rollcast_common.data.spaces import Spaces
from rollcast_learner.algorithms.base import Algorithm, Diagnostics, Scalar
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.algorithms.policy_gradient import VTraceConfig
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.section import Count, Fraction, Positive
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.demonstrations.cloning_loss import cloning_loss
from rollcast_learner.models.actions import ActionDistribution
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.custom import train_in_eval_mode
from rollcast_learner.models.standard import actor_critic


class BCConfig(AlgoConfig):
    offline: ClassVar[bool] = True
    # With PPO's model, a run of PPO can start from the result.
    model_defaults: ClassVar[dict[str, Any]] = VTraceConfig.model_defaults
    fits_model: ClassVar[bool] = True
    image_defaults: ClassVar[dict[str, Any]] = {"lr": Schedule(start=3e-4, end=0)}
    fixed_keys: ClassVar[tuple[str, ...]] = ("held_out",)

    name: str = "bc"
    unroll_length: Count = 1
    """Actions of one env in each unroll, if any actor plays the policy."""
    batch_size: Count = 256
    """Demonstrated steps in each update."""
    lr: Schedule = Schedule(start=2e-3, end=0)
    max_grad_norm: Positive | None = 1.0
    """Longer gradients are scaled down to this."""
    held_out: Fraction = 0.1
    """The share of the episodes that only serve to measure `held_out_loss`."""


class BC(Algorithm):
    Config = BCConfig
    config: BCConfig
    policy: ActorCritic

    def __init__(
        self, config: BCConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.policy = actor_critic(spaces, model).to(device)
        train_in_eval_mode(self.policy)
        self.policy.zero_values()
        self.optimizer = Optimizer(self.policy, config.max_grad_norm)

    def action_distribution(self, rows: Rows) -> ActionDistribution:
        return self.policy.distribution(rows)

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        policy, lr = self.action_distribution(batch.rows), self.config.lr.at(progress)
        loss = cloning_loss(policy, self.policy.actions, batch, fit_std=True)
        grad_norm = self.optimizer.minimize(loss, lr)
        return {"cloning_loss": loss.detach(), "grad_norm": grad_norm, "learning_rate": lr}
