"""Moves many tensors to or from the device in one copy, in memory that is allocated once."""

from collections.abc import Mapping
from functools import cached_property

import torch

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core.batch import Tensors

# With cudaMalloc's alignment, the same kernels are chosen as for separately allocated tensors.
_ALIGNMENT = 256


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
