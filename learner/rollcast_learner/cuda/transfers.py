"""Moves batches and weights to and from the device, while other work goes on."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_learner.core.batch import Tensors, batch_arrays
from rollcast_learner.cuda.device import CudaStream

# With cudaMalloc's alignment, the same kernels are chosen as for separately allocated tensors.
_ALIGNMENT = 256
# The device holds the batch that is trained on, and the next.
_BATCHES = 2


class PackedTensors:
    """Named tensors that are views of one block of bytes."""

    def __init__(self, like: Arrays, device: torch.device, pinned: bool = False) -> None:
        """`like` gives the names, types and shapes. The contents start as zeros."""
        sizes = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in like.values()]
        self._block = torch.zeros(sum(sizes), dtype=torch.uint8, device=device, pin_memory=pinned)
        self.tensors: Tensors = {}
        for (name, array), part in zip(like.items(), self._block.split(sizes), strict=True):
            dtype = getattr(torch, array.dtype.name)
            self.tensors[name] = part[: array.nbytes].view(dtype).view(array.shape)

    @classmethod
    def staging(cls, like: Arrays, device: torch.device) -> "PackedTensors":
        """Returns host memory that `device` can read and write while the host goes on."""
        return cls(like, torch.device("cpu"), pinned=device.type == "cuda")

    @cached_property
    def arrays(self) -> Arrays:
        """The tensors as numpy arrays, which only those in host memory can be."""
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}

    def copy_from(self, other: "PackedTensors") -> None:
        """Queues the copy on the current stream."""
        self._block.copy_(other._block, non_blocking=True)


def download(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    """Queues copies on the current stream, and returns the arrays that they will fill.

    They are pinned, and torch reuses their memory only once nobody holds them.
    """
    return {
        name: tensor.to("cpu", non_blocking=True, copy=True).numpy()
        for name, tensor in tensors.items()
    }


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
