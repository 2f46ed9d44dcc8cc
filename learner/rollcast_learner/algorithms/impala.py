"""IMPALA (Espeholt et al., 2018): one gradient step on each batch, corrected by V-trace.

A step that turns out to have moved the policy further than `max_kl` is partly taken back.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from rollcast_learner.algorithms.base import Diagnostics, Scalar
from rollcast_learner.algorithms.policy_gradient import PolicyGradient, VTraceConfig
from rollcast_learner.core import collectives, losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, Positive
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.actions import LOG_PROB

# A step's KL is measured on one of this many parts of the batch.
_KL_PARTS = 4


class ImpalaConfig(VTraceConfig):
    first_defaults: ClassVar[dict[str, Any]] = VTraceConfig.first_defaults | {
        "max_kl": None,
        "lr": Schedule(start=1e-3, end=0),
    }
    image_defaults: ClassVar[dict[str, Any]] = first_defaults | {"lr": Schedule(start=6e-4, end=0)}

    name: str = "impala"
    unroll_length: Count = 32
    """Actions of one env in each unroll: the horizon of a value target."""
    batch_size: Count = 512
    """Rows in each update. A multiple of `unroll_length`."""
    lr: Schedule = Schedule(start=3e-3, end=0)
    clip_advantage_rho: Positive = 1.0
    """The most importance weight that a step gets in the policy gradient."""
    max_kl: Positive | None = 0.01
    """A gradient step that moves the policy further than this is shortened to about this."""


class Impala(PolicyGradient):
    Config = ImpalaConfig
    static_update = True
    config: ImpalaConfig

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config = self.config
        self.observe(batch)
        predicted = self.predict(batch.rows)
        log_ratios = predicted.log_prob - batch.rows.extras[LOG_PROB]
        targets, advantages, weighted = self.estimate(
            batch,
            predicted,
            log_ratios,
            clip_rho=config.clip_rho,
            clip_c=config.clip_c,
            clip_advantage_rho=config.clip_advantage_rho,
        )
        if config.normalize_advantages:
            ratios = log_ratios.detach().exp().clamp(max=config.clip_advantage_rho)
            weighted = ratios * self.scale_advantages(advantages, batch)
        before = self.optimizer.flat[0].clone() if config.max_kl else None
        diagnostics = self.gradient_step(batch, predicted, targets, weighted, progress)
        share: Scalar = 1.0
        if before is not None:
            share = self._shorten_step(batch, predicted.log_prob, before)

        def with_kl() -> dict[str, Scalar]:
            kl = losses.approximate_kl(log_ratios * batch.valid)
            metrics = diagnostics()
            return metrics | {
                "kl": losses.mean(kl, losses.mean_weights(batch.valid)),
                "learning_rate": metrics["learning_rate"] * share,
            }

        return with_kl

    @torch.no_grad()
    def _shorten_step(self, batch: Batch, old_log_prob: Tensor, old_weights: Tensor) -> Tensor:
        """Returns the share of the step that stays. KL grows with the square of a step."""
        new_log_prob = self.predict(batch.rows.split(_KL_PARTS)[0]).log_prob
        columns = new_log_prob.shape[1]
        valid = batch.valid[:, :columns]
        log_ratios = (new_log_prob - old_log_prob[:, :columns]) * valid
        # Unlike `approximate_kl`, this estimate is not ruled by one action that became likelier.
        kl = losses.mean(log_ratios.square() / 2, losses.mean_weights(valid))
        assert self.config.max_kl
        share: Tensor = (self.config.max_kl / collectives.mean_over_ranks(kl)).sqrt()
        share = share.nan_to_num(nan=1, posinf=1).clamp(max=1)
        self.optimizer.flat[0].lerp_(old_weights, 1 - share)
        return share
