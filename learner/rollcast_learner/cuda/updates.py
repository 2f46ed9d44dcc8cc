"""On-policy training on a GPU: batches are uploaded ahead, and updates are replayed as graphs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.base import BufferSetup, OnPolicyBuffer
from rollcast_learner.core.batch import Batch, assemble_batch, batch_arrays, stack_frames
from rollcast_learner.core.recording import dry_run
from rollcast_learner.cuda import graphs
from rollcast_learner.cuda.device import CudaStream
from rollcast_learner.cuda.transfers import PackedTensors, Uploader

_KEPT_GRAPHS = 3


@dataclass(frozen=True)
class _Graph:
    """A recorded update, with the memory that it reads."""

    arrays: PackedTensors
    batch: Batch
    """Views of `arrays`, and the frames that are stacked from them."""
    replay: Callable[[], Diagnostics]


@dataclass
class _Variant:
    """The uploader and the graph for one set of the algorithm's settings."""

    config: AlgoConfig
    uploader: Uploader
    graph: _Graph | None


class GpuUpdates(OnPolicyBuffer):
    """Takes the place of the on-policy buffer, and of `algorithm.update` on its batches.

    The two are one object because a graph reads fixed addresses, at which `sample` puts the batch.
    """

    def __init__(self, setup: BufferSetup, algorithm: Algorithm, capture: bool) -> None:
        super().__init__(setup)
        self._algorithm = algorithm
        self._capturing = capture and algorithm.static_update
        self._stream = CudaStream(self.device)
        self._uploads_in_use = ExitStack()
        with self._stream():
            self._progress = torch.zeros((), device=self.device)
        self._variants = [self._prepare(algorithm.config)]
        """The current one is last. The list is replaced whole, so that any thread may read it."""

    @property
    def captured(self) -> bool:
        return self._variants[-1].graph is not None

    def follow_config(self) -> None:
        """Switches to the graph for the algorithm's present settings, and records it if need be."""
        config, (*older, current) = self._algorithm.config, self._variants
        if config is current.config or vars(config) == vars(current.config):
            current.config = config
            return
        known = next((each for each in older if vars(each.config) == vars(config)), None)
        kept = [*(each for each in older if each is not known), current][1 - _KEPT_GRAPHS :]
        del older
        self._variants = kept  # The oldest graph's memory is free before the next is made.
        self._variants = [*kept, known or self._prepare(config)]
        current.uploader.abandon()

    def prefetch(self, unrolls: list[Unroll]) -> None:
        variant = self._variants[-1]
        if _has_shape(unrolls, variant.config):
            variant.uploader.start(unrolls)

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Encloses `sample` and `update`, and frees the upload once the GPU has finished."""
        with self._uploads_in_use, self._stream():
            yield

    def sample(self) -> Iterator[Batch]:
        variant = self._variants[-1]
        if not _has_shape(self._unrolls, variant.config):
            yield from super().sample()
            return
        unrolls, self._unrolls = self._unrolls, []
        upload = self._uploads_in_use.enter_context(variant.uploader.take(unrolls))
        if graph := variant.graph:
            graph.arrays.copy_from(upload)
            yield self._restack(graph.arrays, graph.batch)
        else:
            # The tensors are copied, since an algorithm that is not static may keep its batch.
            tensors = {name: tensor.clone() for name, tensor in upload.tensors.items()}
            yield assemble_batch(tensors, self.contract)

    def update(self, batch: Batch, progress: float) -> Diagnostics:
        graph = self._variants[-1].graph
        if graph and batch is graph.batch:
            self._progress.fill_(progress)
            return graph.replay()
        return self._algorithm.update(batch, progress)

    def _restack(self, arrays: PackedTensors, batch: Batch) -> Batch:
        """Brings the stacked frames of a batch up to date with the arrays that it was made of."""
        for leaf in self.contract.spaces.observation:
            if leaf.stack:
                stack_frames(arrays.tensors, leaf.name, out=batch.rows.observation[leaf.name])
        return batch

    def _prepare(self, config: AlgoConfig) -> _Variant:
        blank = Unroll.zeros(self.contract, config.unroll_length, config.batch_columns)
        like = batch_arrays(blank, self.contract)
        variant = _Variant(config, Uploader(self.contract, like, self.device), None)
        if self._capturing:
            with self._stream():
                try:
                    variant.graph = self._capture(config, PackedTensors(like, self.device))
                except graphs.GraphError as error:
                    self._capturing = False
                    graphs.warn_no_graph("The update", error)
        return variant

    def _capture(self, config: AlgoConfig, arrays: PackedTensors) -> _Graph:
        algorithm, shape = self._algorithm, (config.unroll_length, config.batch_columns)
        batch = assemble_batch(arrays.tensors, self.contract)
        eager = partial(algorithm.update, batch, self._progress)
        examples = [
            batch_arrays(graphs.example_unroll(algorithm.policy, *shape, seed), self.contract)
            for seed in range(2)
        ]

        def twice(update: Callable[[], Diagnostics]) -> None:
            """A graph cannot follow what Python changes between updates; a second one shows it."""
            for number, example in enumerate(examples):
                for name, array in example.items():
                    arrays.tensors[name].copy_(torch.from_numpy(array))
                self._restack(arrays, batch)
                self._progress.fill_(number / 4)
                update()

        expected = dry_run(algorithm, partial(twice, eager))
        # A graph has memory of its own, and cannot use what the eager updates left in the cache.
        torch.cuda.empty_cache()
        replay = graphs.capture_on_all_ranks(eager)
        graphs.check_agreement(dry_run(algorithm, partial(twice, replay)), expected)
        return _Graph(arrays, batch, replay)


def _has_shape(unrolls: list[Unroll], config: AlgoConfig) -> bool:
    columns, length = sum(u.columns for u in unrolls), max(u.length for u in unrolls)
    return (columns, length) == (config.batch_columns, config.unroll_length)
