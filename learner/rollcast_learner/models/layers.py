"""An MLP's activations. In place where the gradient allows it: a large batch is bound by memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Below this many values, the detour through numpy costs more than it saves.
_LARGE = 1 << 16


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
        tanh: Any = _NumpyTanh.apply if _suits_numpy(values) else torch.tanh_
        result: Tensor = tanh(values)
        return result


def _suits_numpy(values: Tensor) -> bool:
    """It has one thread, and a trace would not see what it does."""
    jit: Any = torch.jit
    return (
        values.is_cpu
        and not (jit.is_tracing() or torch.compiler.is_compiling())
        and values.dtype == torch.float32
        and values.numel() >= _LARGE
        and torch.get_num_threads() == 1
    )


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "elu": partial(nn.ELU, inplace=True),
    "silu": nn.SiLU,
}
