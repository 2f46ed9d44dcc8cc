"""IMPALA (Espeholt et al., 2018): one gradient step on each batch, corrected by V-trace."""

from typing import Any, ClassVar

from rollcast_learner.algorithms.base import Diagnostics, Scalar
from rollcast_learner.algorithms.policy_gradient import PolicyGradient, VTraceConfig
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, Positive
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.actions import LOG_PROB


class ImpalaConfig(VTraceConfig):
    image_defaults: ClassVar[dict[str, Any]] = {"lr": Schedule(start=6e-4, end=0)}

    name: str = "impala"
    unroll_length: Count = 32
    """Actions of one env in each unroll: the horizon of a value target."""
    batch_size: Count = 512
    """Rows in each update. A multiple of `unroll_length`."""
    clip_advantage_rho: Positive = 1.0
    """The most importance weight that a step gets in the policy gradient."""


class Impala(PolicyGradient):
    Config = ImpalaConfig
    static_update = True
    config: ImpalaConfig

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config = self.config
        self.observe(batch)
        predicted = self.predict(batch.rows)
        log_ratios = predicted.log_prob - batch.rows.extras[LOG_PROB]
        targets, _, advantages = self.estimate(
            batch,
            predicted,
            log_ratios,
            clip_rho=config.clip_rho,
            clip_c=config.clip_c,
            clip_advantage_rho=config.clip_advantage_rho,
        )
        diagnostics = self.gradient_step(batch, predicted, targets, advantages, progress)

        def with_kl() -> dict[str, Scalar]:
            kl = losses.approximate_kl(log_ratios * batch.valid)
            return diagnostics() | {"kl": losses.mean(kl, losses.mean_weights(batch.valid))}

        return with_kl
