"""Checkpoints the optimizers that a user's algorithm takes from torch."""

import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core.component import Component


class TorchOptimizers(Component):
    """Saves the state of any `torch.optim` optimizers that a module or its parts hold."""

    def __init__(self, module: nn.Module) -> None:
        self._optimizers = {
            f"torch_optimizer/{path}/{name}/": value
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, torch.optim.Optimizer)
        }

    def get_data(self) -> Arrays:
        return {
            f"{prefix}{index}/{key}": value.cpu().numpy().copy()
            for prefix, optimizer in self._optimizers.items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
            if isinstance(value, Tensor)
        }

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        for prefix, optimizer in self._optimizers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for name, array in shards[0].items() if shards else ():
                if name.startswith(prefix):
                    index, key = name.removeprefix(prefix).split("/")
                    state.setdefault(int(index), {})[key] = torch.tensor(array)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
