"""Converts a module to ONNX, with whichever of its two exporters torch has.

The tracing exporter is used while it exists, because it takes a tenth of a second where its
successor takes many seconds. It is deprecated. A torch without it uses `torch.export` instead.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Arrays

WEIGHT_PREFIX = "module."
"""In a graph, a weight's name is this and then its name in the module."""

# `torch.export`'s exporter writes no earlier opset. ONNX Runtime has run it since version 1.14.
_EXPORT_OPSET = 18


class ExportError(Exception):
    """The module cannot be converted, or its graph does not act as it does."""


@contextmanager
def exporting() -> Iterator[None]:
    """Turns any failure into an `ExportError`, and leaves torch's random state as it was."""
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        # The exporters warn of much. Whatever matters shows when the graph is checked.
        warnings.simplefilter("ignore")
        try:
            yield
        except Exception as error:
            raise ExportError(str(error).strip().split("\n")[0] or type(error).__name__) from error


def check_outputs(actual: Arrays, expected: Arrays) -> None:
    """Raises `ExportError` unless a graph's outputs are the module's, up to rounding."""
    for name, rows in actual.items():
        if not np.allclose(rows, expected[name], rtol=1e-3, atol=1e-4):
            raise ExportError(f"the graph's {name} differs from the model's")


class _Positional(nn.Module):
    """Calls a module's `act`, which maps names to tensors, in the way that the exporters want."""

    def __init__(self, module: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = self.module.act(dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def to_onnx(
    module: nn.Module, example: Arrays, outputs: Sequence[str], axis: str, opset: int, weights: bool
) -> onnx.ModelProto:
    """Returns the graph of `module.act`, without the inputs that it does not read.

    Args:
        example: Inputs for `act`, of two rows or more.
        axis: The name of every input's and output's first axis, whose length is left open.
        opset: The opset for the tracing exporter. The other one always writes opset 18.
        weights: Whether the graph holds the module's parameters and buffers. If not, they are
            further inputs.
    """
    positional = _Positional(module, [*example], outputs).eval()
    tensors = tuple(map(torch.from_numpy, example.values()))
    if _has_tracing_exporter():
        return _trace(positional, tensors, axis, opset, weights)
    return _export(positional, tensors, axis, weights)


def _has_tracing_exporter() -> bool:
    """True if torch neither refuses nor ignores `dynamo=False`. Only the other returns a value."""
    file: Any = io.BytesIO()
    try:
        return torch.onnx.export(nn.ReLU(), (torch.zeros(1),), file, dynamo=False) is None
    except Exception:
        return False


def _trace(
    module: _Positional, tensors: tuple[Tensor, ...], axis: str, opset: int, weights: bool
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    torch.onnx.export(
        module,
        tensors,
        file,
        dynamo=False,
        opset_version=opset,
        input_names=module.inputs,
        output_names=module.outputs,
        dynamic_axes={name: {0: axis} for name in (*module.inputs, *module.outputs)},
        export_params=weights,
        do_constant_folding=weights,
    )
    return onnx.load_from_string(file.getvalue())


def _split(rows: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    starts = accumulate(sizes, initial=0)
    return [rows.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


def _layer_norm(
    rows: Tensor, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    axes = [*range(-len(shape), 0)]
    rows = rows - rows.mean(axes, keepdim=True)
    rows = rows / (rows.square().mean(axes, keepdim=True) + eps).sqrt()
    scaled: Tensor = rows * (1 if weight is None else weight) + (0 if bias is None else bias)
    return scaled


# Unity needs an earlier opset, and onnx cannot convert these two operations to it.
_DECOMPOSITIONS: dict[Any, Any] = {
    torch.ops.aten.split_with_sizes.default: _split,
    torch.ops.aten.layer_norm.default: _layer_norm,
}


def _export(
    module: _Positional, tensors: tuple[Tensor, ...], axis: str, weights: bool
) -> onnx.ModelProto:
    rows = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        module, tensors, dynamic_shapes=((rows,) * len(tensors),), strict=False
    )
    program = program.run_decompositions(_DECOMPOSITIONS)
    converted = torch.onnx.export(
        program,
        opset_version=_EXPORT_OPSET,
        input_names=module.inputs,
        output_names=module.outputs,
        optimize=weights,  # It folds the weights into other constants.
        verbose=False,
    )
    assert converted
    model: onnx.ModelProto = converted.model_proto
    graph = model.graph
    for entry in (*graph.input, *graph.output):
        entry.type.tensor_type.shape.dim[0].dim_param = axis
    if not weights:
        for tensor in [t for t in graph.initializer if t.name.startswith(WEIGHT_PREFIX)]:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(info)
            graph.initializer.remove(tensor)
    read = {name for node in graph.node for name in node.input}
    for entry in [entry for entry in graph.input if entry.name not in read]:
        graph.input.remove(entry)
    # The exporter's notes hold stack traces, with this machine's paths.
    for part in (graph, *graph.node, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model
