"""Layers with the initialisation of the built-in networks, and small helpers for tensors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

# Below this many values, the detour through numpy costs more than it saves.
_NUMPY_TANH_SIZE = 1 << 16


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


def mlp(inputs: int, hidden: Sequence[int], activation: str) -> nn.Sequential:
    """Returns linear layers of the `hidden` sizes, each followed by the activation."""
    layers = nn.Sequential()
    for size in hidden:
        layers.extend([orthogonal(nn.Linear(inputs, size)), _ACTIVATIONS[activation]()])
        inputs = size
    return layers


def register_constants(module: nn.Module, **tensors: Tensor) -> None:
    """Adds attributes that move to the module's device, but are neither saved nor published."""
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor, persistent=False)


def is_recording() -> bool:
    """True while an exporter or the compiler records the operations that are run."""
    jit: Any = torch.jit
    return bool(jit.is_tracing() or torch.compiler.is_compiling())


def join(parts: list[Tensor]) -> Tensor:
    """Concatenates along the last axis, without a copy if there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def split(rows: Tensor, sizes: list[int]) -> list[Tensor]:
    return [rows] if len(sizes) == 1 else list(rows.split(sizes, dim=-1))
