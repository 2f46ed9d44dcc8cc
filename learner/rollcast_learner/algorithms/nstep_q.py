"""n-step Q-learning (Mnih et al., 2016, algorithm S2).

    y[t] = r[t] + γ r[t+1] + … + γⁿ max Q⁻(s[t+n], ·)

n reaches to the end of the unroll, or with replay is `replay.n_step`, and stops at an episode's
end. As in the paper, nothing corrects for the random actions on the way.
"""

from torch import Tensor

from rollcast_learner.algorithms.value_based import QLearning, QLearningConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count
from rollcast_learner.core.returns import n_step_returns


class _Replay(ReplayConfig):
    n_step: Count = 3


class NStepQConfig(QLearningConfig):
    name: str = "nstep-q"
    unroll_length: Count = 8
    """Actions of one env in each unroll. Without replay, that is the largest n."""
    replay: _Replay | None = None
    """Learn from replay and not from each fresh batch: `true`, or its settings."""


class NStepQ(QLearning):
    Config = NStepQConfig

    def targets(self, batch: Batch, rewards: Tensor, discounts: Tensor) -> Tensor:
        return n_step_returns(self.best_next_values(batch), rewards, discounts, batch.valid)
