"""The module through which every algorithm acts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rollcast_common.acting import Contract
from rollcast_common.spaces import Arrays


class ActingModule(nn.Module, ABC):
    """A policy that can be exported: a pure function of its inputs and its weights."""

    contract: Contract

    @abstractmethod
    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`contract.inputs` to `contract.outputs`, each with a first axis of rows."""

    def copy_weights(self) -> Arrays:
        return copy_arrays(self.state_dict())


def copy_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


class TorchPolicy:
    """Runs its own copy of a module on any device, so that acting never sees half an update."""

    def __init__(self, module: ActingModule, device: torch.device) -> None:
        self._module = copy.deepcopy(module).to(device).eval()
        self._device = device

    def load(self, weights: Arrays) -> None:
        self._module.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})

    @torch.inference_mode()
    def act(self, inputs: Arrays) -> Arrays:
        tensors = {name: torch.tensor(rows, device=self._device) for name, rows in inputs.items()}
        return {name: rows.cpu().numpy() for name, rows in self._module.act(tensors).items()}
