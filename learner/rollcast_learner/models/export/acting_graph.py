"""Exports an acting module as the ONNX graph that actors run, and checks that graph."""

import copy
import math

import onnx
import torch

from rollcast_common.data.contract import OnnxGraph
from rollcast_common.data.spaces import Spec
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export.converter import (
    WEIGHT_PREFIX,
    check_outputs,
    exporting,
    to_onnx,
)

_OPSET = 17
_LARGE_MODEL = 500_000


def export_graph(module: ActingModule) -> OnnxGraph:
    """Returns the graph, with weights named as in the `state_dict`. Raises `ExportError`."""
    module, contract = copy.deepcopy(module).cpu().eval(), module.contract
    with exporting():
        # An exporter merges weights that happen to be equal, as fresh biases are.
        _perturb(module, seed=0)
        example, outputs = example_inputs(contract, rows=2), [s.name for s in contract.outputs]
        model = to_onnx(module, example, outputs, "rows", _OPSET, weights=False)
        graph = _separate_weights(model, module)

        # A graph records one path through the code, so try it on other weights and other rows.
        _perturb(module, seed=1)
        runner, inputs = OnnxRunner(graph, contract), example_inputs(contract, rows=3)
        runner.load(module.copy_weights())
        check_outputs(runner.act(inputs), TorchPolicy(module).act(inputs))
    return graph


def _perturb(module: ActingModule, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            # The change is small enough for a wide layer, and positive, so variances stay valid.
            fan_in = math.prod(tensor.shape[1:])
            tensor += torch.rand(tensor.shape, generator=generator) * 0.05 / fan_in


def _separate_weights(model: onnx.ModelProto, module: ActingModule) -> OnnxGraph:
    """Stores the buffers that never change in the graph, and lists the weights that do."""
    graph, changing = model.graph, module.copy_weights()
    # ONNX Runtime repacks constant kernels into a layout that makes convolutions much faster.
    # For a small model, rebuilding the session for each snapshot costs more than that saves.
    large = sum(array.size for array in changing.values()) > _LARGE_MODEL
    constant = large and any(node.op_type == "Conv" for node in graph.node)
    entries = [entry for entry in graph.input if entry.name.startswith(WEIGHT_PREFIX)]
    names = {entry.name: entry.name.removeprefix(WEIGHT_PREFIX) for entry in entries}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]

    weights = []
    for entry in entries:
        entry.name = name = names[entry.name]
        if name not in changing:
            fixed = module.get_buffer(name).numpy()
            graph.initializer.append(onnx.numpy_helper.from_array(fixed, name))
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
