"""The base of the transforms that pay a reward of their own, and the weight of the env's."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Tensors
from rollcast_learner.core.config.curiosity import BonusConfig
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import vtrace
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actions import ActionHead
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import build_encoder
from rollcast_learner.models.layers import orthogonal
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.preprocessing import EncoderInputs, Preprocessor
from rollcast_learner.transforms.base import BatchTransform

_LAMBDA = 0.95
# A bonus shrinks as its network learns, so its statistics remember only about this many rows.
_REMEMBERED_ROWS = 50_000


class RewardWeight(BatchTransform):
    def __init__(self, policy: ActingModule, device: torch.device, weight: float) -> None:
        super().__init__(policy, device)
        self._weight = weight

    def forward(self, batch: Batch, progress: float) -> Batch:
        return batch.with_rewards(batch.reward * self._weight)


class RecentNormalizer(Normalizer):
    def update(self, rows: Tensor, counted: Tensor) -> None:
        super().update(rows, counted)
        self.count.clamp_(max=_REMEMBERED_ROWS)


class Bonus(BatchTransform):
    """Pays what a subclass's `learn` returns.

    If the algorithm takes advantages, the bonus has a critic and a discount of its own. Otherwise
    it is added to the rewards.
    """

    episodic = False
    """If false, its value runs on across an episode's end, so that ending one costs no bonus."""
    critic_steps = 2

    def __init__(
        self,
        policy: ActingModule,
        device: torch.device,
        config: BonusConfig,
        model: ModelConfig,
        reward_unit: Callable[[], Tensor | float] | None,
    ) -> None:
        """`reward_unit` returns the usual size of a reward. It is None to pay by advantages."""
        super().__init__(policy, device)
        self.config, self._reward_unit = config, reward_unit
        own = ModelConfig(
            hidden=config.hidden, activation="relu", cnn=model.cnn, image_layout=model.image_layout
        )
        self.features = Preprocessor(policy.acting_spaces(policy.contract.spaces), own).to(device)
        self.actions = ActionHead(policy.contract.spaces).to(device)
        self.actions.requires_grad_(False)
        self.env_weight = 1.0
        """The weight that the env's reward should have, if normalisation has undone it."""
        self.metrics: dict[str, Tensor] = {}
        if not reward_unit:
            self.critic = self.network(1, gain=0)
            self.returns = RecentNormalizer().to(device)
            self.advantages = RecentNormalizer().to(device)
            self.critic_optimizer = Optimizer(self.critic, max_grad_norm=1.0)

    @abstractmethod
    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        """Returns each step's bonus, [T, B] and about 1 in size, and then learns from the batch.

        Args:
            inputs: The features of all (T + 1) · B observations.
        """

    def network(self, outputs: int, gain: float = 1.0) -> nn.Sequential:
        """Returns a new network from the features of observations to this many numbers each."""
        encoder, size = build_encoder(self.features)
        return nn.Sequential(encoder, orthogonal(nn.Linear(size, outputs), gain)).to(self.device)

    def action_features(self, batch: Batch) -> Tensor:
        """Returns [T · B, features]. A continuous action counts as the env got it."""
        features = self.actions.as_features(
            self.actions.from_env(batch.rows.action, batch.rows.extras)
        )
        return (features.clamp(-1, 1) if self.actions.bounded else features).flatten(0, 1)

    def observe_fresh(self, batch: Batch) -> None:
        self.features.observe(batch.rows.flat_observation(), batch.fresh.flatten())

    def forward(self, batch: Batch, progress: float) -> Batch:
        observation: Tensors = batch.rows.flat_observation()
        inputs, weight = (
            self.features(observation),
            self.config.weight.at(progress) / self.env_weight,
        )
        bonus = self.learn(batch, inputs).detach() * batch.valid
        if batch.steps is not None:
            bonus = bonus * batch.steps
        if self._reward_unit:
            return batch.with_rewards(batch.reward + weight * self._reward_unit() * bonus)
        return batch.with_advantages(
            weight * self._advantages(batch, inputs, bonus), normalized=True
        )

    def diagnostics(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.metrics.items()}

    def _advantages(self, batch: Batch, inputs: EncoderInputs, bonus: Tensor) -> Tensor:
        """Returns GAE in units of its recent deviation, and trains the critic."""
        gamma, returns = self.config.gamma, self.returns
        valid, discounts = batch.valid, batch.discounts(gamma)
        if not self.episodic:
            valid, discounts = valid | batch.rows.first[1:], torch.full_like(bonus, gamma)
        values = self.critic(inputs).view_as(batch.rows.first)
        with torch.no_grad():
            raw = returns.shift.addcdiv(values, returns.scale)
            on_policy = torch.zeros_like(bonus)
            targets, advantages, _ = vtrace(
                raw[:-1], raw[-1], bonus, discounts, on_policy, valid, _LAMBDA
            )
            returns.update(targets.flatten(), valid.flatten())
            targets = (targets - returns.shift) * returns.scale
        weights = losses.mean_weights(valid)
        for step in range(self.critic_steps):
            values = self.critic(inputs).view_as(batch.rows.first) if step else values
            loss = losses.mean((values[:-1] - targets).square(), weights)
            self.critic_optimizer.minimize(loss, self.config.lr)
        self.advantages.update(advantages.flatten(), batch.valid.flatten())
        return self.advantages.forward(advantages) * batch.valid
