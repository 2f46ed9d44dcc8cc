"""The base of the actor-critic algorithms: their model, optimizer and V-trace estimates."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from pydantic import model_validator
from torch import Tensor

from rollcast_common.data.spaces import Spaces
from rollcast_learner.algorithms.base import Algorithm, Scalar
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.episodes import WholeEpisodes
from rollcast_learner.core import losses
from rollcast_learner.core.advantage_scaler import AdvantageScaler
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.config.rudder import RudderConfig
from rollcast_learner.core.config.section import Count, Fraction, NonNegative, Positive, is_auto
from rollcast_learner.core.horizon import HIGHEST_GAMMA, Horizon
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import VTrace, vtrace
from rollcast_learner.core.schedule import Schedule, constant
from rollcast_learner.models.actions import ActionDistribution
from rollcast_learner.models.actor_critic import ActorCritic, Prediction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.custom import train_in_eval_mode
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.standard import actor_critic


class PolicyGradientConfig(AlgoConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = (
        "normalize_rewards",
        "optimizer",
        "has_advantage_floor",
    )
    sized_keys: ClassVar[tuple[str, ...]] = ("unroll_length", "batch_size", "lr")

    optimizer: Literal["adam", "muon"] = "adam"
    """With `muon`, the hidden layers get Muon, and all other weights Adam."""
    muon_weight_decay: NonNegative = 0.0
    """Each step shrinks the weights that Muon trains by this share, times the learning rate, down
    to a third of their first size."""
    gae_lambda: Fraction = 0.95
    """λ of V-trace, which is GAE's when the data is on-policy."""
    entropy: Schedule = constant(0.01)
    """The weight of the entropy bonus."""
    entropy_max_std: Positive | None = None
    """The bonus stops widening a continuous action at this deviation, where its bounds are ±1."""
    value_weight: NonNegative = 0.5
    """The weight of the value function's squared error."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this."""
    normalize_rewards: bool = True
    """Learn in units of the returns' running deviation, so the rewards' scale does not matter."""
    normalize_advantages: bool = False
    """Give each batch's advantages a mean of 0 and a deviation of 1."""
    advantage_floor: NonNegative = 0.0
    """Advantages are never scaled up from a deviation below this share of the rewards' recent
    range."""
    microbatches: Count = 1
    """Accumulate each gradient over this many parts: the same result, in less memory."""
    whole_episodes: bool = False
    """Train on episodes once they have ended, so that no target stops at the end of an unroll."""
    max_episode_length: Count = 1000
    """With whole episodes: one that is still going after this many steps is trained on in parts."""

    @property
    def trains_on_episodes(self) -> bool:
        return self.whole_episodes

    @property
    def has_advantage_floor(self) -> bool:
        return self.advantage_floor > 0

    @property
    def can_follow_fleet(self) -> bool:
        """Batches of whole episodes have no unrolls to shorten, so they keep the default sizes."""
        return not self.trains_on_episodes


class VTraceConfig(PolicyGradientConfig):
    """The settings of PPO and IMPALA, which correct for lag."""

    fixed_keys: ClassVar[tuple[str, ...]] = (*PolicyGradientConfig.fixed_keys, "rudder_units")
    # A bonus would keep the Gaussian wider than precise control allows.
    continuous_defaults: ClassVar[dict[str, Any]] = {"entropy": 0}
    model_defaults: ClassVar[dict[str, Any]] = {"activation": "elu", "value_layer_norm": True}
    fits_model: ClassVar[bool] = True
    first_defaults: ClassVar[dict[str, Any]] = {
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "advantage_floor": 0,
        "entropy_max_std": None,
    }

    gamma: Fraction = HIGHEST_GAMMA
    """The discount. With `auto`, it rises from 0.95 to 0.995 over 60,000 steps, but 1 / (1 - γ)
    stays within the mean number of steps between truncations. Under `defaults: 1`, it is 0.99."""
    gae_lambda: Fraction = 0.9
    advantage_floor: NonNegative = 0.02
    entropy_max_std: Positive | None = 1.0

    clip_rho: Positive = 1.0
    """V-trace's ρ̄: the most weight that a step's error gets in a value target."""
    clip_c: Positive = 1.0
    """V-trace's c̄: the most weight with which that error passes to the step before."""
    rudder: RudderConfig | None = None  # Only the trainer reads it, to build the transform.
    """Redistribute delayed rewards: `true`, or its settings. It implies `whole_episodes`."""

    @property
    def trains_on_episodes(self) -> bool:
        return self.whole_episodes or self.rudder is not None

    @property
    def adapts_gamma(self) -> bool:
        """False for any other default too: that of an edition, of images or of a subclass."""
        owner = next(c for c in type(self).mro() if "gamma" in inspect.get_annotations(c))
        is_default = owner is VTraceConfig and "gamma" not in self.model_fields_set
        return is_default and self.gamma == HIGHEST_GAMMA

    @property
    def rudder_units(self) -> int | None:
        """The only setting of RUDDER on which the shapes of its weights depend."""
        return self.rudder.units if self.rudder else None

    @model_validator(mode="before")
    @classmethod
    def _read_auto_gamma(cls, values: Any) -> Any:
        """A discount that is `auto` counts as not given."""
        if isinstance(values, dict) and is_auto(values.get("gamma")):
            return {key: value for key, value in values.items() if key != "gamma"}
        return values


class PolicyGradient(Algorithm):
    mixes_advantages = True
    config: PolicyGradientConfig
    policy: ActorCritic

    def __init__(
        self, config: PolicyGradientConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        self.policy = self.build_policy(spaces, model).to(device)
        # The ratio of its probabilities to an actor's must differ from 1 only by lag.
        train_in_eval_mode(self.policy)
        self.returns = Normalizer().to(device)
        """The units of the value head. They are the rewards' own unless `normalize_rewards`."""
        self.discount_horizon = Horizon().to(device) if config.adapts_gamma else None
        self.advantage_scaler = AdvantageScaler(config.has_advantage_floor).to(device)
        if config.has_advantage_floor:
            self.policy.zero_values()  # Until the first reward, there is then no advantage at all.
        muon = self.policy.hidden_weights() if config.optimizer == "muon" else []
        self.optimizer = Optimizer(
            self.policy, config.max_grad_norm, muon, config.muon_weight_decay
        )
        if config.trains_on_episodes:
            self.needs = WholeEpisodes(config.max_episode_length)

    def build_policy(self, spaces: Spaces, model: ModelConfig) -> ActorCritic:
        """Returns the network to train. A subclass may override it to build its own."""
        return actor_critic(spaces, model)

    def predict(self, rows: Rows) -> Prediction:
        return self.policy.predict(rows, self.config.microbatches)

    @property
    def policy_optimizer(self) -> Optimizer:
        return self.optimizer

    def action_distribution(self, rows: Rows) -> ActionDistribution:
        return self.policy.distribution(rows)

    def present_gamma(self) -> Scalar:
        """Returns the present γ: `gamma`, unless the run chooses it."""
        return self.discount_horizon.gamma if self.discount_horizon else self.config.gamma

    def scale_advantages(self, advantages: Tensor, batch: Batch) -> Tensor:
        """Applies `normalize_advantages` and its floor. Call it once in each update."""
        if not self.config.normalize_advantages:
            return advantages
        floor = self.config.advantage_floor * self.returns.scale
        scaled: Tensor = self.advantage_scaler(advantages, batch, floor)
        return batch.add_normalized(scaled)

    def state_values(self, rows: Rows) -> Tensor:
        value, units = self.predict(rows).value, self.returns
        return units.shift.addcdiv(value, units.scale) if self.config.normalize_rewards else value

    def entropy_bonus(self, policy: ActionDistribution) -> Tensor:
        """Returns each row's entropy, without what deviations beyond `entropy_max_std` add."""
        if (most := self.config.entropy_max_std) is None or not self.policy.contract.normal_noise:
            return policy.entropy()
        return policy.entropy() - (policy.log_std - math.log(most)).relu().sum(-1)

    def adaptive_metrics(self) -> dict[str, Scalar]:
        """Returns the present discount, and any floor under the advantages' deviation."""
        metrics, config = {"discount": self.present_gamma()}, self.config
        if config.normalize_advantages and config.has_advantage_floor:
            metrics["advantage_floor"] = config.advantage_floor * self.advantage_scaler.reward_range
        return metrics

    @torch.no_grad()
    def estimate(
        self, batch: Batch, predicted: Prediction, log_ratios: Tensor, **clips: float
    ) -> VTrace:
        """Returns value targets and advantages in the value head's units, which it also updates.

        Args:
            log_ratios: [T, B], log π/μ of each action. Zeros leave lag uncorrected.
            clips: The bounds that `vtrace` puts on those ratios.
        """
        if self.discount_horizon:
            self.discount_horizon.observe(batch)
        estimate, returns = self._vtrace(batch, predicted, log_ratios, **clips), self.returns
        if self.config.normalize_rewards:
            returns.update(estimate.targets.flatten(), batch.valid.flatten())
            estimate = VTrace(
                (estimate.targets - returns.shift) * returns.scale,
                estimate.advantages * returns.scale,
                estimate.weighted_advantages * returns.scale,
            )
        if not batch.extra_advantages:
            return estimate
        mix = batch.mix_unnormalized if self.config.normalize_advantages else batch.mix_advantages
        mixed = mix(estimate.advantages, returns.scale)
        ratios = log_ratios.exp().clamp(max=clips.get("clip_advantage_rho", 1.0))
        return VTrace(estimate.targets, mixed, ratios * mixed)

    def gradient_step(
        self, batch: Batch, now: Prediction, targets: Tensor, advantages: Tensor, progress: Scalar
    ) -> Callable[[], dict[str, Scalar]]:
        """Takes one step on the plain actor-critic loss, and returns its diagnostics."""
        config, weights = self.config, losses.mean_weights(batch.valid)
        lr, entropy_weight = config.lr.at(progress), config.entropy.at(progress)
        policy_loss = -losses.mean(advantages * now.log_prob, weights)
        value_loss = losses.mean((now.value - targets).square(), weights)
        entropy = losses.mean(self.entropy_bonus(now.policy), weights)
        loss = policy_loss + config.value_weight * value_loss - entropy_weight * entropy
        grad_norm = self.optimizer.minimize(loss, lr)
        return lambda: {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            **self.policy.actions.exploration_metrics(now.policy, batch.rows.extras, weights),
            "explained_variance": losses.explained_variance(now.value, targets, weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
            **self.adaptive_metrics(),
        }

    def policy_gradients(self, batch: Batch, parts: int) -> Tensor:
        """Returns [parts, weights]: the policy gradient of each equal part of the columns.

        It trains nothing. Sizing estimates the gradient noise scale from the result.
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

    def _vtrace(
        self, batch: Batch, predicted: Prediction, log_ratios: Tensor, **clips: float
    ) -> VTrace:
        """Returns V-trace in the rewards' own units."""
        config, returns = self.config, self.returns
        value, bootstrap = predicted.value, predicted.bootstrap
        if config.normalize_rewards:
            value, bootstrap = (returns.shift.addcdiv(v, returns.scale) for v in (value, bootstrap))
        return vtrace(
            value,
            bootstrap,
            batch.reward,
            batch.discounts(self.present_gamma()),
            log_ratios,
            batch.valid,
            config.gae_lambda,
            **clips,
        )
