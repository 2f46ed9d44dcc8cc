"""Running statistics that are saved and published with the weights."""

from functools import reduce

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives

_CLIP = 10.0
# On a CPU, so many numbers are taken to double precision at a time.
_AT_ONCE = 1 << 20


class Normalizer(nn.Module):
    """Scales features by the mean and variance of all that `update` has seen."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.frozen = False
        """Whether `update` leaves the statistics as they are."""
        # Double precision, or a batch would stop making a difference after millions of rows.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.shift).mul_(self.scale).clamp_(-_CLIP, _CLIP)

    @torch.no_grad()
    def update(self, rows: Tensor, counted: Tensor) -> None:
        """Merge in those of `rows` [N, *shape] where `counted` [N] is true (Chan et al., 1979)."""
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
        self.count += added
        share = added / self.count.clamp(min=1)
        self.mean.addcmul_(gap, share)
        self.variance.lerp_(variance + (1 - share) * gap.square(), share)
        self.shift.copy_(self.mean)
        self.scale.copy_((self.variance + 1e-8).rsqrt())


def _pooled(count: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same for all ranks' rows together."""
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * count
    counts, first, second = collectives.sum_over_ranks(sums)
    mean, square = first / counts.clamp(min=1), second / counts.clamp(min=1)
    return counts.flatten()[0], mean, (square - mean.square()).clamp(min=0)
