"""PPO with the decoupled objective (Hilton, Cobbe and Schulman, 2021), which stays sound under lag.

Three policies take part: μ collected the data, π_prox is the learner's at the start of the update,
and π is being optimised. The objective is

    (π_prox / μ) · min(r A, clip(r, 1 - ε, 1 + ε) A),    r = π / π_prox

with A from V-trace under π_prox. The clip so bounds the step that this update takes, however old
the data is. Without lag, μ = π_prox, and this is ordinary PPO with GAE.
"""

import math
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.base import Diagnostics, Scalar
from rollcast_learner.algorithms.policy_gradient import PolicyGradient, VTraceConfig
from rollcast_learner.core import collectives, losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, NonNegative, Positive
from rollcast_learner.core.schedule import Schedule, constant
from rollcast_learner.models.actions import LOG_PROB
from rollcast_learner.models.config import ModelConfig

_LONGEST = 400


class PPOConfig(VTraceConfig):
    first_defaults: ClassVar[dict[str, Any]] = VTraceConfig.first_defaults | {"optimizer": "adam"}
    image_defaults: ClassVar[dict[str, Any]] = first_defaults | {
        "epochs": 4,
        "minibatches": 4,
        "lr": Schedule(start=3e-4, end=0),
        "clip": 0.1,
    }
    small_image_defaults: ClassVar[dict[str, Any]] = {"muon_weight_decay": 0.3}
    sized_keys: ClassVar[tuple[str, ...]] = (*VTraceConfig.sized_keys, "epochs", "minibatches")

    name: str = "ppo"
    # With these two, steps stay long when nothing is left to learn. The clip bears that, whereas
    # IMPALA would wander off a solved task.
    optimizer: Literal["adam", "muon"] = "muon"
    normalize_advantages: bool = True
    epochs: Count = 8
    """Passes over each batch."""
    minibatches: Count = 1
    """Gradient steps in each pass."""
    lr: Schedule = Schedule(start=2e-3, end=0)
    """The learning rate."""
    clip: Schedule = constant(0.2)
    """ε: how far an update may usefully move an action's probability, as a share of it."""
    kl_penalty: NonNegative = 0.0
    """The weight of a penalty on the KL divergence from the policy at the start of the update."""
    max_kl: Positive | None = 0.02
    """The learning rate is lowered for as long as updates move the policy further than this."""
    value_clip: Positive | None = None
    """How far an update may usefully move a value, in the value head's units."""
    max_importance_weight: Positive = 2.0
    """The most weight that a step gets for having become likelier since it was collected."""
    entropy_by_length: bool = False
    """Divide `entropy` by the square root of the episodes' mean length, but by at most 20."""

    @property
    def self_play_defaults(self) -> dict[str, Any]:
        """With less entropy, a policy chases its own past in circles (Rudolph et al., 2025).

        One of n moves explains about 1/√n of how outcomes spread, so the bonus shrinks likewise.
        """
        is_given = "entropy" in self.model_fields_set
        return {} if is_given else {"entropy": 0.2, "entropy_by_length": True}

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.minibatches > self.batch_size:
            raise ValueError(f"minibatches should be at most batch_size ({self.batch_size})")
        return self


class PPO(PolicyGradient):
    Config = PPOConfig
    static_update = True
    config: PPOConfig

    def __init__(
        self, config: PPOConfig, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__(config, model, spaces, device)
        if self.policy.contract.state and config.minibatches > config.batch_columns:
            raise UsageError(
                f"A recurrent model's minibatches are whole unrolls, so algo.minibatches should be "
                f"at most batch_size / unroll_length ({config.batch_columns})."
            )
        self.lr_share = nn.Buffer(torch.ones((), device=device))

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config = self.config
        clip, entropy_weight = config.clip.at(progress), config.entropy.at(progress)
        if config.entropy_by_length:
            entropy_weight = entropy_weight * _mean_length(batch).clamp(1, _LONGEST).rsqrt()
        adapts_lr = config.max_kl is not None and config.epochs * config.minibatches > 1
        lr = config.lr.at(progress) * self.lr_share if adapts_lr else config.lr.at(progress)
        self.observe(batch)

        # Without minibatches, π is still π_prox in the first pass, so one forward pass serves both.
        full_batch = config.minibatches == 1
        with torch.set_grad_enabled(full_batch):
            proximal = self.predict(batch.rows)
        old_log_prob, old_value = proximal.log_prob.detach(), proximal.value.detach()
        log_importance = old_log_prob - batch.rows.extras[LOG_PROB]
        targets, advantages, _ = self.estimate(
            batch, proximal, log_importance, clip_rho=config.clip_rho, clip_c=config.clip_c
        )
        batch_weights = losses.mean_weights(batch.valid)
        advantages = self.scale_advantages(advantages, batch)
        advantages *= log_importance.clamp_(max=math.log(config.max_importance_weight)).exp_()

        for epoch in range(config.epochs):
            for select in batch.minibatches(config.minibatches):
                unchanged = full_batch and not epoch
                now = proximal if unchanged else self.predict(batch.rows.select(select))
                valid = select(batch.valid)
                weights = batch_weights if full_batch else losses.mean_weights(valid)
                log_ratios = (now.log_prob - select(old_log_prob)) * valid
                gains = losses.clipped_surrogate(log_ratios.exp(), select(advantages), clip)
                errors = losses.value_errors(
                    now.value, select(targets), select(old_value), config.value_clip
                )

                loss = errors * config.value_weight - gains
                if not config.entropy.is_zero:
                    loss = loss - entropy_weight * self.entropy_bonus(now.policy)
                if config.kl_penalty:
                    loss = loss + config.kl_penalty * losses.approximate_kl(log_ratios)
                grad_norm = self.optimizer.minimize(losses.mean(loss, weights), lr)

        if adapts_lr and config.max_kl:
            # The clip alone does not hold a policy whose deviation has become small. KL grows with
            # the square of the step; the share falls fast and recovers slowly.
            kl = losses.mean(losses.approximate_kl(log_ratios.detach()), weights).nan_to_num(1)
            room = config.max_kl / collectives.mean_over_ranks(kl).clamp(min=1e-9)
            self.lr_share.mul_(room.sqrt().clamp(0.5, 1.1)).clamp_(0.01, 1)

        extras = batch.rows.extras
        return lambda: {
            "policy_loss": -losses.mean(gains, weights),
            "value_loss": losses.mean(errors, weights),
            **self.policy.actions.exploration_metrics(proximal.policy, extras, batch_weights),
            "kl": losses.mean(losses.approximate_kl(log_ratios), weights),
            "clip_share": losses.mean((log_ratios.expm1().abs() > clip).float(), weights),
            "explained_variance": losses.explained_variance(old_value, targets, batch_weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
            **self.adaptive_metrics(),
        }


def _mean_length(batch: Batch) -> Tensor:
    """Returns the batch's steps for each episode that begins in it."""
    begun = (batch.rows.first[: len(batch.valid)] & batch.valid).sum()
    return batch.valid.sum() / begun.clamp(min=1)
