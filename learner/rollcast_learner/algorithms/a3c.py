"""n-step advantage actor-critic: the update of A3C (Mnih et al., 2016, algorithm S3).

    A[t] = r[t] + γ r[t+1] + … + γⁿ V(s[t+n]) - V(s[t]),    n reaching to the end of the unroll

The paper's workers send gradients. Here actors send experience, and the learner takes one step on
each batch. Nothing corrects for the lag in between, as nothing there corrects for stale gradients.
"""

from typing import Any, ClassVar

import torch

from rollcast_learner.algorithms.base import Diagnostics, Scalar
from rollcast_learner.algorithms.policy_gradient import PolicyGradient, PolicyGradientConfig
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, Fraction
from rollcast_learner.core.schedule import Schedule


class A3CConfig(PolicyGradientConfig):
    image_defaults: ClassVar[dict[str, Any]] = {"lr": Schedule(start=6e-4, end=0)}

    name: str = "a3c"
    unroll_length: Count = 16
    """Actions of one env in each unroll: the largest n."""
    batch_size: Count = 256
    """Rows in each update. A multiple of `unroll_length`."""
    gae_lambda: Fraction = 1.0
    """GAE's λ. At 1, the targets are plain n-step returns."""


class A3C(PolicyGradient):
    Config = A3CConfig
    static_update = True

    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        self.observe(batch)
        predicted = self.predict(batch.rows)
        targets, advantages, _ = self.estimate(batch, predicted, torch.zeros_like(batch.reward))
        advantages = self.scale_advantages(advantages, batch)
        return self.gradient_step(batch, predicted, targets, advantages, progress)
