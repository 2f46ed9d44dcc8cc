"""The module through which every algorithm acts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.errors import UsageError

NOISE_STATE = "state/noise"
"""State that only exploration uses, and that neither training nor a greedy policy needs."""


class ActingModule(nn.Module, ABC):
    """A policy that can be exported: a pure function of its inputs and its weights."""

    contract: Contract
    training_exploration = 1.0
    """The `exploration` at which it acts as it did in training, where that is not scheduled."""

    @abstractmethod
    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`contract.inputs` to `contract.outputs`, each with a first axis of rows."""

    def describe(self) -> Iterator[str]:
        """Phrases for the log, on what was chosen and can be set."""
        yield type(self).__name__

    def copy_weights(self) -> Arrays:
        return copy_arrays(self.state_dict())


def copy_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    """Load a checkpoint's tensors, or say which one does not fit."""
    ours = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    saved = {name: array.shape for name, array in arrays.items()}
    if ours != saved:
        name = max(name for name in ours | saved if ours.get(name) != saved.get(name))
        raise UsageError(
            f"The checkpoint does not fit the model: {name} is {saved.get(name, 'absent')} there "
            f"and {ours.get(name, 'absent')} here. Has the model's code changed?"
        )
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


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
