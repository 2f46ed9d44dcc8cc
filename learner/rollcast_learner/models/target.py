"""Target networks, for algorithms that bootstrap from their own estimates."""

import copy
from typing import Generic, TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)


class TargetNetwork(nn.Module, Generic[Network]):
    """Holds `network`, a copy of a module that lags behind it, normalisers included.

    Create it after the module's `Optimizer`, which moves the module's weights in memory.
    """

    def __init__(self, source: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(source).requires_grad_(False).eval()
        self.network.zero_grad()
        # The count stays on the host, where it decides what is run.
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))
        theirs = source.state_dict()
        self._pairs = [(ours, theirs[name]) for name, ours in self.network.state_dict().items()]

    def count_step(self) -> int:
        """Counts a gradient step, and returns how many came before it. Checkpoints keep that."""
        return int(self.steps.add_(1)) - 1

    def update(self, tau: float = 1.0) -> None:
        """Moves the copy this share of the way to the source."""
        for ours, theirs in self._pairs:
            if tau < 1 and ours.is_floating_point():
                ours.lerp_(theirs, tau)
            else:
                ours.copy_(theirs)
