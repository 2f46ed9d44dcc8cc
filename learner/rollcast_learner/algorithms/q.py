"""One-step Q-learning (Mnih et al., 2016, algorithm 1). With replay, it is DQN.

y[t] = r[t] + γ max Q⁻(s[t+1], ·)
"""

from torch import Tensor

from rollcast_learner.algorithms.value_based import QLearning, QLearningConfig
from rollcast_learner.core.batch import Batch


class QConfig(QLearningConfig):
    name: str = "q"


class Q(QLearning):
    Config = QConfig

    def targets(self, batch: Batch, rewards: Tensor, discounts: Tensor) -> Tensor:
        return rewards + discounts * self.best_next_values(batch)
