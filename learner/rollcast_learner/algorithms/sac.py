"""Soft actor-critic (Haarnoja et al., 2018) for continuous, discrete and hybrid actions.

    y = r + γ (min Q⁻(s', π) + α · surplus(s'))      for the two critics
    maximise mean Q(s, π) + α · surplus(s)           for the policy
    minimise log α · surplus(s)                      for the temperature

The surplus is the policy's entropy less its target, so that the bonus pays neither for dragging an
episode out nor for ending it. Continuous parts are drawn from a Gaussian under tanh, and discrete
parts are averaged exactly (Christodoulou, 2019). Each kind has its own α. Only the critics train
the backbone, as in DrQ-v2 (Yarats et al., 2022). Until an episode has terminated, the target takes
the critics' mean in place of their minimum, as SimBa (Lee et al., 2025) does on tasks that cannot
fail.

This file uses only names that `rollcast` exports.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import BootstrappingConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core import collectives, losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import n_step_returns
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import ActionDistribution, ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.critics import Backbone, CriticEnsemble
from rollcast_learner.models.layers import mlp, orthogonal
from rollcast_learner.models.normalizer import RewardScale
from rollcast_learner.models.target import TargetNetwork

Share = Annotated[float, Field(gt=0, le=1)]

# The log deviation lies in this range, and the offset makes it begin near -0.3.
_LEAST_LOG_STD, _LOG_STD_RANGE, _LOG_STD_OFFSET = -5.0, 6.0, 1.3
_TEMPERATURE_SPEED = 3


class SACReplayConfig(ReplayConfig):
    capacity: PositiveInt = 1_000_000
    batch_size: PositiveInt = 128
    ratio: PositiveFloat = 1.0
    n_step: PositiveInt = 1
    sequence_length: PositiveInt = 16
    burn_in: NonNegativeInt = 8


class SACConfig(BootstrappingConfig):
    image_defaults: ClassVar[dict[str, Any]] = {"lr": Schedule(start=1e-4, end=1e-4)}
    model_defaults: ClassVar[dict[str, Any]] = {"hidden": (128, 128), "activation": "relu"}
    envs_per_actor: ClassVar[int] = 4
    sized_keys: ClassVar[tuple[str, ...]] = ("batch_size",)

    name: str = "sac"
    unroll_length: PositiveInt = 4
    batch_size: PositiveInt = 32
    """Fresh rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=2e-3, end=2e-4)
    """Adam's learning rate, for the policy and the critics. The temperature's is three times it."""
    replay: SACReplayConfig = SACReplayConfig()
    """The replay buffer's settings."""
    tau: Share = 0.02
    """The share of the way that the target critics move at each step of the policy."""
    pessimism: Annotated[float, Field(ge=0, le=1)] | None = None
    """How far the target lies from the critics' mean towards their minimum. Default: 0 until an
    episode has terminated, and then 1."""
    policy_delay: PositiveInt = 2
    """Steps of the critics for each step of the policy, the temperature and the targets."""
    initial_temperature: PositiveFloat = 0.1
    """α at first, in the units that `normalize_rewards` gives."""
    continuous_entropy: Annotated[float, Field(lt=math.log(2))] = -1.0
    """The target entropy of each continuous element, whose bounds are scaled to ±1."""
    discrete_entropy: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The target entropy of the discrete parts, as a share of the most that their mask allows."""


class SoftAction(NamedTuple):
    """What the critics need to value a policy in N states."""

    continuous: Tensor | None  # [N, Q], drawn so that it passes gradients on
    choices: Tensor | None  # [N, K, C], the probabilities
    entropy: Tensor  # [N, kinds]: of the discrete parts, if any, and then of the continuous ones
    surplus: Tensor  # [N, kinds]


class SoftPolicy(ActingModule):
    """The actor, with the critics and the temperature. Actors get only what `act` uses."""

    def __init__(self, spaces: Spaces, model: ModelConfig, temperature: float) -> None:
        super().__init__()
        self.backbone = Backbone(spaces, model)
        head, size = self.backbone.actions, self.backbone.size
        self.actor = mlp(size, model.hidden, model.activation)
        last = nn.Linear((size, *model.hidden)[-1], head.outputs + head.normal_noise)
        self.actor.append(orthogonal(last, gain=0.01))
        self.critics = CriticEnsemble(size, head, model.hidden)
        kinds = bool(head.uniform_noise) + bool(head.normal_noise)
        self.temperature = nn.ParameterDict({"log": torch.full((kinds,), math.log(temperature))})
        self.declare(
            spaces,
            state=self.backbone.state_shapes,
            extras={"sample": (head.normal_noise,)} if head.normal_noise else {},
            uniform_noise=head.uniform_noise,
            normal_noise=head.normal_noise,
        )

    def describe(self) -> Iterator[str]:
        yield from self.backbone.describe()
        yield "two critics of the same size"

    def distribution(self, hidden: Tensor, mask: Tensor | None) -> ActionDistribution:
        """Returns the policy before the tanh."""
        head, outputs, log_std = self.backbone.actions, self.actor(hidden), None
        if head.normal_noise:
            outputs, spread = outputs.split([head.outputs, head.normal_noise], dim=-1)
            log_std = (spread + _LOG_STD_OFFSET).sigmoid() * _LOG_STD_RANGE + _LEAST_LOG_STD
        return head.distribution(outputs, mask, log_std)

    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        hidden, state = self.backbone.step(inputs)
        raw = self.distribution(hidden, inputs.get("mask")).sample(inputs, inputs["exploration"])
        continuous = None if raw.continuous is None else raw.continuous.tanh()
        return self.backbone.act_outputs(RawAction(raw.discrete, continuous), state)


class SAC(Algorithm):
    Config = SACConfig
    static_update = True
    supported_actions = "finite bounds on continuous actions"
    config: SACConfig
    policy: SoftPolicy

    def __init__(
        self, config: SACConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        if model.custom:
            raise UsageError("sac does not take model.custom. Give your network as model.encoder.")
        self.needs = config.replay
        policy = self.policy = SoftPolicy(spaces, model, config.initial_temperature).to(device)
        self.returns = RewardScale(config.gamma, config.normalize_rewards).to(device)
        valuing = nn.ModuleDict({"backbone": policy.backbone, "critics": policy.critics})
        self.critic_optimizer = Optimizer(valuing, config.max_grad_norm)
        self.actor_optimizer = Optimizer(policy.actor, config.max_grad_norm)
        self.temperature_optimizer = Optimizer(policy.temperature, None)
        self.target = TargetNetwork(policy.critics)
        self.has_terminated = nn.Buffer(torch.zeros((), device=device))
        self._policy_metrics: dict[str, Tensor] = {}

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        return ActionHead(spaces).bounded

    @property
    def update_phase(self) -> Hashable:
        step = int(self.target.steps)
        return step == 0, (step + 1) % self.config.policy_delay == 0

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if not batch.observed:
            self.returns.observe(batch)
            collectives.sum_over_ranks(ended := (batch.terminated & batch.valid).sum().float())
            self.has_terminated.add_(ended).clamp_(max=1)

    @property
    def pessimism(self) -> Tensor | float:
        return self.has_terminated if self.config.pessimism is None else self.config.pessimism

    @property
    def policy_optimizer(self) -> Optimizer:
        return self.actor_optimizer

    def action_distribution(self, rows: Rows) -> ActionDistribution:
        with torch.no_grad():
            hidden = self.policy.backbone.unroll(rows)[0].unflatten(0, (rows.length, -1))
        policy = self.policy.distribution(hidden, None if rows.mask is None else rows.mask[:-1])
        return policy if policy.mean is None else replace(policy, mean=policy.mean.tanh())

    def state_values(self, rows: Rows) -> Tensor:
        hidden, policy = self.policy.backbone.unroll(rows)[0], self.action_distribution(rows)
        continuous = None if policy.mean is None else policy.mean.flatten(0, 1)
        choices = None if policy.log_probs is None else policy.log_probs.exp().flatten(0, 1)
        values: Tensor = self.policy.critics(hidden, continuous, choices).mean(0)
        return values.view(rows.length, -1) / self.returns.scale

    def soft_action(self, hidden: Tensor, mask: Tensor | None) -> SoftAction:
        policy = self.policy.distribution(hidden, None if mask is None else mask.flatten(0, 1))
        continuous, choices, entropies, surpluses = None, None, [], []
        if (log_probs := policy.log_probs) is not None:
            choices = log_probs.exp()
            entropies.append(-(choices * log_probs).sum((1, 2)))
            most = policy.allowed.sum(2).log().sum(1)
            surpluses.append(entropies[-1] - self.config.discrete_entropy * most)
        if (mean := policy.mean) is not None:
            raw, count = mean.addcmul(policy.log_std.exp(), torch.randn_like(mean)), mean.shape[1]
            continuous = raw.tanh()
            # The Gaussian's entropy, plus log(1 - tanh² u) = log 4 + 2 u - 2 softplus(2 u).
            varying = policy.log_std.add(raw - nn.functional.softplus(2 * raw), alpha=2).sum(1)
            entropies.append(varying + count * math.log(4 * math.sqrt(math.tau * math.e)))
            surpluses.append(entropies[-1] - self.config.continuous_entropy * count)
        return SoftAction(continuous, choices, torch.stack(entropies, 1), torch.stack(surpluses, 1))

    @torch.no_grad()
    def targets(self, batch: Batch, after: Tensor) -> Tensor:
        """Returns [T, B]: what the value of each action that was taken should be."""
        config, mask = self.config, batch.rows.mask
        action = self.soft_action(after, None if mask is None else mask[1:])
        values = self.target.network(after, action.continuous, action.choices)
        values = values.mean(0).lerp(values.amin(0), self.pessimism)
        values = values.addmv_(action.surplus, self.policy.temperature["log"].exp())
        rewards, discounts = batch.reward * self.returns.scale, batch.discounts(config.gamma)
        return n_step_returns(
            values.view_as(rewards), rewards, discounts, batch.valid, config.replay.n_step
        )

    def update(self, batch: Batch, progress: Tensor | float) -> Diagnostics:
        config, policy, lr = self.config, self.policy, self.config.lr.at(progress)
        if (step := self.target.count_step()) == 0:
            self.target.update()  # The weights may have come from another run since it was made.
        before, after = policy.backbone.unroll(batch.rows)
        targets = self.targets(batch, after).flatten()

        values = policy.critics(before, *self._taken(batch))
        errors = values - targets
        value_loss = losses.mean(errors.square().mean(0), batch.loss_weights())
        grad_norm = self.critic_optimizer.minimize(value_loss, lr)
        if batch.keys is not None:
            self.priorities = errors.detach().abs().mean(0).view_as(batch.valid) * batch.valid

        if (step + 1) % config.policy_delay == 0:
            self._improve_policy(batch, before.detach(), lr)
            self.target.update(config.tau)

        def diagnostics() -> dict[str, Tensor | float]:
            weights = losses.mean_weights(batch.valid)
            return {
                **self._policy_metrics,
                "value_loss": value_loss,
                "action_value": losses.mean(values.mean(0), weights) / self.returns.scale,
                "explained_variance": losses.explained_variance(values[0], targets, weights),
                "temperature": policy.temperature["log"].exp().mean(),
                "pessimism": self.pessimism,
                "grad_norm": grad_norm,
                "learning_rate": lr,
            }

        return diagnostics

    def _taken(self, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
        """Returns the batch's actions as the critics take them."""
        head = self.policy.backbone.actions
        action = head.from_env(batch.rows.action, batch.rows.extras)
        continuous = None if action.continuous is None else action.continuous.flatten(0, 1)
        if action.discrete is None:
            return continuous, None
        return continuous, head.as_features(RawAction(action.discrete)).flatten(0, 1)

    def _improve_policy(self, batch: Batch, hidden: Tensor, lr: Tensor | float) -> None:
        mask, weights = batch.rows.mask, losses.mean_weights(batch.valid).flatten()
        action = self.soft_action(hidden, None if mask is None else mask[:-1])
        values = self.policy.critics(hidden, action.continuous, action.choices, fixed=True)
        surplus, log_temperature = weights @ action.surplus, self.policy.temperature["log"]
        loss = -(values.mean(0) @ weights + surplus @ log_temperature.detach().exp())
        self.actor_optimizer.minimize(loss, lr)
        temperature_loss = log_temperature @ surplus.detach()
        self.temperature_optimizer.minimize(temperature_loss, lr * _TEMPERATURE_SPEED)
        entropy = action.entropy.detach().sum(1) @ weights
        self._policy_metrics = {"policy_loss": loss.detach(), "entropy": entropy}
