"""Target networks, for algorithms that bootstrap from their own estimates."""

import copy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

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
        # Each type of tensor is moved by one call, however many there are.
        self._groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        theirs = source.state_dict()
        for name, tensor in self.network.state_dict().items():
            copies, sources = self._groups.setdefault(tensor.dtype, ([], []))
            copies.append(tensor)
            sources.append(theirs[name])

    def count_step(self) -> int:
        """Counts a gradient step, and returns how many came before it. Checkpoints keep that."""
        return int(self.steps.add_(1)) - 1

    def update(self, tau: float = 1.0) -> None:
        """Moves the copy this share of the way to the source."""
        for dtype, (copies, sources) in self._groups.items():
            if tau < 1 and dtype.is_floating_point:
                torch._foreach_lerp_(copies, sources, tau)
            else:
                torch._foreach_copy_(copies, sources)


def step_counters(module: nn.Module) -> list[Tensor]:
    """Returns the `steps` of each target network in the module."""
    return [part.steps for part in module.modules() if isinstance(part, TargetNetwork)]
