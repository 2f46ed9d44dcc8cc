"""Exports an acting module to ONNX, and checks that the graph acts as the module does."""

import copy
import io
import math
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import UNIFORM, Contract, OnnxGraph
from rollcast_common.data.spaces import Arrays, Spec
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.models.acting import ActingModule, TorchPolicy

_OPSET = 17
_LARGE_MODEL = 500_000
_PREFIX = "module."


class ExportError(Exception):
    """The module cannot run under ONNX Runtime."""


class _Positional(nn.Module):
    def __init__(self, module: ActingModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        contract = self.module.contract
        outputs = self.module.act(
            {s.name: t for s, t in zip(contract.inputs, tensors, strict=True)}
        )
        return tuple(outputs[spec.name] for spec in contract.outputs)


def export_graph(module: ActingModule) -> OnnxGraph:
    """The module's graph, with weights named as in its `state_dict`."""
    module = copy.deepcopy(module).cpu().eval()
    try:
        # The exporter merges weights that happen to be equal, as fresh biases are.
        _shake(module, seed=0)
        graph = _separate_weights(_trace(module), module)
        _shake(module, seed=1)
        _check(graph, module)
    except Exception as error:
        raise ExportError(str(error).strip().split("\n")[0] or type(error).__name__) from error
    return graph


def example_inputs(contract: Contract, rows: int) -> Arrays:
    """Arbitrary inputs that lie within the spaces."""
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
    return {spec.name: inputs.get(spec.name, spec.zeros(rows)) for spec in contract.inputs}


def _shake(module: ActingModule, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            # Small enough for a wide layer, and positive, which keeps a variance valid.
            fan_in = math.prod(tensor.shape[1:])
            tensor += torch.rand(tensor.shape, generator=generator) * 0.05 / fan_in


def _trace(module: ActingModule) -> onnx.ModelProto:
    contract = module.contract
    inputs = [spec.name for spec in contract.inputs]
    outputs = [spec.name for spec in contract.outputs]
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes a tenth of a second where its successor
        # takes eight. Whatever else it warns of, `_check` finds out.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Positional(module).eval(),
            tuple(map(torch.from_numpy, example_inputs(contract, rows=2).values())),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "rows"} for name in inputs + outputs},
            # Either would bake the weights into the graph.
            export_params=False,
            do_constant_folding=False,
        )
    return onnx.load_from_string(file.getvalue())


def _separate_weights(model: onnx.ModelProto, module: ActingModule) -> OnnxGraph:
    """Sort the graph's weight inputs into those that change and those that never do."""
    graph = model.graph
    changing = module.copy_weights()
    fixed = {
        name: buffer.numpy() for name, buffer in module.named_buffers() if name not in changing
    }
    # ONNX Runtime repacks constant kernels into a layout that makes convolutions much faster.
    # For a small model, rebuilding the session for each snapshot costs more than that saves.
    large = sum(array.size for array in changing.values()) > _LARGE_MODEL
    constant = large and any(node.op_type == "Conv" for node in graph.node)
    names = {
        i.name: i.name.removeprefix(_PREFIX) for i in graph.input if i.name.startswith(_PREFIX)
    }
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]

    weights = []
    for entry in [entry for entry in graph.input if entry.name in names]:
        entry.name = name = names[entry.name]
        if name in fixed:
            graph.initializer.append(onnx.numpy_helper.from_array(fixed[name], name))
            graph.input.remove(entry)
            continue
        weights.append(Spec(name, changing[name].dtype, changing[name].shape))
        if constant:
            tensor = graph.initializer.add(name=name, dims=changing[name].shape)
            tensor.data_type = entry.type.tensor_type.elem_type
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            graph.input.remove(entry)
    return OnnxGraph(model.SerializeToString(), tuple(weights), constant)


def _check(graph: OnnxGraph, module: ActingModule) -> None:
    """Tracing records one path through the code, so try other weights and other rows."""
    inputs = example_inputs(module.contract, rows=3)
    policy = OnnxRunner(graph, module.contract)
    policy.load(module.copy_weights())
    actual, expected = policy.act(inputs), TorchPolicy(module, torch.device("cpu")).act(inputs)
    for name, rows in actual.items():
        if not np.allclose(rows, expected[name], rtol=1e-3, atol=1e-4):
            raise ExportError(f"the graph's {name} differs from the model's")
