"""What actor-critic algorithms share: the model, the optimiser and V-trace targets."""

from typing import ClassVar

import torch
from torch import Tensor

from rollcast_common.data.spaces import Arrays, Spaces
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.base import WholeEpisodes
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.section import Count, Fraction, NonNegative, Positive
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import VTrace, vtrace
from rollcast_learner.core.schedule import Schedule, constant
from rollcast_learner.models.actions import LOG_PROB
from rollcast_learner.models.actor_critic import ActorCritic, Prediction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.custom import train_in_eval_mode
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.standard import actor_critic
from rollcast_learner.transforms.rudder.transform import Rudder, RudderConfig


class PolicyGradientConfig(AlgoConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards",)
    sized_keys: ClassVar[tuple[str, ...]] = ("unroll_length", "batch_size", "lr")

    gae_lambda: Fraction = 0.95
    """λ of V-trace, which is GAE's when the data is on-policy."""
    entropy: Schedule = constant(0.01)
    """The weight of the entropy bonus."""
    value_weight: NonNegative = 0.5
    """The weight of the value function's squared error."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this."""
    normalize_rewards: bool = True
    """Learn in units of the returns' running deviation, so that the rewards' scale is no matter."""
    microbatches: Count = 1
    """Accumulate each gradient over this many parts: the same result, in less memory."""
    whole_episodes: bool = False
    """Train on episodes once they have ended, so that no target stops at the end of an unroll."""
    max_episode_length: Count = 1000
    """With whole episodes: one that is still going after this many steps is trained on in parts."""

    @property
    def can_follow_fleet(self) -> bool:
        """Batches of whole episodes have no unrolls to shorten, and keep the defaults."""
        return not (self.whole_episodes or getattr(self, "rudder", None))


class VTraceConfig(PolicyGradientConfig):
    """For the algorithms that correct for lag."""

    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards", "rudder_units")

    clip_rho: Positive = 1.0
    """V-trace's ρ̄: the most weight that a step's error gets in a value target."""
    clip_c: Positive = 1.0
    """V-trace's c̄: the most weight with which that error passes to the step before."""
    rudder: RudderConfig | None = None
    """Redistribute delayed rewards: `true`, or its settings. It implies `whole_episodes`."""

    @property
    def rudder_units(self) -> int | None:
        """All of RUDDER's settings that its weights depend on."""
        return self.rudder.units if self.rudder else None


class PolicyGradient(Algorithm):
    config: PolicyGradientConfig
    policy: ActorCritic

    def __init__(
        self, config: PolicyGradientConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.policy = actor_critic(spaces, model).to(device)
        # The ratio of its probabilities to an actor's must differ from 1 only by lag.
        train_in_eval_mode(self.policy)
        self.returns = Normalizer().to(device)
        """The units of the value head. The identity unless rewards are normalised."""
        self.optimizer = Optimizer(self.policy, config.max_grad_norm)
        if config.whole_episodes:
            self.needs = WholeEpisodes(config.max_episode_length)

    def observe(self, batch: Batch) -> None:
        """Update the observation normaliser. Call it first, so that the update fits its result."""
        self.policy.features.observe(batch.rows.flat_observation(), batch.fresh.flatten())

    def predict(self, rows: Rows) -> Prediction:
        return self.policy.predict(rows, self.config.microbatches)

    def policy_gradients(self, batch: Batch, parts: int) -> Tensor:
        """[parts, weights]: the policy gradient of each part of the columns. It trains nothing.

        `parts` must divide the columns.
        """
        with torch.no_grad():
            estimate = self._vtrace(batch, self.predict(batch.rows), torch.zeros_like(batch.reward))
            weights = losses.mean_weights(batch.valid)
            gains = losses.standardize(estimate.advantages, weights) * weights * parts
        trained = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        width, gradients = gains.shape[1] // parts, []
        for rows, gain in zip(batch.rows.split(parts), gains.split(width, 1), strict=True):
            objective = (self.predict(rows).log_prob * gain).sum()
            each = torch.autograd.grad(objective, trained, materialize_grads=True)
            gradients.append(torch.cat([gradient.flatten() for gradient in each]))
        return torch.stack(gradients)

    @torch.no_grad()
    def trace(
        self, batch: Batch, predicted: Prediction, log_ratios: Tensor, *clips: float
    ) -> VTrace:
        """`vtrace` of the predicted values, in the units of the value head."""
        estimate, returns = self._vtrace(batch, predicted, log_ratios, *clips), self.returns
        if not self.config.normalize_rewards:
            return estimate
        returns.update(estimate.targets.flatten(), batch.valid.flatten())
        return VTrace(
            (estimate.targets - returns.shift) * returns.scale,
            estimate.advantages * returns.scale,
            estimate.weighted_advantages * returns.scale,
        )

    def _vtrace(
        self, batch: Batch, predicted: Prediction, log_ratios: Tensor, *clips: float
    ) -> VTrace:
        """In the rewards' own units."""
        config, returns = self.config, self.returns
        value, bootstrap = predicted.value, predicted.bootstrap
        if config.normalize_rewards:
            value, bootstrap = (returns.shift.addcdiv(v, returns.scale) for v in (value, bootstrap))
        return vtrace(
            value,
            bootstrap,
            batch.reward,
            batch.discounts(config.gamma),
            log_ratios,
            batch.valid,
            config.gae_lambda,
            *clips,
        )


class VTracePolicyGradient(PolicyGradient):
    """One whose advantages are corrected for lag, and may be mixed with RUDDER's."""

    config: VTraceConfig

    def __init__(
        self, config: VTraceConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.rudder = None
        if config.rudder:
            self.rudder = Rudder(config.rudder, self.policy, config.microbatches, device)
            self.needs = WholeEpisodes(config.max_episode_length)

    @torch.no_grad()
    def estimate(
        self, batch: Batch, predicted: Prediction, clip_advantage_rho: float = 1
    ) -> VTrace:
        """V-trace under the predicted policy. Call it once for each batch: RUDDER learns here."""
        config = self.config
        log_ratios = predicted.log_prob - batch.rows.extras[LOG_PROB]
        estimate = self.trace(
            batch, predicted, log_ratios, config.clip_rho, config.clip_c, clip_advantage_rho
        )
        if not self.rudder:
            return estimate
        redistributed, share = self.rudder.advise(batch, self.policy)
        mixed = estimate.advantages.lerp(redistributed * self.returns.scale, share)
        return VTrace(
            estimate.targets, mixed, log_ratios.exp().clamp(max=clip_advantage_rho) * mixed
        )

    def rudder_diagnostics(self) -> dict[str, float]:
        return self.rudder.diagnostics if self.rudder else {}

    def get_data(self) -> Arrays:
        return self.rudder.get_data() if self.rudder else {}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        if self.rudder:
            self.rudder.set_data(shards, rank, ranks)
