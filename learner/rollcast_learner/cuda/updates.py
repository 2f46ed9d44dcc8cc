"""Runs an algorithm's updates on a GPU: as one graph if it can, and else eagerly."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from rollcast_common.spaces import Array, Arrays
from rollcast_common.unrolls import Unroll, concatenate
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.cuda import graphs
from rollcast_learner.cuda.buffers import Packed, download
from rollcast_learner.cuda.lanes import Lane
from rollcast_learner.cuda.rehearsal import disagreement, example_unroll, rehearse
from rollcast_learner.cuda.uploads import Uploader
from rollcast_learner.experience.batch import assemble, batch_arrays, make_batch

# The same kernels run either way, but some add up in an order that varies.
_TOLERANCE = 0.02


class GpuUpdates:
    def __init__(
        self, algorithm: Algorithm, config: AlgoConfig, device: torch.device, capture: bool
    ) -> None:
        self._algorithm = algorithm
        self._contract = contract = algorithm.policy.contract
        self._config = config
        self._device = device
        self.lane = Lane(device)
        self._replay: Callable[[], Diagnostics] | None = None
        blank = Unroll.zeros(contract, config.unroll_length, config.batch_columns)
        like = batch_arrays(blank, contract)
        self._uploader = Uploader(contract, like, device)
        # Batches of episodes vary in shape, and neither they nor replay's come through here.
        if capture and algorithm.static_update and not algorithm.needs:
            with self.lane():
                # A graph reads fixed addresses, so all that changes between updates is put here.
                self._batch = Packed(like, device)
                self._progress = torch.zeros((), device=device)
                try:
                    self._replay = self._capture()
                except graphs.GraphError as error:
                    graphs.warn_of_eager("The update", error)

    @property
    def captured(self) -> bool:
        return self._replay is not None

    def prefetch(self, unrolls: list[Unroll]) -> None:
        if self._fits(unrolls):
            self._uploader.start(unrolls)

    def run(self, unrolls: list[Unroll], progress: float) -> tuple[Diagnostics, Array]:
        """Returns once the GPU is done. The array has the version that made each transition."""
        if not self._fits(unrolls):
            unroll = concatenate(unrolls)
            with self.lane():
                batch = make_batch(unroll, self._contract, self._device)
                return self._algorithm.update(batch, progress), unroll.version[unroll.transitions()]
        with self._uploader.take(unrolls) as upload, self.lane():
            if self._replay:
                self._batch.copy_from(upload.batch)
                self._progress.fill_(progress)
                return self._replay(), upload.versions
            # Copies, since an algorithm is free to keep its batch, as for replay.
            tensors = {name: tensor.clone() for name, tensor in upload.batch.tensors.items()}
            batch = assemble(tensors, self._contract)
            return self._algorithm.update(batch, progress), upload.versions

    def download(self, tensors: Mapping[str, Tensor]) -> Arrays:
        with self.lane():
            return download(tensors)

    def _fits(self, unrolls: list[Unroll]) -> bool:
        return sum(unroll.columns for unroll in unrolls) == self._config.batch_columns

    def _update(self) -> Diagnostics:
        batch = assemble(self._batch.tensors, self._contract)
        return self._algorithm.update(batch, self._progress)

    def _capture(self) -> Callable[[], Diagnostics]:
        algorithm, shape = self._algorithm, (self._config.unroll_length, self._config.batch_columns)
        examples = [
            batch_arrays(example_unroll(algorithm.policy, *shape, seed), self._contract)
            for seed in range(2)
        ]

        def twice(update: Callable[[], Diagnostics]) -> None:
            """A graph cannot follow what Python changes between updates; a second one shows it."""
            for number, arrays in enumerate(examples):
                for name, array in arrays.items():
                    self._batch.tensors[name].copy_(torch.from_numpy(array))
                self._progress.fill_(number / 4)
                update()

        expected = rehearse(algorithm, partial(twice, self._update))
        # A graph has memory of its own, and cannot use what the eager updates left in the cache.
        torch.cuda.empty_cache()
        replay = graphs.capture_on_all_ranks(self._update)
        error = disagreement(rehearse(algorithm, partial(twice, replay)), expected)
        if not error <= _TOLERANCE:
            raise graphs.GraphError(f"the graph's result is {error:.0%} off the eager one")
        return replay
