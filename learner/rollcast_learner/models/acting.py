"""The module through which every algorithm acts, and how to run one with torch."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import UNIFORM, Contract
from rollcast_common.data.spaces import Arrays, Spaces, Spec, key_path
from rollcast_common.errors import UsageError

Shapes: TypeAlias = Mapping[str, Sequence[int]]

NOISE_STATE = "state/noise"
"""State of this name only serves exploration, so replay and a greedy policy do without it."""


class ActingModule(nn.Module, ABC):
    """A policy as a pure function of its inputs and weights, so that it can be exported.

    A subclass calls `declare` when it is built, and defines `act`.
    """

    contract: Contract
    critic_only: tuple[str, ...] = ()
    """Keys of a Dict observation that are trained on, but that an exported policy does not take."""
    training_exploration = 1.0
    """The `exploration` input at which a saved policy acts as it did at the end of training."""

    def declare(
        self,
        spaces: Spaces,
        *,
        state: Shapes | None = None,
        extras: Shapes | None = None,
        uniform_noise: int = 0,
        normal_noise: int = 0,
    ) -> None:
        """Declares what `act` takes and returns, besides the observation and the action.

        Args:
            state: `act` gets each as `state/NAME`, zeroed for a new episode, and returns its next
                value as `next_state/NAME`. Shapes are those of one row.
            extras: `act` returns each as `extra/NAME`, and `update` finds it in `rows.extras`.
            uniform_noise: How many numbers from 0 to 1 each row gets as `noise/uniform`.
            normal_noise: How many standard normal numbers each row gets as `noise/normal`.
        """
        specs = _float_specs("state", state or {}), _float_specs("extra", extras or {})
        self.contract = Contract(spaces, *specs, uniform_noise, normal_noise)

    @abstractmethod
    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Maps `contract.inputs` to `contract.outputs`. Every tensor has a row for each agent."""

    def acting_spaces(self, spaces: Spaces) -> Spaces:
        """Returns the spaces without the `critic_only` parts of the observation."""
        keys = {leaf: next(iter(key_path(leaf.name)), None) for leaf in spaces.observation}
        if missing := [key for key in self.critic_only if key not in keys.values()]:
            raise UsageError(f"The observation has no key {missing[0]!r} for the critic: {spaces}")
        own = spaces.without_critic().observation
        if not (seen := tuple(leaf for leaf in own if keys[leaf] not in self.critic_only)):
            raise UsageError("Only the critic sees the observation. Leave a key for the policy.")
        return replace(spaces, observation=seen)

    def describe(self) -> Iterator[str]:
        """Yields phrases on the network's design, for the log and for `rollcast check-env`."""
        yield type(self).__name__

    def copy_weights(self) -> Arrays:
        return copy_arrays(self.state_dict())


def _float_specs(prefix: str, shapes: Shapes) -> tuple[Spec, ...]:
    return tuple(Spec(f"{prefix}/{k}", np.dtype(np.float32), tuple(v)) for k, v in shapes.items())


class TorchPolicy:
    """Runs its own copy of a module on the CPU, so that acting never sees half an update."""

    def __init__(self, module: ActingModule) -> None:
        self._module = copy.deepcopy(module).cpu().eval()

    def load(self, weights: Arrays) -> None:
        self._module.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})

    @torch.inference_mode()
    def act(self, inputs: Arrays) -> Arrays:
        outputs = self._module.act({name: torch.tensor(rows) for name, rows in inputs.items()})
        return {name: rows.numpy() for name, rows in outputs.items()}


def copy_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    """Loads a checkpoint's tensors. Raises `UsageError` with the name of one that does not fit."""
    ours = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    saved = {name: array.shape for name, array in arrays.items()}
    if ours != saved:
        name = max(name for name in ours | saved if ours.get(name) != saved.get(name))
        raise UsageError(
            f"The checkpoint does not fit the model: {name} is {saved.get(name, 'absent')} there "
            f"and {ours.get(name, 'absent')} here. Has the model's code changed?"
        )
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def example_inputs(contract: Contract, rows: int) -> Arrays:
    """Returns arbitrary inputs for `act` that lie within the spaces."""
    random = np.random.default_rng(rows)
    inputs = {
        spec.name: random.uniform(-1, 1, (rows, *spec.shape)).astype(spec.dtype)
        for spec in contract.inputs
        if spec.dtype.kind == "f"
    }
    for leaf in contract.spaces.observation:
        low, high = (bound.reshape(leaf.shape) for bound in leaf.bounds())
        values = random.uniform(-2, 2 if leaf.dtype.kind == "f" else 255, (rows, *leaf.seen_shape))
        inputs[leaf.name] = values.clip(low, high).astype(leaf.dtype)
    if contract.spaces.mask:
        inputs["mask"] = ~contract.spaces.mask.zeros(rows)
    if contract.uniform_noise:
        inputs[UNIFORM] = np.abs(inputs[UNIFORM])
    inputs["exploration"] = np.ones(rows, np.float32)
    return {spec.name: inputs[spec.name] for spec in contract.inputs}
