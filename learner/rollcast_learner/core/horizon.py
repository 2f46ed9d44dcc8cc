"""The discount of a run that leaves `gamma` to be chosen."""

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch

_FIRST, _LONGEST, _SHORTEST = 20, 200, 10
_GROWING_STEPS = 60_000
HIGHEST_GAMMA = 1 - 1 / _LONGEST


class Horizon(nn.Module):
    """How many steps a value looks ahead: 1 / (1 - γ).

    It grows early in a run, so that a new critic first learns what follows soon. Where a time limit
    cuts episodes short, it stays within their length, since nothing beyond that is scored.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.truncations = nn.Buffer(torch.zeros((), dtype=torch.float64))

    @property
    def gamma(self) -> Tensor:
        grown = _FIRST + (_LONGEST - _FIRST) * self.steps / _GROWING_STEPS
        between_cuts = (self.steps + 1) / self.truncations  # Infinite without any.
        return (1 - 1 / torch.minimum(grown, between_cuts).clamp(_SHORTEST, _LONGEST)).float()

    def observe(self, batch: Batch) -> None:
        cut = torch.zeros_like(batch.valid) if batch.truncated is None else batch.truncated
        counts = torch.stack([batch.valid.sum(), (cut & batch.valid).sum()]).double()
        steps, truncations = collectives.sum_over_ranks(counts)
        self.steps.add_(steps)
        self.truncations.add_(truncations)
