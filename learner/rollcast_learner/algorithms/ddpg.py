"""DDPG (Lillicrap et al., 2016), with the three changes of TD3 (Fujimoto et al., 2018) as options.

    y = r + γ min Q⁻(s', μ⁻(s') + noise)      for the critics
    maximise Q(s, μ(s))                       for the policy

μ⁻ and Q⁻ follow μ and Q softly. Plain DDPG has one critic, no such noise, and no delay.

This file uses only names that `rollcast` exports, so it also shows how to write your own.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import BootstrappingConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import ActionDistribution, ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import build_encoder
from rollcast_learner.models.layers import mlp, orthogonal
from rollcast_learner.models.normalizer import RewardScale
from rollcast_learner.models.preprocessing import Preprocessor
from rollcast_learner.models.target import TargetNetwork

Share = Annotated[float, Field(gt=0, le=1)]

# Beyond this, tanh passes on so little gradient that a policy would stay at the bound for good.
_SATURATED = 3.0


class DDPGReplayConfig(ReplayConfig):
    batch_size: PositiveInt = 128
    ratio: PositiveFloat = 0.5


class DDPGConfig(BootstrappingConfig):
    image_defaults: ClassVar[dict[str, Any]] = {"lr": Schedule(start=1e-4, end=1e-4)}
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards", "twin_critics")

    name: str = "ddpg"
    unroll_length: PositiveInt = 4
    """Actions of one env in each unroll."""
    batch_size: PositiveInt = 128
    """Fresh rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=2e-3, end=0)
    """Adam's learning rate, for the policy and the critics."""
    replay: DDPGReplayConfig = DDPGReplayConfig()
    """The replay buffer's settings."""
    tau: Share = 0.01
    """The share of the way that the target networks move at each step of the policy."""
    noise: Literal["ou", "gaussian"] = "ou"
    """Each env's exploration: `ou` for Ornstein-Uhlenbeck, reset at each episode, or `gaussian`."""
    noise_scale: Schedule = Schedule(start=0.2, end=0.2)
    """The σ of that noise, where the action's bounds are ±1."""
    noise_theta: Share = 0.15
    """Ornstein-Uhlenbeck's θ: the share of the noise that fades at each step."""
    twin_critics: bool = False
    """Train two critics, and bootstrap from the lower."""
    policy_delay: PositiveInt = 1
    """Steps of the critics for each step of the policy and the targets."""
    target_noise: NonNegativeFloat = 0.0
    """The σ of noise on the action that a target bootstraps from."""
    target_noise_clip: PositiveFloat = 0.5
    """The bound on that noise."""


class Critics(nn.Module):
    """MLPs that value an observation and an action. They share any CNN, or the user's encoder."""

    def __init__(self, features: Preprocessor, actions: int, count: int) -> None:
        super().__init__()
        self.encoder, size = build_encoder(features, hidden=())
        config = features.config
        sizes = (size + actions, *config.hidden)
        self.heads = nn.ModuleList()
        for _ in range(count):
            layers = mlp(sizes[0], sizes[1:], config.activation, config.value_layer_norm)
            self.heads.append(layers.append(orthogonal(nn.Linear(sizes[-1], 1), gain=1.0)))

    def forward(self, features: Any, action: Tensor) -> Tensor:
        """Returns each critic's values, [critics, N]."""
        inputs = torch.cat([self.encoder(features), action], dim=1)
        return torch.stack([head(inputs)[:, 0] for head in self.heads])

    def first(self, features: Any, action: Tensor) -> Tensor:
        """Returns the first critic's values, [N], with no gradient for the encoder."""
        with torch.no_grad():
            encoded = self.encoder(features)
        values: Tensor = self.heads[0](torch.cat([encoded, action], dim=1))
        return values[:, 0]


class DeterministicPolicy(ActingModule):
    """Acts with `tanh(actor(features))` plus noise, whose σ is the input `exploration`."""

    def __init__(self, spaces: Spaces, model: ModelConfig, config: DDPGConfig) -> None:
        super().__init__()
        self.training_exploration = config.noise_scale.end
        self._theta = config.noise_theta if config.noise == "ou" else None
        self.features = Preprocessor(spaces, model)
        self.actions = ActionHead(spaces)
        size = self.actions.outputs
        trunk, width = build_encoder(self.features)
        self.actor = nn.Sequential(trunk, orthogonal(nn.Linear(width, size), gain=0.01))
        self.critics = Critics(self.features, size, count=1 + config.twin_critics)
        state = {"noise": (size,)} if self._theta else {}
        self.declare(spaces, state=state, extras={"sample": (size,)}, normal_noise=size)

    def describe(self) -> Iterator[str]:
        yield from self.features.describe()
        yield f"{len(self.critics.heads)} critic(s) of the same size"

    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        noise, state = inputs["noise/normal"], {}
        if self._theta:  # Ornstein-Uhlenbeck: x ← (1 - θ) x + N(0, 1)
            noise = state["next_state/noise"] = (1 - self._theta) * inputs["state/noise"] + noise
        action = self.actor(self.features(inputs)).tanh() + inputs["exploration"][:, None] * noise
        return self.actions.to_env(RawAction(continuous=action.clamp(-1, 1))) | state


class DDPG(Algorithm):
    Config: ClassVar[type[DDPGConfig]] = DDPGConfig
    supported_actions = "continuous actions with finite bounds"
    config: DDPGConfig
    policy: DeterministicPolicy

    def __init__(
        self, config: DDPGConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        if model.recurrent or model.custom:
            raise UsageError(
                f"{config.name} takes neither model.recurrent nor model.custom. For memory, use "
                "sac or the frame_stack wrapper; for a network of your own, model.encoder."
            )
        self.needs = config.replay
        self.policy = DeterministicPolicy(spaces, model, config).to(device)
        self.returns = RewardScale(config.gamma, config.normalize_rewards).to(device)
        self.actor_optimizer = Optimizer(self.policy.actor, config.max_grad_norm)
        self.critic_optimizer = Optimizer(self.policy.critics, config.max_grad_norm)
        self.target = TargetNetwork(self.policy)
        self._policy_metrics: dict[str, Tensor] = {}

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        actions = ActionHead(spaces)
        return actions.bounded and not actions.uniform_noise

    @property
    def policy_optimizer(self) -> Optimizer:
        return self.actor_optimizer

    def action_distribution(self, rows: Rows) -> ActionDistribution:
        features = self.policy.features({name: r[0] for name, r in rows.observation.items()})
        mean = self.policy.actor(features).tanh()[None]
        return ActionDistribution(None, mean, torch.zeros_like(mean))

    def state_values(self, rows: Rows) -> Tensor:
        features = self.policy.features(rows.seen(slice(-1)).flat_observation())
        values: Tensor = self.policy.critics(features, self.policy.actor(features).tanh()).mean(0)
        return values.view(rows.length, -1) / self.returns.scale

    def exploration(self, slots: range, progress: float) -> np.ndarray[Any, Any]:
        return np.full(len(slots), self.config.noise_scale.at(progress), np.float32)

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if not batch.observed:
            self.returns.observe(batch)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Returns [B]: what the value of each action that was taken should be."""
        config, target = self.config, self.target.network
        after = target.features({name: rows[1] for name, rows in batch.rows.observation.items()})
        action = target.actor(after).tanh()
        if config.target_noise:
            noise, most = torch.randn_like(action) * config.target_noise, config.target_noise_clip
            action = (action + noise.clamp(-most, most)).clamp(-1, 1)
        values: Tensor = target.critics(after, action).amin(0)
        return batch.reward[0] * self.returns.scale + batch.discounts(config.gamma)[0] * values

    def update(self, batch: Batch, progress: Tensor | float) -> Diagnostics:
        config, policy, lr = self.config, self.policy, self.config.lr.at(progress)
        if (step := self.target.count_step()) == 0:
            self.target.update()  # The weights may have come from another run since it was made.
        targets, weights = self.targets(batch), losses.mean_weights(batch.valid[0])

        features = policy.features({name: rows[0] for name, rows in batch.rows.observation.items()})
        values = policy.critics(features, batch.rows.extras["extra/sample"][0])
        value_loss = losses.mean((values - targets).square().mean(0), batch.loss_weights()[0])
        grad_norm = self.critic_optimizer.minimize(value_loss, lr)
        if batch.keys is not None:
            self.priorities = (values.detach() - targets).abs().mean(0) * batch.valid

        if (step + 1) % config.policy_delay == 0:
            raw = policy.actor(features)
            policy_loss = -losses.mean(policy.critics.first(features, raw.tanh()), weights)
            excess = (raw.abs() - _SATURATED).relu().square().sum(1)
            self.actor_optimizer.minimize(policy_loss + losses.mean(excess, weights), lr)
            self.target.update(config.tau)
            self._policy_metrics = {"policy_loss": policy_loss.detach()}

        return lambda: {
            **self._policy_metrics,
            "value_loss": value_loss,
            "action_value": losses.mean(values[0], weights) / self.returns.scale,
            "explained_variance": losses.explained_variance(values[0], targets, weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
        }
