"""Follows what each tensor's memory holds, so that views and in-place changes need no operators."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.spaces import Array
from rollcast_learner.cpu_graphs.values import Value, concatenate


class NotRecordable(Exception):
    """The code does something that a graph cannot repeat."""


@functools.cache
def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))


class _Block:
    """One storage, as values that lie end to end."""

    def __init__(self, tensor: Tensor) -> None:
        self.dtype = tensor.dtype
        self.size = tensor.untyped_storage().nbytes() // tensor.element_size()
        self.parts: list[Value] = []
        self.changed = False

    def read(self, start: int, length: int) -> Value:
        return concatenate(self._between(start, start + length), 0)

    def write(self, start: int, value: Value) -> None:
        before, after = self._between(0, start), self._between(start + value.size, self.size)
        self.parts, self.changed = [*before, value, *after], True

    def _between(self, start: int, stop: int) -> list[Value]:
        found, end = [], 0
        for part in self.parts:
            begin, end = end, end + part.size
            if (length := min(stop, end) - max(start, begin)) > 0:
                found.append(part.reshape(part.size).narrow(0, max(0, start - begin), length))
        return found


class Memory:
    """Memory that is read before it is written belongs to the caller, and becomes an input."""

    def __init__(self) -> None:
        self.inputs: dict[Value, Array] = {}
        """The memory behind each `Input`."""
        self._blocks: WeakKeyDictionary[torch.UntypedStorage, _Block] = WeakKeyDictionary()

    def read(self, tensor: Tensor) -> Value:
        if not tensor.numel():
            return Value("Constant", (), tensor.shape, numpy_type(tensor.dtype), value=())
        block, order = self._block(tensor), _memory_order(tensor)
        strides = tensor.stride()
        # An axis with a stride of 0 repeats its one element.
        sizes = [tensor.shape[axis] if strides[axis] else 1 for axis in order]
        axes = [(size, strides[axis]) for axis, size in zip(order, sizes, strict=True) if size > 1]
        start = int(tensor.storage_offset())
        if length := _dense_length(axes):
            value = block.read(start, length)
        else:
            value = _cut_out(block.read(0, block.size), start, axes)
        back = (order.index(axis) for axis in range(len(order)))
        return value.reshape(*sizes).transpose(*back).expand(tensor.shape)

    def write(self, tensor: Tensor, value: Value, new: bool = False) -> None:
        """Notes that the tensor now holds the value. A `new` one has its storage to itself."""
        if not tensor.numel():
            return
        order = _memory_order(tensor)
        if not _dense_length([(n, tensor.stride(a)) for a in order if (n := tensor.shape[a]) > 1]):
            raise NotRecordable("it writes to a view with gaps")
        if new:
            self._blocks[tensor.untyped_storage()] = _Block(tensor)
        value = value.cast(numpy_type(tensor.dtype))
        if value.size == tensor.numel():
            value = value.reshape(*tensor.shape)
        value = value.expand(tensor.shape).transpose(*order)
        self._block(tensor).write(int(tensor.storage_offset()), value)

    def changes(self) -> list[tuple[Array, Value]]:
        """Returns the memory that was written and is still in use, with what it should hold."""
        return [
            (_as_array(storage, block.dtype), block.read(0, block.size))
            for storage, block in self._blocks.items()
            if block.changed
        ]

    def _block(self, tensor: Tensor) -> _Block:
        if (storage := tensor.untyped_storage()) not in self._blocks:
            block = self._blocks[storage] = _Block(tensor)
            block.parts = [Value("Input", (), (block.size,), numpy_type(tensor.dtype))]
            self.inputs[block.parts[0]] = _as_array(storage, tensor.dtype)
        if self._blocks[storage].dtype != tensor.dtype:
            raise NotRecordable("it reads the same memory as two types")
        return self._blocks[storage]


def _as_array(storage: torch.UntypedStorage, dtype: torch.dtype) -> Array:
    return torch.empty(0, dtype=dtype).set_(storage).numpy()


def _memory_order(tensor: Tensor) -> list[int]:
    """Returns the axes from the longest stride to the shortest."""
    return sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)


def _dense_length(axes: list[tuple[int, int]]) -> int:
    """Returns the number of elements in axes of (size, stride), or 0 if they leave gaps."""
    length = 1
    for size, stride in reversed(axes):
        if stride != length:
            return 0
        length *= size
    return length


def _cut_out(flat: Value, start: int, axes: list[tuple[int, int]]) -> Value:
    """Returns a view with gaps, such as some columns of a matrix, one axis after another."""
    value = flat
    for size, stride in (*axes, (1, 1)):
        *outer, inner = value.shape
        first, start = divmod(start, stride)
        if inner % stride or first + size > inner // stride:
            raise NotRecordable("it reads a view whose strides do not nest")
        value = value.reshape(*outer, inner // stride, stride).narrow(len(outer), first, size)
    return value
