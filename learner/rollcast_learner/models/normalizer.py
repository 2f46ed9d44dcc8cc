"""Running statistics that are saved and published with the weights."""

import math
from functools import reduce

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch

_CLIP = 10.0
# A CPU converts only this many numbers to double precision at a time, to save memory.
_AT_ONCE = 1 << 20


class Normalizer(nn.Module):
    """Scales features by the mean and variance of all that `update` has seen."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.frozen = False
        """If true, `update` leaves the statistics as they are."""
        # In single precision, a batch would stop making a difference after millions of rows.
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        self.variance = nn.Buffer(torch.ones(shape, dtype=torch.float64))
        self.shift = nn.Buffer(torch.zeros(shape))
        self.scale = nn.Buffer(torch.ones(shape))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.shift).mul_(self.scale).clamp_(-_CLIP, _CLIP)

    @torch.no_grad()
    def update(self, rows: Tensor, counted: Tensor) -> None:
        """Merges in the `rows` [N, *shape] where `counted` [N] is true (Chan et al., 1979)."""
        if self.frozen:
            return
        weights = counted.double()
        added = weights.sum()
        weights /= added.clamp(min=1)
        size = max(1, len(rows) if rows.is_cuda else _AT_ONCE // self.mean.numel())
        parts = [*zip(weights.split(size), rows.split(size), strict=True)]
        mean = reduce(torch.add, (share @ part.double() for share, part in parts))
        variance = reduce(
            torch.add, (share @ (part.double() - mean).square_() for share, part in parts)
        )
        gap = mean - self.mean
        if collectives.is_distributed():
            added, gap, variance = _pooled(added, gap, variance)
        self.count.add_(added)
        share = added / self.count.clamp(min=1)
        self.mean.addcmul_(gap, share)
        self.variance.lerp_(variance + (1 - share) * gap.square(), share)
        self.shift.copy_(self.mean)
        self.scale.copy_((self.variance + 1e-8).rsqrt())


class RewardScale(Normalizer):
    """Multiplying rewards by its `scale` gives values of about 1, whatever the rewards' size.

    The unit is the deviation of a discounted sum of independent rewards of the size seen so far.
    """

    def __init__(self, gamma: float, enabled: bool = True) -> None:
        super().__init__()
        self._enabled = enabled
        self._horizon = math.sqrt(1 / max(1 - gamma**2, 1e-3))

    def reward_unit(self) -> Tensor | float:
        """Returns the reward that, earned at every step, has a usual size after scaling."""
        return 1 / (self.scale * self._horizon) if self._enabled else 1.0

    def observe(self, batch: Batch) -> None:
        if self._enabled:
            self.update(batch.reward.flatten(), batch.valid.flatten())
            size = (self.variance + self.mean.square()).sqrt() * self._horizon
            self.scale.copy_(torch.where(size > 1e-30, 1 / size, 1))


def _pooled(count: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the count, mean and variance of all ranks' rows together."""
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * count
    counts, first, second = collectives.sum_over_ranks(sums)
    mean, square = first / counts.clamp(min=1), second / counts.clamp(min=1)
    return counts.flatten()[0], mean, (square - mean.square()).clamp(min=0)
