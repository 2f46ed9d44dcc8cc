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
    lr: Schedule = Schedule(start=1e-3, end=0)
    """Adam's learning rate."""
    clip_advantage_rho: Positive = 1.0
    """The most importance weight that a step gets in the policy gradient."""


class Impala(PolicyGradient):
    Config = ImpalaConfig
    static_update = True
    config: ImpalaConfig

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        config = self.config
        lr, entropy_weight = (s.at(progress) for s in (config.lr, config.entropy))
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

        weights = losses.mean_weights(batch.valid)
        policy_loss = -losses.mean(advantages * predicted.log_prob, weights)
        value_loss = losses.mean((predicted.value - targets).square(), weights)
        entropy = losses.mean(predicted.policy.entropy(), weights)
        loss = policy_loss + config.value_weight * value_loss - entropy_weight * entropy
        grad_norm = self.optimizer.minimize(loss, lr)

        return lambda: {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.mean(losses.approximate_kl(log_ratios * batch.valid), weights),
            "explained_variance": losses.explained_variance(predicted.value, targets, weights),
            "grad_norm": grad_norm,
            "learning_rate": lr,
        }
