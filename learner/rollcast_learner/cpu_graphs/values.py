"""Symbolic arrays of fixed shapes, and the ONNX graph that computes them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

Operand: TypeAlias = "Value | float"
Shape: TypeAlias = Sequence[int]

_OPSET, _IR_VERSION = 18, 8
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN"}
_serials = itertools.count()


class Value:
    """The result of one ONNX operator. `Input` and `Constant` values are the graph's leaves.

    Changes of shape are merged as they are made, so that a chain of views costs at most one copy.
    """

    def __init__(
        self, op: str, inputs: Sequence["Value"], shape: Shape, dtype: Any, **attributes: Any
    ) -> None:
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.size = math.prod(self.shape)
        self.serial = next(_serials)

    @property
    def compact(self) -> "Value":
        """This value without the copies that `expand` made."""
        return self.inputs[0] if self.op == "Expand" else self

    @property
    def fill(self) -> Any:
        """The number that every element is known to be, or None."""
        source = self.compact
        return source.attributes["value"] if source.op == "Constant" and not source.shape else None

    def cast(self, dtype: Any) -> "Value":
        if dtype == self.dtype:
            return self
        if self.op == "Expand":
            return self.compact.cast(dtype).expand(self.shape)
        return Value("Cast", [self], self.shape, dtype, to=_element_type(dtype))

    def expand(self, shape: Shape) -> "Value":
        if tuple(shape) == self.shape:
            return self
        return Value("Expand", [self.compact, indices(*shape)], shape, self.dtype)

    def reshape(self, *shape: int) -> "Value":
        if self.fill is not None:
            return self.compact.expand(shape)
        source = self.inputs[0] if self.op == "Reshape" else self
        if source.shape == shape:
            return source
        return Value("Reshape", [source, indices(*shape)], shape, self.dtype)

    def transpose(self, *order: int) -> "Value":
        if self.op == "Transpose":
            return self.inputs[0].transpose(*(self.attributes["perm"][axis] for axis in order))
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved) or self.fill is not None:
            return self.reshape(*shape)
        return Value("Transpose", [self], shape, self.dtype, perm=order)

    def narrow(self, axis: int, start: int, length: int) -> "Value":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        if shape == self.shape or self.fill is not None:
            return self.reshape(*shape)
        if self.op == "Slice" and self.inputs[3].attributes["value"] == (axis,):
            (before,) = self.inputs[1].attributes["value"]
            return self.inputs[0].narrow(axis, before + start, length)
        bounds = indices(start), indices(start + length), indices(axis)
        return Value("Slice", [self, *bounds], shape, self.dtype)

    def reduce(self, op: str, axes: Sequence[int] | None = None) -> "Value":
        """Applies `ReduceSum` or one of its kind, by default to all axes. It keeps the axes."""
        if not self.shape:
            return self.reshape(1).reduce(op).reshape()
        chosen = sorted(axis % len(self.shape) for axis in axes or range(len(self.shape)))
        shape = [1 if axis in chosen else size for axis, size in enumerate(self.shape)]
        rows, leading = self.size // math.prod(shape), chosen == [*range(len(chosen))]
        if op == "ReduceSum" and leading and 1 < rows < self.size and self.dtype == np.float32:
            # ONNX Runtime's ReduceSum is slow on a few hundred rows, and a product is not.
            ones = Value("Constant", (), (1, rows), self.dtype, value=((1,) * rows,))
            factors = [ones, self.reshape(rows, self.size // rows)]
            return Value("MatMul", factors, (1, self.size // rows), self.dtype).reshape(*shape)
        return Value(op, [self, indices(*chosen)], shape, self.dtype)

    def __add__(self, other: Operand) -> "Value":
        if self.fill == 0 and isinstance(other, Value) and other.shape == self.shape:
            return other
        return elementwise("Add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return elementwise("Sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return elementwise("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self if other == 1 else elementwise("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return elementwise("Div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return elementwise("Div", other, self)


def constant(number: float, dtype: Any) -> Value:
    return Value("Constant", (), (), dtype, value=number)


def indices(*numbers: int) -> Value:
    return Value("Constant", (), (len(numbers),), np.int64, value=numbers)


def elementwise(op: str, *operands: Operand, **attributes: Any) -> Value:
    """Applies an operator that broadcasts. Numbers take the type of the last value."""
    values = [each for each in operands if isinstance(each, Value)]
    dtype = values[-1].dtype
    inputs = [o.compact if isinstance(o, Value) else constant(o, dtype) for o in operands]
    shape = np.broadcast_shapes(*{each.shape for each in inputs})
    if shape[-1:] == (1,) and any(each.size < math.prod(shape) for each in inputs):
        # ONNX Runtime broadcasts one row of the last axis at a time, which is slow for rows of 1.
        shorter = (each.reshape(*each.shape[:-1]) for each in inputs)
        result = elementwise(op, *shorter, **attributes).reshape(*shape)
    else:
        result = Value(op, inputs, shape, bool if op in _COMPARISONS else dtype, **attributes)
    if all(each is each.compact for each in values):
        return result
    return result.expand(np.broadcast_shapes(*(each.shape for each in values)))


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Value("Concat", parts, shape, parts[0].dtype, axis=axis) if parts[1:] else parts[0]


def to_onnx(outputs: Sequence[Value]) -> tuple[bytes, dict[str, Value]]:
    """Returns a graph whose outputs are called `0`, `1` and so on, and its inputs by name.

    It holds only what the outputs need, and each computation once.
    """
    model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[{"version": _OPSET}])
    graph, inputs = model.graph, {}
    names: dict[Value, str] = {}
    known: dict[object, str] = {}
    for value in _needed_by(outputs):
        name, sources = f"v{value.serial}", [names[each] for each in value.inputs]
        key = value.op, value.dtype, *sources, *value.attributes.items()
        names[value] = name if value.op == "Input" else known.setdefault(key, name)
        if names[value] != name:
            continue
        if value.op == "Input":
            inputs[name] = value
            graph.input.append(_declare(name, value))
        elif value.op == "Constant":
            array = np.array(value.attributes["value"], value.dtype)
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            node = graph.node.add(op_type=value.op, input=sources, output=[name], name=name)
            node.attribute.extend(onnx.helper.make_attribute(*a) for a in value.attributes.items())
    for number, value in enumerate(outputs):
        graph.node.add(op_type="Identity", input=[names[value]], output=[str(number)])
        graph.output.append(_declare(str(number), value))
    return model.SerializeToString(), inputs


def _needed_by(outputs: Sequence[Value]) -> list[Value]:
    needed, due = set(), [*outputs]
    while due:
        if (value := due.pop()) not in needed:
            needed.add(value)
            due += value.inputs
    return sorted(needed, key=lambda value: value.serial)


def _declare(name: str, value: Value) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _element_type(value.dtype), value.shape)


def _element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
