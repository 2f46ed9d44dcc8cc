"""Brings the next batch to the device while the current one is trained on."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_learner.core.batch import batch_arrays
from rollcast_learner.cuda.packed import PackedTensors
from rollcast_learner.cuda.streams import CudaStream

# The device holds the batch that is trained on, and the next.
_BATCHES = 2


class Uploader:
    """Joins unrolls straight into pinned memory, and copies that, on its own stream and thread."""

    def __init__(self, contract: Contract, like: Arrays, device: torch.device) -> None:
        """`like` is the `batch_arrays` of any batch of the size that will come."""
        self._contract = contract
        self._like = like
        self._device = device
        self._stream = CudaStream(device)
        self._thread = ThreadPoolExecutor(1, "upload")
        self._started: dict[int, tuple[list[Unroll], Future[PackedTensors]]] = {}
        with self._stream():
            self._staging = PackedTensors.staging(like, device)
            self._free = deque(PackedTensors(like, device) for _ in range(_BATCHES))

    def start(self, unrolls: list[Unroll]) -> None:
        """Begins an upload and returns at once. Any thread may call it."""
        # The list is kept so that its id stays its own.
        self._started[id(unrolls)] = unrolls, self._thread.submit(self._upload, unrolls)

    def abandon(self) -> None:
        """Forgets the uploads that were started, since nobody will take them."""
        self._started = {}

    @contextmanager
    def take(self, unrolls: list[Unroll]) -> Iterator[PackedTensors]:
        """Yields the list's `batch_arrays` on the device, in memory that is reused afterwards."""
        if id(unrolls) not in self._started:
            self.start(unrolls)
        upload = self._started.pop(id(unrolls))[1].result()
        yield upload
        self._free.append(upload)

    def _upload(self, unrolls: list[Unroll]) -> PackedTensors:
        staged = self._staging.arrays
        unroll = concatenate(unrolls, into=staged)
        for name, array in batch_arrays(unroll, self._contract).items():
            if array is not staged[name]:
                staged[name][...] = array
        with self._stream():
            batch = self._free.popleft() if self._free else PackedTensors(self._like, self._device)
            batch.copy_from(self._staging)
        return batch
