"""A policy as one ONNX file that needs nothing of Rollcast."""

import json
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor

from rollcast_common.data.contract import NORMAL, UNIFORM, Contract
from rollcast_learner.models.acting import NOISE_STATE, ActingModule
from rollcast_learner.models.export.acting_graph import export_graph


class _Deployed(ActingModule):
    """The same policy without its extras, and with its exploration fixed."""

    def __init__(self, policy: ActingModule, stochastic: bool) -> None:
        super().__init__()
        self.policy = policy
        inner = policy.contract
        noise = (inner.uniform_noise, inner.normal_noise) if stochastic else (0, 0)
        state = tuple(spec for spec in inner.state if stochastic or spec.name != NOISE_STATE)
        self.contract = Contract(inner.spaces, state, (), *noise)
        self._exploration = policy.training_exploration * stochastic

    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inner = self.policy.contract
        rows = inputs[inner.spaces.observation[0].name].shape[0]
        fixed = {
            UNIFORM: torch.full((rows, inner.uniform_noise), 0.5),
            NORMAL: torch.zeros((rows, inner.normal_noise)),
            NOISE_STATE: torch.zeros((rows, inner.normal_noise)),
        }
        exploration = torch.full((rows,), self._exploration)
        outputs = self.policy.act({**fixed, **inputs, "exploration": exploration})
        return {spec.name: outputs[spec.name] for spec in self.contract.outputs}


def standalone_onnx(policy: ActingModule, stochastic: bool, about: Mapping[str, Any]) -> bytes:
    """Raises `ExportError`. Each entry of `about` becomes metadata, as JSON."""
    deployed = _Deployed(policy, stochastic)
    graph, weights = export_graph(deployed), deployed.copy_weights()
    model = onnx.load_from_string(graph.onnx)
    names = {spec.name for spec in graph.weights}
    entries: Any
    for entries in (model.graph.input, model.graph.initializer):
        for entry in [entry for entry in entries if entry.name in names]:
            entries.remove(entry)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(weights[n], n) for n in sorted(names)
    )
    _add_unread_inputs(model.graph, deployed.contract)
    model.producer_name = "rollcast"
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return bytes(model.SerializeToString())


def _add_unread_inputs(graph: onnx.GraphProto, contract: Contract) -> None:
    """The exporter drops what a model does not read, but a caller should not have to know that."""
    read = {entry.name for entry in graph.input}
    promised = {spec.name for spec in (*contract.spaces.observation, *contract.state)}
    for spec in contract.inputs:
        if spec.name in promised - read:
            kind = onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)
            shape: list[str | int] = ["rows", *spec.shape]
            graph.input.append(onnx.helper.make_tensor_value_info(spec.name, kind, shape))
