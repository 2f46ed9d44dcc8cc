"""torch's operators on symbolic values. Each function takes the arguments of its namesake in ATen.

The recorder gives a result the shape and the type that torch gave it, so a function may return one
that only broadcasts to that shape, or that has the same elements in another.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rollcast_learner.cpu_graphs.memory import NotRecordable
from rollcast_learner.cpu_graphs.values import (
    Operand,
    Value,
    concatenate,
    constant,
    elementwise,
    indices,
)

# A first layer's gradient has a column for each input. With fewer, its transpose is faster to get.
_NARROW = 32

_exp, _sqrt, _sigmoid = (partial(elementwise, op) for op in ("Exp", "Sqrt", "Sigmoid"))
_where = partial(elementwise, "Where")


def _clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    if isinstance(low, int | float) and isinstance(high, int | float):
        return elementwise("Clip", x, low, high)
    x = x if low is None else elementwise("Max", x, low)
    return x if high is None else elementwise("Min", x, high)


def _pow(base: Operand, exponent: Operand) -> Value:
    if isinstance(base, Value) and exponent in (1, 2):
        return base if exponent == 1 else base * base
    return elementwise("Pow", base, exponent)


def _expm1(x: Value) -> Value:
    """Unlike exp(x) - 1, this keeps its precision near 0."""
    return elementwise("Tanh", x * 0.5) * (_exp(x) + 1)


def _nan_to_num(x: Value, nan: Any = None, high: Any = None, low: Any = None) -> Value:
    replacement, most = constant(nan or 0, x.dtype), float(np.finfo(x.dtype).max)
    if nan == high == low == 0:
        return _where(elementwise("Less", elementwise("Abs", x), math.inf), x, replacement)
    for infinity, number in ((math.inf, high), (-math.inf, low)):
        x = x if number is None else _where(elementwise("Equal", x, infinity), number, x)
    return _where(elementwise("IsNaN", x), replacement, _clamp(x, -most, most))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return elementwise("Softplus", x * beta) * (1 / beta)


def _elu(x: Value, alpha: float = 1) -> Value:
    """ONNX Runtime's own Elu is slow, while its Exp is not."""
    if alpha != 1:
        raise NotRecordable("its ELU is not the plain one")
    return elementwise("Max", x, _exp(_clamp(x, -math.inf, 0)) - 1)


def _elu_backward(
    grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, y: Value
) -> Value:
    if not (is_result and alpha == scale == input_scale == 1):
        raise NotRecordable("its ELU is not the plain one, in place")
    return grad * elementwise("HardSigmoid", y, alpha=1.0, beta=1.0)  # That is min(y + 1, 1).


def _silu_backward(grad: Value, x: Value) -> Value:
    return grad * _sigmoid(x) * (x * (1 - _sigmoid(x)) + 1)


POINTWISE: dict[str, Callable[..., Value]] = {
    **{name.lower(): partial(elementwise, name) for name in ("Abs", "Cos", "Log", "Neg", "Relu")},
    **{name.lower(): partial(elementwise, name) for name in ("Exp", "Sigmoid", "Sqrt", "Tanh")},
    **dict.fromkeys(("sign", "sgn"), partial(elementwise, "Sign")),
    **dict.fromkeys(("bitwise_and", "logical_and"), partial(elementwise, "And")),
    "bitwise_not": partial(elementwise, "Not"),
    "eq": partial(elementwise, "Equal"),
    "ge": partial(elementwise, "GreaterOrEqual"),
    "gt": partial(elementwise, "Greater"),
    "le": partial(elementwise, "LessOrEqual"),
    "lt": partial(elementwise, "Less"),
    "maximum": partial(elementwise, "Max"),
    "minimum": partial(elementwise, "Min"),
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": operator.mul,
    "div": operator.truediv,
    "addcmul": lambda x, y, z, value=1: x + y * (z * value),
    "addcdiv": lambda x, y, z, value=1: x + y * value / z,
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / _sqrt(x),
    "pow": _pow,
    "expm1": _expm1,
    "clamp": _clamp,
    "nan_to_num": _nan_to_num,
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "elu": _elu,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "elu_backward": _elu_backward,
    "sigmoid_backward": lambda grad, y: grad * (y * (1 - y)),
    "silu_backward": _silu_backward,
    "softplus_backward": lambda grad, x, beta, threshold: grad * _sigmoid(x * beta),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "threshold_backward": lambda grad, x, at: grad * elementwise("Greater", x, at).cast(x.dtype),
}
"""These get their tensors in the type that they compute in, except for conditions and masks."""


def _product(a: Value, b: Value, bias: Value | None = None, **factors: float) -> Value:
    """Multiplies matrices. A transposed one is read as it lies."""
    if a.op == "Transpose" and not bias and b.shape[1] < min(a.shape[0], _NARROW):
        return _product(b.transpose(1, 0), a.transpose(1, 0), None, **factors).transpose(1, 0)
    flips = {"transA": int(a.op == "Transpose"), "transB": int(b.op == "Transpose")}
    inputs = [each.inputs[0] if each.op == "Transpose" else each for each in (a, b)]
    inputs += [bias.compact] if bias else []
    scales = {name: float(factor) for name, factor in factors.items()}
    return Value("Gemm", inputs, (a.shape[0], b.shape[1]), a.dtype, **flips, **scales)


def _mv(matrix: Value, vector: Value) -> Value:
    return _product(matrix, vector.reshape(vector.size, 1)).reshape(matrix.shape[0])


def _bmm(a: Value, b: Value) -> Value:
    return Value("MatMul", [a, b], (*a.shape[:2], b.shape[2]), a.dtype)


def _reduction(op: str) -> Callable[..., Value]:
    def reduce(x: Value, axes: Sequence[int] | None = None, keepdim: bool = False) -> Value:
        return (x.cast(np.int64) if x.dtype == bool else x).reduce(op, axes)

    return reduce


def _extreme(op: str, x: Value, axes: Sequence[int] | None = None, keepdim: bool = False) -> Value:
    """torch's minimum or maximum is NaN if any element is, while ONNX Runtime's may skip it."""
    extreme = _reduction(op)(x, axes)
    if x.dtype.kind != "f":
        return extreme
    has_nan = elementwise("IsNaN", elementwise("Abs", x).reduce("ReduceSum", axes))
    return _where(has_nan, math.nan, extreme)


def _argmax(x: Value, axis: int, keepdim: bool = False) -> Value:
    shape = list(x.shape)
    shape[axis] = 1
    return Value("ArgMax", [x], shape, np.int64, axis=axis)


def _norm(x: Value, order: float = 2) -> Value:
    if order != 2:
        raise NotRecordable("it takes another norm than the Euclidean one")
    return _sqrt((x * x).reduce("ReduceSum"))


def _stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = parts[0].shape
    axis %= len(shape) + 1
    return concatenate([part.reshape(*shape[:axis], 1, *shape[axis:]) for part in parts], axis)


def _roll(x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Value:
    for shift, axis in zip(shifts, axes, strict=True):
        if first := -shift % (length := x.shape[axis]):
            x = concatenate([x.narrow(axis, first, length - first), x.narrow(axis, 0, first)], axis)
    return x


def _index_select(x: Value, axis: int, index: Value) -> Value:
    shape = list(x.shape)
    shape[axis] = index.size
    return Value("Gather", [x, index], shape, x.dtype, axis=axis)


def _scatter_add(x: Value, axis: int, index: Value, added: Value) -> Value:
    return Value("ScatterElements", [x, index, added], x.shape, x.dtype, axis=axis, reduction="add")


def _index_add(x: Value, axis: int, index: Value, added: Value) -> Value:
    shape = [1] * len(x.shape)
    shape[axis] = index.size
    return _scatter_add(x, axis, index.reshape(*shape).expand(added.shape), added)


def _slice_backward(
    grad: Value, shape: Sequence[int], axis: int, start: int, stop: int, step: int
) -> Value:
    if step != 1:
        raise NotRecordable("it slices with a step")
    rows = range(shape[axis])[start:stop]
    if len(rows) == shape[axis]:
        return grad
    pads = indices(rows.start, shape[axis] - rows.stop)
    return Value("Pad", [grad, pads, constant(0, grad.dtype), indices(axis)], shape, grad.dtype)


def _select_backward(grad: Value, shape: Sequence[int], axis: int, index: int) -> Value:
    index %= shape[axis]
    return _slice_backward(_stack([grad], axis), shape, axis, index, index + 1, 1)


def _layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, ...]:
    axes = range(-len(shape), 0)
    centred = x - (mean := x.reduce("ReduceMean", axes))
    scale = 1 / _sqrt((centred * centred).reduce("ReduceMean", axes) + epsilon)
    y = centred * scale * (weight or 1)
    return y + bias if bias else y, mean, scale


def _layer_norm_backward(
    grad: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    scale: Value,
    weight: Value | None,
    bias: Value | None,
    wanted: Sequence[bool],
) -> tuple[Value, ...]:
    axes, rows = range(-len(shape), 0), range(len(x.shape) - len(shape))
    normal, inner = (x - mean) * scale, grad * (weight or 1)
    along = normal * (inner * normal).reduce("ReduceMean", axes)
    for_x = (inner - inner.reduce("ReduceMean", axes) - along) * scale
    return for_x, (grad * normal).reduce("ReduceSum", rows), grad.reduce("ReduceSum", rows)


def _filled(number: float) -> Callable[..., Value]:
    return lambda *_, **__: constant(number, np.float32)


OTHERS: dict[str, Callable[..., Value | tuple[Value, ...]]] = {
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _filled(0)),
    "ones_like": _filled(1),
    "scalar_tensor": lambda number, **_: constant(number, np.float64),
    "copy": lambda _, source: source,
    "mm": _product,
    "addmm": lambda bias, a, b, **factors: _product(a, b, bias, **factors),
    "mv": _mv,
    "addmv": lambda bias, matrix, vector: bias + _mv(matrix, vector),
    "bmm": _bmm,
    "baddbmm": lambda bias, a, b: _bmm(a, b) + bias,
    "dot": lambda a, b: (a * b).reduce("ReduceSum"),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amax": partial(_extreme, "ReduceMax"),
    "amin": partial(_extreme, "ReduceMin"),
    "aminmax": lambda x: (_extreme("ReduceMin", x), _extreme("ReduceMax", x)),
    "argmax": _argmax,
    "linalg_vector_norm": _norm,
    "cat": lambda parts, axis=0: concatenate([part for part in parts if part.size], axis),
    "stack": _stack,
    "roll": _roll,
    "index_select": _index_select,
    "gather": lambda x, axis, at: Value("GatherElements", [x, at], at.shape, x.dtype, axis=axis),
    "scatter_add": _scatter_add,
    "index_add": _index_add,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "_log_softmax": lambda x, axis, _: elementwise("LogSoftmax", x, axis=axis),
    "_log_softmax_backward_data": lambda grad, y, axis, _: (
        grad - _exp(y) * grad.reduce("ReduceSum", [axis])
    ),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
}


def adam_step(
    weights: Value, grad: Value, mean: Value, square: Value, step: Value, **options: Any
) -> tuple[Value, ...]:
    """Returns the first four after `_fused_adam_`, which changes nothing if `found_inf` is 1."""
    if options["amsgrad"] or options["maximize"] or options["weight_decay"]:
        raise NotRecordable("its Adam is not the plain one")
    skipped, lr = options["found_inf"], options["lr"]
    taken, beta1, beta2 = 1 - skipped, options["beta1"], options["beta2"]
    grad = grad / scale if (scale := options.get("grad_scale")) else grad
    finite = _where(skipped.cast(bool), 0, grad)
    mean = mean + (finite - mean) * (taken * (1 - beta1))
    square = square + (finite * finite - square) * (taken * (1 - beta2))
    first, second = ((1 - _pow(b, step.cast(float))).cast(step.dtype) for b in (beta1, beta2))
    length = taken * (lr.cast(step.dtype) if isinstance(lr, Value) else lr) / first
    return weights - mean * length / (_sqrt(square / second) + options["eps"]), grad, mean, square
