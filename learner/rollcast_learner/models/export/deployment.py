"""Exports a policy as one ONNX file that needs nothing of Rollcast."""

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
