"""The discount of a run that leaves `gamma` to be chosen."""

import torch
from torch import Tensor, nn

from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch

_FIRST, _LONGEST, _SHORTEST = 20, 200, 10
_GROWING_STEPS = 60_000
# Each update forgets this little, so that the horizon follows a time limit that changes.
_KEPT = 0.997
HIGHEST_GAMMA = 1 - 1 / _LONGEST


class Horizon(nn.Module):
    """How many steps a value looks ahead: 1 / (1 - γ).

    It grows early in a run, so that a new critic first learns what follows soon. It stays within
    the mean number of steps from one truncation to the next, since a time limit ends the score.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.recent_steps = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.recent_truncations = nn.Buffer(torch.zeros((), dtype=torch.float64))

    @property
    def gamma(self) -> Tensor:
        grown = _FIRST + (_LONGEST - _FIRST) * self.steps / _GROWING_STEPS
        between_cuts = (self.recent_steps + 1e-3) / self.recent_truncations  # Infinite without any.
        return (1 - 1 / torch.minimum(grown, between_cuts).clamp(_SHORTEST, _LONGEST)).float()

    def observe(self, batch: Batch) -> None:
        cut = torch.zeros_like(batch.valid) if batch.truncated is None else batch.truncated
        counts = torch.stack([batch.valid.sum(), (cut & batch.valid).sum()]).double()
        steps, truncations = collectives.sum_over_ranks(counts)
        self.steps.add_(steps)
        self.recent_steps.mul_(_KEPT).add_(steps)
        self.recent_truncations.mul_(_KEPT).add_(truncations)
