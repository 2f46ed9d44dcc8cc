"""The layers and recurrent cores of the built-in networks, and small helpers for tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_learner.core.batch import Tensors
from rollcast_learner.core.recording import is_recording

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

# Below this many values, the detour through numpy costs more than it saves.
_NUMPY_TANH_SIZE = 1 << 16
T = TypeVar("T")


class _NumpyTanh(torch.autograd.Function):
    """torch takes its tanh from MKL, which leaves most of an AMD processor's vector units idle."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        array = values.detach().numpy()
        np.tanh(array, out=array)
        return values

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.mark_dirty(*inputs)
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(*gradients, *ctx.saved_tensors)


class Tanh(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        # numpy has only one thread, and an exporter would not see what it does.
        use_numpy = (
            values.is_cpu
            and not is_recording()
            and values.dtype == torch.float32
            and values.numel() >= _NUMPY_TANH_SIZE
            and torch.get_num_threads() == 1
        )
        tanh: Callable[[Tensor], Tensor] = _NumpyTanh.apply if use_numpy else torch.tanh_
        return tanh(values)


# They work in place where the gradient allows it, since a large batch is bound by memory.
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "elu": partial(nn.ELU, inplace=True),
    "silu": nn.SiLU,
}


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """Gives the layer orthogonal weights of this gain and a bias of zero, and returns it."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(
    inputs: int, hidden: Sequence[int], activation: str, layer_norm: bool = False
) -> nn.Sequential:
    """Returns linear layers of the `hidden` sizes, each followed by the activation."""
    layers = nn.Sequential()
    for size in hidden:
        norm = [nn.LayerNorm(size)] if layer_norm else []
        layers.extend([orthogonal(nn.Linear(inputs, size)), *norm, _ACTIVATIONS[activation]()])
        inputs = size
    return layers


def constant_buffer(tensor: Tensor) -> Tensor:
    """Returns a buffer that moves with its module, but is neither saved nor published."""
    return nn.Buffer(tensor, persistent=False)


def join(parts: list[Tensor]) -> Tensor:
    """Concatenates along the last axis, without a copy if there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def split(rows: Tensor, sizes: list[int]) -> list[Tensor]:
    return [rows] if len(sizes) == 1 else list(rows.split(sizes, dim=-1))


def scan(
    step: Callable[[int, Tensors], tuple[T, Tensors]], first: Tensor, state: Tensors
) -> list[T]:
    """Calls `step(t, state)` for each row of `first` [T, B], with zeros where an episode begins."""
    outputs = []
    for t, keep in enumerate((~first).float()):
        state = {name: s * keep.view(-1, *[1] * (s.ndim - 1)) for name, s in state.items()}
        output, state = step(t, state)
        outputs.append(output)
    return outputs


class RecurrentCore(nn.Module):
    """An `lstm` or a `gru`. Its state is called `NAME_h` and, for an LSTM, also `NAME_c`.

    It takes one step at a time, so that an episode can begin at any row.
    """

    def __init__(self, kind: str, inputs: int, size: int, name: str) -> None:
        super().__init__()
        self.size = size
        self._lstm = kind == "lstm"
        gates = size * (4 if self._lstm else 3)
        self.from_input = orthogonal(nn.Linear(inputs, gates), gain=1.0)
        self.from_state = orthogonal(nn.Linear(size, gates), gain=1.0)
        self.state_shapes = {f"{name}_{part}": (size,) for part in ("hc" if self._lstm else "h")}
        self._keys = [f"state/{key}" for key in self.state_shapes]

    def step(self, inputs: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """Returns the output for one step of [N, inputs], and the next state."""
        return self._advance(self.from_input(inputs), state)

    def unroll(self, inputs: Tensor, first: Tensor, state: Mapping[str, Tensor]) -> Tensor:
        """Maps [T · B, inputs] to [T · B, size]. One product projects the inputs of all steps."""
        projected = self.from_input(inputs).unflatten(0, first.shape).unbind()
        own = {key: state[key] for key in self._keys}
        return torch.cat(scan(lambda t, now: self._advance(projected[t], now), first, own))

    def _advance(self, from_input: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        hidden, *cell = (state[key] for key in self._keys)
        from_state, size = self.from_state(hidden), self.size
        if self._lstm:
            gates, candidate = (from_input + from_state).split([3 * size, size], dim=1)
            input_gate, forget_gate, output_gate = gates.sigmoid().split([size] * 3, dim=1)
            cell = [forget_gate * cell[0] + input_gate * candidate.tanh()]
            hidden = output_gate * cell[0].tanh()
        else:
            input_gates, input_candidate = from_input.split([2 * size, size], dim=1)
            state_gates, state_candidate = from_state.split([2 * size, size], dim=1)
            reset_gate, update_gate = (input_gates + state_gates).sigmoid().split([size] * 2, dim=1)
            candidate = (input_candidate + reset_gate * state_candidate).tanh()
            hidden = candidate + update_gate * (hidden - candidate)
        return hidden, dict(zip(self._keys, [hidden, *cell], strict=True))
