"""Runs an algorithm's updates on a GPU: as one graph if it can, and else eagerly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.core.batch import assemble_batch, batch_arrays, make_batch
from rollcast_learner.cuda import graphs
from rollcast_learner.cuda.graph_check import dry_run, example_unroll, largest_relative_error
from rollcast_learner.cuda.packed import PackedTensors, download
from rollcast_learner.cuda.streams import CudaStream
from rollcast_learner.cuda.uploads import Uploader

# The same kernels run either way, but some add up in an order that varies.
_TOLERANCE = 0.02
_KEPT_GRAPHS = 3


@dataclass
class _Shape:
    """What serves the updates of one set of sizes."""

    config: AlgoConfig
    uploader: Uploader
    batch: PackedTensors | None = None
    """A graph reads fixed addresses, so each batch is copied here."""
    replay: Callable[[], Diagnostics] | None = None


class GpuUpdates:
    def __init__(
        self, algorithm: Algorithm, config: AlgoConfig, device: torch.device, capture: bool
    ) -> None:
        self._algorithm = algorithm
        self._contract = algorithm.policy.contract
        self._device = device
        self.stream = CudaStream(device)
        # Batches of episodes vary in shape, and neither they nor replay's come through here.
        self._capturing = capture and algorithm.static_update and not algorithm.needs
        with self.stream():
            self._progress = torch.zeros((), device=device)
        self._shapes = [self._prepare(config)]
        """The current one is last. Replaced whole, so that any thread may read it."""

    @property
    def captured(self) -> bool:
        return self._shapes[-1].replay is not None

    def resize(self, config: AlgoConfig) -> None:
        """Use the graph for these sizes, which the algorithm has too. It is made if it is new."""
        *older, current = self._shapes
        if config is current.config or vars(config) == vars(current.config):
            current.config = config
            return
        known = next((shape for shape in older if vars(shape.config) == vars(config)), None)
        kept = [*(shape for shape in older if shape is not known), current][1 - _KEPT_GRAPHS :]
        del older
        self._shapes = kept  # The oldest graph's memory is free before the next is made.
        self._shapes = [*kept, known or self._prepare(config)]
        current.uploader.abandon()

    def prefetch(self, unrolls: list[Unroll]) -> None:
        shape = self._shapes[-1]
        if _fits(unrolls, shape.config):
            shape.uploader.start(unrolls)

    def run(self, unrolls: list[Unroll], progress: float) -> tuple[Diagnostics, Array]:
        """Returns once the GPU is done. The array has the version that made each transition."""
        shape = self._shapes[-1]
        if not _fits(unrolls, shape.config):
            unroll = concatenate(unrolls)
            with self.stream():
                batch = make_batch(unroll, self._contract, self._device)
                return self._algorithm.update(batch, progress), unroll.version[unroll.transitions()]
        with shape.uploader.take(unrolls) as upload, self.stream():
            if shape.replay and shape.batch:
                shape.batch.copy_from(upload.batch)
                self._progress.fill_(progress)
                return shape.replay(), upload.versions
            # Copies, since an algorithm is free to keep its batch, as for replay.
            tensors = {name: tensor.clone() for name, tensor in upload.batch.tensors.items()}
            batch = assemble_batch(tensors, self._contract)
            return self._algorithm.update(batch, progress), upload.versions

    def download(self, tensors: Mapping[str, Tensor]) -> Arrays:
        with self.stream():
            return download(tensors)

    def _prepare(self, config: AlgoConfig) -> _Shape:
        blank = Unroll.zeros(self._contract, config.unroll_length, config.batch_columns)
        like = batch_arrays(blank, self._contract)
        shape = _Shape(config, Uploader(self._contract, like, self._device))
        if self._capturing:
            with self.stream():
                shape.batch = PackedTensors(like, self._device)
                try:
                    shape.replay = self._capture(config, shape.batch)
                except graphs.GraphError as error:
                    self._capturing = False
                    graphs.warn_no_graph("The update", error)
        return shape

    def _capture(self, config: AlgoConfig, batch: PackedTensors) -> Callable[[], Diagnostics]:
        algorithm, shape = self._algorithm, (config.unroll_length, config.batch_columns)
        examples = [
            batch_arrays(example_unroll(algorithm.policy, *shape, seed), self._contract)
            for seed in range(2)
        ]

        def eager() -> Diagnostics:
            return algorithm.update(assemble_batch(batch.tensors, self._contract), self._progress)

        def twice(update: Callable[[], Diagnostics]) -> None:
            """A graph cannot follow what Python changes between updates; a second one shows it."""
            for number, arrays in enumerate(examples):
                for name, array in arrays.items():
                    batch.tensors[name].copy_(torch.from_numpy(array))
                self._progress.fill_(number / 4)
                update()

        expected = dry_run(algorithm, partial(twice, eager))
        # A graph has memory of its own, and cannot use what the eager updates left in the cache.
        torch.cuda.empty_cache()
        replay = graphs.capture_on_all_ranks(eager)
        error = largest_relative_error(dry_run(algorithm, partial(twice, replay)), expected)
        if not error <= _TOLERANCE:
            raise graphs.GraphError(f"the graph's result is {error:.0%} off the eager one")
        return replay


def _fits(unrolls: list[Unroll], config: AlgoConfig) -> bool:
    columns, length = sum(u.columns for u in unrolls), max(u.length for u in unrolls)
    return (columns, length) == (config.batch_columns, config.unroll_length)
