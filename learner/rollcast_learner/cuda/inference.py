"""Runs central inference on a GPU, with its own weights and its own stream."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_learner.core.batch import Tensors
from rollcast_learner.cuda import graphs
from rollcast_learner.cuda.device import CudaStream
from rollcast_learner.cuda.transfers import PackedTensors
from rollcast_learner.models.acting import ActingModule, example_inputs

_MIN_ROWS = 16
_MAX_ROWS = 1024
# By this size the copy dwarfs the cost of a launch, so that a larger batch would gain nothing.
_MAX_BYTES = 8 << 20


def batch_sizes(contract: Contract) -> list[int]:
    """Returns powers of two, so that less than half of a batch is padding."""
    row_bytes, sizes = sum(spec.nbytes for spec in contract.inputs), [_MIN_ROWS]
    while sizes[-1] < _MAX_ROWS and 2 * sizes[-1] * row_bytes <= _MAX_BYTES:
        sizes.append(2 * sizes[-1])
    return sizes


class _Bucket:
    """The buffers for one batch size. Rows that a batch does not fill keep older, valid inputs."""

    def __init__(self, module: ActingModule, rows: int, device: torch.device) -> None:
        self.rows = rows
        inputs = {spec.name: spec.zeros(rows) for spec in module.contract.inputs}
        outputs = {spec.name: spec.zeros(rows) for spec in module.contract.outputs}
        self.inputs = PackedTensors.staging(inputs, device)
        self.outputs = PackedTensors.staging(outputs, device)
        self._inputs, self._outputs = PackedTensors(inputs, device), PackedTensors(outputs, device)
        self.eager = partial(_act, module, self._inputs.tensors, self._outputs.tensors)
        self.compute: Callable[[], None] = self.eager

    def fill(self, examples: Arrays, seed: int) -> None:
        rows = np.random.default_rng(seed).integers(len(examples["reward"]), size=self.rows)
        for name, array in self.inputs.arrays.items():
            array[...] = examples[name][rows]

    def launch(self) -> None:
        self._inputs.copy_from(self.inputs)
        self.compute()
        self.outputs.copy_from(self._outputs)


@torch.no_grad()
def _act(module: ActingModule, inputs: Tensors, outputs: Tensors) -> None:
    results = module.act(inputs)
    for name, tensor in outputs.items():
        tensor.copy_(results[name])


class InferenceEngine:
    """Runs a copy of a module for any number of `GpuPolicy`, which take turns.

    They share it so that all graphs are captured here, before anything else is running.
    """

    def __init__(self, module: ActingModule, device: torch.device, capture: bool) -> None:
        module = copy.deepcopy(module).to(device).eval()
        self.captured = False
        self._device = device
        self._weights = module.state_dict()
        self._loaded: Tensors | None = None
        self._stream = CudaStream(device, urgent=True)
        examples = example_inputs(module.contract, _MIN_ROWS)
        with self._stream():
            self._buckets = [_Bucket(module, n, device) for n in batch_sizes(module.contract)]
        for bucket in self._buckets:
            bucket.fill(examples, seed=0)
        if capture:
            self._capture(examples)

    def upload(self, weights: Arrays) -> Tensors:
        with graphs.capture_lock, self._stream():
            return {
                name: torch.from_numpy(weights[name]).to(self._device, non_blocking=True, copy=True)
                for name in self._weights
            }

    def run(self, weights: Tensors, requests: Sequence[Arrays]) -> Arrays:
        with graphs.capture_lock:
            if weights is not self._loaded:
                with self._stream():
                    for name, tensor in self._weights.items():
                        tensor.copy_(weights[name])
                self._loaded = weights
            parts = [self._run(bucket, rows) for bucket, rows in self._gather(requests)]
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _gather(self, requests: Sequence[Arrays]) -> Iterator[tuple[_Bucket, int]]:
        """Yields buckets and their filled rows. Each is the smallest that holds what is left."""
        left = sum(len(request["reward"]) for request in requests)
        bucket, filled = self._bucket_for(left), 0
        for request in requests:
            taken, rows = 0, len(request["reward"])
            while taken < rows:
                count = min(rows - taken, bucket.rows - filled)
                for name, array in bucket.inputs.arrays.items():
                    array[filled : filled + count] = request[name][taken : taken + count]
                taken, filled, left = taken + count, filled + count, left - count
                if filled == bucket.rows or not left:
                    yield bucket, filled
                    bucket, filled = self._bucket_for(left), 0

    def _bucket_for(self, rows: int) -> _Bucket:
        return next((bucket for bucket in self._buckets if bucket.rows >= rows), self._buckets[-1])

    def _run(self, bucket: _Bucket, rows: int) -> Arrays:
        with self._stream():
            bucket.launch()
        return {name: array[:rows].copy() for name, array in bucket.outputs.arrays.items()}

    def _capture(self, examples: Arrays) -> None:
        try:
            for bucket in self._buckets:
                self._run(bucket, bucket.rows)
                with self._stream():
                    replay = graphs.capture(bucket.eager)
                # The check uses new inputs, which a constant in the graph would fail. A run on yet
                # other inputs comes in between, so that a result left in the buffer fails too.
                bucket.fill(examples, seed=1)
                expected = self._run(bucket, bucket.rows)
                bucket.fill(examples, seed=2)
                self._run(bucket, bucket.rows)
                bucket.fill(examples, seed=1)
                bucket.compute = replay
                for name, actual in self._run(bucket, bucket.rows).items():
                    if not np.allclose(actual, expected[name], rtol=1e-4, atol=1e-5):
                        raise graphs.GraphError(f"the graph's {name} differs from the model's")
            self.captured = True
        except graphs.GraphError as error:
            graphs.warn_no_graph("Inference", error)
            for bucket in self._buckets:
                bucket.compute = bucket.eager


class GpuPolicy:
    """Acts through a shared engine, with weights on the device that only `load` changes."""

    def __init__(self, engine: InferenceEngine) -> None:
        self._engine = engine
        self._weights: Tensors = {}

    def load(self, weights: Arrays) -> None:
        self._weights = self._engine.upload(weights)

    def act(self, inputs: Arrays) -> Arrays:
        return self.act_on_all([inputs])

    def act_on_all(self, requests: Sequence[Arrays]) -> Arrays:
        return self._engine.run(self._weights, requests)
