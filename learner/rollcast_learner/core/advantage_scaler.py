"""Gives advantages a deviation of 1, except where they are mostly the critic's error."""

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives, losses
from rollcast_learner.core.batch import Batch

# In each update, the rewards' range forgets this little of the widest that it has seen.
_RANGE_DECAY = 0.99


class AdvantageScaler(nn.Module):
    """Divides by the advantages' deviation, but by no less than a share of the rewards' range.

    Between rare rewards, scaling the critic's error up to 1 would narrow the policy at random.
    """

    def __init__(self, has_floor: bool) -> None:
        super().__init__()
        self._has_floor = has_floor
        if has_floor:
            self.reward_range = nn.Buffer(torch.zeros(()))

    def forward(self, advantages: Tensor, batch: Batch, share: Tensor | float) -> Tensor:
        """`share` takes the rewards' range to the floor, in the units of the advantages."""
        weights = losses.mean_weights(batch.valid)
        if not self._has_floor:
            return losses.standardize(advantages, weights)
        typical = losses.mean(batch.reward, weights)
        low, high = torch.aminmax(torch.where(batch.valid, batch.reward, typical))
        seen = collectives.mean_over_ranks(high - low)
        self.reward_range.copy_(torch.maximum(seen, self.reward_range * _RANGE_DECAY))
        return losses.standardize(advantages, weights, share * self.reward_range)
