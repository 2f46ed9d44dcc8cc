"""Runs any exported policy on the CPU, without torch."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollcast_common.data.contract import Contract, OnnxGraph
from rollcast_common.data.spaces import Arrays

# Unless this is set before it loads, ONNX Runtime reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime as ort

__all__ = ["OnnxRunner", "ort"]

# Central inference and agents that come and go bring many batch sizes. Buffers are kept for as many
# as fit into these limits, and always for a few.
_BINDINGS = (8, 512)
_BINDING_BYTES = 16 << 20


@dataclass(slots=True)
class _Binding:
    """Buffers that the session reads and writes in place, which speeds up a small model."""

    io: Any
    inputs: Arrays
    outputs: Arrays


class OnnxRunner:
    """A `PolicyRunner` on ONNX Runtime. It has its own copy of the weights."""

    def __init__(self, graph: OnnxGraph, contract: Contract, threads: int = 1) -> None:
        self._graph = graph
        self._contract = contract
        # Threads cost a small model more than they save it.
        self._threads = threads if graph.constant_weights else 1
        self._weights = {spec.name: spec.zeros() for spec in graph.weights}
        self._row_bytes = sum(spec.nbytes for spec in contract.inputs + contract.outputs)
        self._session: Any = None
        self._bindings: dict[int, _Binding] = {}

    def load(self, weights: Arrays) -> None:
        for name, array in self._weights.items():
            np.copyto(array, weights[name])
        if self._graph.constant_weights or self._session is None:
            self._bindings.clear()
            self._session = self._open()

    def act(self, inputs: Arrays) -> Arrays:
        rows = len(inputs["exploration"])
        binding = self._bindings.get(rows) or self._bind(rows)
        for name, buffer in binding.inputs.items():
            buffer[...] = inputs[name]
        self._session.run_with_iobinding(binding.io)
        return {name: buffer.copy() for name, buffer in binding.outputs.items()}

    def _open(self) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 3
        # Idle threads must leave the core to the envs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        values = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._weights.values()]
        if self._graph.constant_weights:
            options.add_external_initializers(list(self._weights), values)
        return ort.InferenceSession(self._graph.onnx, options, ["CPUExecutionProvider"])

    def _bind(self, rows: int) -> _Binding:
        used = {node.name for node in self._session.get_inputs()}
        binding = _Binding(
            self._session.io_binding(),
            {spec.name: spec.zeros(rows) for spec in self._contract.inputs if spec.name in used},
            {spec.name: spec.zeros(rows) for spec in self._contract.outputs},
        )
        for name, buffer in (binding.inputs | self._weights).items():
            if name in used:
                binding.io.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(buffer))
        for name, buffer in binding.outputs.items():
            binding.io.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(buffer))
        bindings, (least, most) = self._bindings, _BINDINGS
        while len(bindings) >= least and (
            len(bindings) >= most or (sum(bindings) + rows) * self._row_bytes > _BINDING_BYTES
        ):
            del bindings[next(iter(bindings))]
        bindings[rows] = binding
        return binding
