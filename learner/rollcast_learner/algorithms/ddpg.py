"""DDPG (Lillicrap et al., 2016), with the three changes of TD3 (Fujimoto et al., 2018) as options.

    y = r + γ min Q⁻(s', μ⁻(s') + noise)      for the critics
    maximise Q(s, μ(s))                       for the policy

μ⁻ and Q⁻ follow μ and Q softly. Plain DDPG has one critic, no such noise, and no delay.
"""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from rollcast_common.data.spaces import Array, LeafKind, Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Algorithm, Diagnostics, Scalar
from rollcast_learner.algorithms.bootstrapping import (
    BootstrappingConfig,
    RewardScale,
    TargetNetwork,
)
from rollcast_learner.buffers.base import ReplayConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, NonNegative, Positive
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.schedule import Schedule, constant
from rollcast_learner.models.actions import SAMPLE, is_bounded
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.deterministic import Deterministic

Share = Annotated[float, Field(gt=0, le=1)]

# Beyond this, tanh passes on so little gradient that a policy would stay at the bound for good.
_SATURATED = 3.0


class _Replay(ReplayConfig):
    batch_size: Count = 128
    """Transitions in each gradient step, on all learners together."""
    ratio: Positive = 0.5
    """Gradient steps for each step that is collected."""


class DDPGConfig(BootstrappingConfig):
    image_defaults: ClassVar[dict[str, Any]] = {"lr": constant(1e-4)}
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards", "twin_critics")

    name: Literal["ddpg"] = "ddpg"
    unroll_length: Count = 4
    """Actions of one env in each unroll."""
    batch_size: Count = 128
    """Fresh rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=2e-3, end=0)
    """Adam's learning rate, for the policy and the critics."""
    replay: _Replay = _Replay()
    """Its settings."""
    tau: Share = 0.01
    """The share of the way that the target networks move at each step of the policy."""
    noise: Literal["ou", "gaussian"] = "ou"
    """Each env's exploration: `ou` for Ornstein-Uhlenbeck, reset at each episode, or `gaussian`."""
    noise_scale: Schedule = constant(0.2)
    """Its σ, where the action's bounds are ±1."""
    noise_theta: Share = 0.15
    """Ornstein-Uhlenbeck's θ: the share of the noise that fades at each step."""
    twin_critics: bool = False
    """TD3: train two critics, and bootstrap from the lower."""
    policy_delay: Count = 1
    """TD3 (2): steps of the critics for each step of the policy and the targets."""
    target_noise: NonNegative = 0.0
    """TD3 (0.2): the σ of noise on the action that a target bootstraps from."""
    target_noise_clip: Positive = 0.5
    """The most of that noise."""

    @model_validator(mode="before")
    @classmethod
    def _replay_is_on(cls, values: Any) -> Any:
        on = isinstance(values, dict) and values.get("replay") is True
        return values | {"replay": {}} if on else values


class DDPG(Algorithm):
    Config = DDPGConfig
    supported_actions = "continuous actions with finite bounds"
    config: DDPGConfig
    policy: Deterministic

    def __init__(
        self, config: DDPGConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        if model.recurrent or model.custom:
            raise UsageError(
                "ddpg takes neither model.recurrent nor model.custom. For memory, use the "
                "frame_stack wrapper; for a network of your own, model.encoder."
            )
        self.needs = config.replay
        theta = config.noise_theta if config.noise == "ou" else None
        critics, training_exploration = 1 + config.twin_critics, config.noise_scale.end
        self.policy = Deterministic(spaces, model, critics, theta, training_exploration).to(device)
        self.returns = RewardScale(config).to(device)
        self.actor_optimizer = Optimizer(self.policy.actor, config.max_grad_norm)
        self.critic_optimizer = Optimizer(self.policy.critics, config.max_grad_norm)
        self.target = TargetNetwork(self.policy)
        self._of_policy: dict[str, Scalar] = {}

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        return all(leaf.kind is LeafKind.BOX and is_bounded(leaf) for leaf in spaces.action)

    def exploration(self, slots: range, progress: float) -> Array:
        return np.full(len(slots), self.config.noise_scale.at(progress), np.float32)

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        self.returns.observe(batch)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """[B]: what the value of each action that was taken should be."""
        config, target = self.config, self.target.network
        after = target.read({name: rows[1] for name, rows in batch.rows.observation.items()})
        action = target.actor(after).tanh()
        if config.target_noise:
            noise, most = torch.randn_like(action) * config.target_noise, config.target_noise_clip
            action = (action + noise.clamp(-most, most)).clamp(-1, 1)
        values: Tensor = target.critics(after, action).amin(0)
        return batch.reward[0] * self.returns.scale + batch.discounts(config.gamma)[0] * values

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config, policy, lr = self.config, self.policy, self.config.lr.at(progress)
        if (step := self.target.count_step()) == 0:
            self.target.follow()  # The weights may have come from another run since it was made.
        targets, weights = self.targets(batch), losses.mean_weights(batch.valid[0])

        read = policy.read({name: rows[0] for name, rows in batch.rows.observation.items()})
        values = policy.critics(read, batch.rows.extras[SAMPLE][0])
        value_loss = losses.mean((values - targets).square().mean(0), weights)
        grad_norm = self.critic_optimizer.minimize(value_loss, lr)

        if (step + 1) % config.policy_delay == 0:
            raw = policy.actor(read)
            policy_loss = -losses.mean(policy.critics.guide(read, raw.tanh()), weights)
            excess = (raw.abs() - _SATURATED).relu().square().sum(1)
            self.actor_optimizer.minimize(policy_loss + losses.mean(excess, weights), lr)
            self.target.follow(config.tau)
            self._of_policy = {"policy_loss": policy_loss.detach()}

        return lambda: {
            **self._of_policy,
            "value_loss": value_loss,
            "action_value": losses.mean(values[0], weights) / self.returns.scale,
            "explained_variance": losses.explained_variance(values[0], targets, weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
        }
