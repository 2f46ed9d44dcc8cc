"""The acting contract: the inputs that every policy takes, and the outputs that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from rollcast_common.data.spaces import Arrays, Spaces, Spec
from rollcast_common.data.steps import REWARD

Inference: TypeAlias = Literal["central", "local"]

UNIFORM = "noise/uniform"
NORMAL = "noise/normal"
EXPLORATION = Spec("exploration", np.dtype(np.float32), ())


def next_name(state: str) -> str:
    """Returns the name of the output that becomes this state input on the next step."""
    return f"next_{state}"


def history_name(leaf: str) -> str:
    """Returns the name of the array that holds a stacked leaf's older frames."""
    return f"history/{leaf}"


@dataclass(frozen=True)
class Contract:
    """Describes a policy well enough to run it without knowing its algorithm."""

    spaces: Spaces
    state: tuple[Spec, ...] = ()
    extras: tuple[Spec, ...] = ()
    uniform_noise: int = 0
    normal_noise: int = 0
    slow_noise: float = 0.0
    """The share of episodes in which most of the normal noise drifts from one row to the next."""

    @cached_property
    def inputs(self) -> tuple[Spec, ...]:
        spaces = self.spaces
        noise = {UNIFORM: self.uniform_noise, NORMAL: self.normal_noise}
        return (
            *(Spec(leaf.name, leaf.dtype, leaf.seen_shape) for leaf in spaces.observation),
            *([spaces.mask] if spaces.mask else []),
            REWARD,
            *self.state,
            *(Spec(name, np.dtype(np.float32), (size,)) for name, size in noise.items() if size),
            EXPLORATION,
        )

    @cached_property
    def outputs(self) -> tuple[Spec, ...]:
        next_state = (Spec(next_name(spec.name), spec.dtype, spec.shape) for spec in self.state)
        return (*self.spaces.action, *self.extras, *next_state)

    @cached_property
    def carried(self) -> tuple[Spec, ...]:
        """The arrays that a row needs from earlier rows: recurrent state and older frames."""
        history = (
            Spec(history_name(leaf.name), leaf.dtype, (leaf.stack - 1, *leaf.shape))
            for leaf in self.spaces.observation
            if leaf.stack
        )
        return (*self.state, *history)


class PolicyRunner(Protocol):
    """Maps `Contract.inputs` to `Contract.outputs`, with one row for each slot."""

    def load(self, weights: Arrays) -> None: ...

    def act(self, inputs: Arrays) -> Arrays: ...


@runtime_checkable
class GatheringRunner(PolicyRunner, Protocol):
    """A runner that copies its inputs anyway, so requests need not be concatenated for it."""

    def act_on_all(self, requests: Sequence[Arrays]) -> Arrays:
        """Returns the outputs for the rows of all requests, in order."""


@dataclass(frozen=True)
class OnnxGraph:
    """A policy as an ONNX graph, without the values of its weights."""

    onnx: bytes
    weights: tuple[Spec, ...]
    constant_weights: bool
    """True if the weights are external initializers, and False if they are inputs."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A policy's weights at one version. The arrays must not be modified."""

    version: int
    weights: Arrays
