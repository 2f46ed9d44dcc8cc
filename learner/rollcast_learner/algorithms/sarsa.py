"""One-step Sarsa (Mnih et al., 2016): the values of the policy that acts, random actions and all.

    y[t] = r[t] + γ Q⁻(s[t+1], a[t+1])

a[t+1] is the action that was really taken. An unroll is cut before its last row is acted on, so
there alone the target is the expectation over that action.
"""

import torch
from torch import Tensor

from rollcast_learner.algorithms.value_based import NEXT, ValueBased, ValueBasedConfig
from rollcast_learner.core.batch import Batch
from rollcast_learner.models.epsilon_greedy import EPSILON


class SarsaConfig(ValueBasedConfig):
    name: str = "sarsa"


class Sarsa(ValueBased):
    Config = SarsaConfig

    def targets(self, batch: Batch, rewards: Tensor, discounts: Tensor) -> Tensor:
        rows = batch.rows
        values = self.target.network.values(rows, NEXT)
        taken = values.of(self.policy.choices(rows).roll(-1, 0))
        greedy = values.of(self.policy.values(rows, NEXT).best())
        expected = greedy.lerp(values.mean(), rows.extras[EPSILON])
        return rewards + discounts * torch.where(batch.fresh[NEXT], taken, expected)
