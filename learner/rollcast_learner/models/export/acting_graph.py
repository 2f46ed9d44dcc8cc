"""Exports an acting module as a checked ONNX graph: for actors, or as a standalone file."""

import copy
import json
import math
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract, OnnxGraph
from rollcast_common.data.spaces import Spec
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.models.acting import NOISE_STATE, ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export import converter

_OPSET = 17
_LARGE_MODEL = 500_000


def export_graph(module: ActingModule) -> OnnxGraph:
    """Returns the graph, with weights named as in the `state_dict`. Raises `ExportError`."""
    module, contract = copy.deepcopy(module).cpu().eval(), module.contract
    with converter.exporting():
        # An exporter merges weights that happen to be equal, as fresh biases are.
        _perturb(module, seed=0)
        example, outputs = example_inputs(contract, rows=2), [s.name for s in contract.outputs]
        model = converter.to_onnx(module, example, outputs, "rows", _OPSET, weights=False)
        graph = _separate_weights(model, module)

        # A graph records one path through the code, so try it on other weights and other rows.
        _perturb(module, seed=1)
        runner, inputs = OnnxRunner(graph, contract), example_inputs(contract, rows=3)
        runner.load(module.copy_weights())
        converter.check_outputs(runner.act(inputs), TorchPolicy(module).act(inputs))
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
    entries = [entry for entry in graph.input if entry.name.startswith(converter.WEIGHT_PREFIX)]
    names = {entry.name: entry.name.removeprefix(converter.WEIGHT_PREFIX) for entry in entries}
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


class _Deployed(ActingModule):
    """Hides a policy's extras and its critic's inputs, and fixes its exploration."""

    def __init__(self, policy: ActingModule, stochastic: bool) -> None:
        super().__init__()
        self.policy = policy
        inner = policy.contract
        noise = (inner.uniform_noise, inner.normal_noise) if stochastic else (0, 0)
        state = tuple(spec for spec in inner.state if stochastic or spec.name != NOISE_STATE)
        self.contract = Contract(policy.acting_spaces(inner.spaces), state, (), *noise)
        self._exploration = policy.training_exploration * stochastic

    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inner = self.policy.contract
        rows = inputs[self.contract.spaces.observation[0].name].shape[0]
        fixed = {
            UNIFORM: torch.full((rows, inner.uniform_noise), 0.5),
            NORMAL: torch.zeros((rows, inner.normal_noise)),
            NOISE_STATE: torch.zeros((rows, inner.normal_noise)),
        }
        exploration = torch.full((rows,), self._exploration)
        return self.policy.act({**fixed, **inputs, "exploration": exploration})


def standalone_onnx(policy: ActingModule, stochastic: bool, about: Mapping[str, Any]) -> bytes:
    """Returns the file, with each entry of `about` as JSON metadata. Raises `ExportError`."""
    deployed = _Deployed(policy, stochastic)
    graph, weights = export_graph(deployed), deployed.copy_weights()
    model = onnx.load_from_string(graph.onnx)
    names = {spec.name for spec in graph.weights}
    entries: Any
    for entries in (model.graph.input, model.graph.initializer):
        for entry in [entry for entry in entries if entry.name in names]:
            entries.remove(entry)
    for name in sorted(names):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
    _add_unread_inputs(model.graph, deployed.contract)
    model.producer_name = "rollcast"
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return bytes(model.SerializeToString())


def _add_unread_inputs(graph: onnx.GraphProto, contract: Contract) -> None:
    """Restores inputs that the model does not read, so that a caller need not know which."""
    read = {entry.name for entry in graph.input}
    promised = {spec.name for spec in (*contract.spaces.observation, *contract.state)}
    for spec in contract.inputs:
        if spec.name in promised - read:
            kind = onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)
            shape: list[str | int] = ["rows", *spec.shape]
            graph.input.append(onnx.helper.make_tensor_value_info(spec.name, kind, shape))
