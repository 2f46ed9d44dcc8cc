"""Records what a function does to tensors, and repeats it as one call of ONNX Runtime."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rollcast_common.data.spaces import Array
from rollcast_common.inference.onnx_runner import ort
from rollcast_learner.cpu_graphs import operators
from rollcast_learner.cpu_graphs.memory import Memory, NotRecordable, numpy_type
from rollcast_learner.cpu_graphs.values import Value, to_onnx

T = TypeVar("T")

_DRAWS = {"rand_like", "randn_like", "randperm"}
_CONDITIONS = {"where": 0, "masked_fill": 1}


class _OperatorRecorder(TorchDispatchMode):
    """Runs each of torch's operators, in the backward pass too, and notes what it computes."""

    def __init__(self, readable: Collection[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.memory = Memory()
        self.draws: list[tuple[Tensor, Callable[[], Tensor]]] = []
        """Random numbers are inputs. torch draws them, in the order in which the code did."""
        self._readable = {tensor.data_ptr() for tensor in readable}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes over a second.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        if func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags:
            return result
        if name in _DRAWS:
            like = (torch.empty_like(a) if isinstance(a, Tensor) else a for a in args)
            self.draws.append((result, partial(func, *like, **kwargs)))
        elif name == "_fused_adam_":
            self._adam(*args, **kwargs)
        elif name.startswith("_foreach_") and name.endswith("_"):
            for at, tensor in enumerate(args[0]):
                own = [each[at] if isinstance(each, list) else each for each in args]
                self._apply(name.removeprefix("_foreach_"), own, kwargs, tensor)
        elif not (name == "_local_scalar_dense" and args[0].data_ptr() in self._readable):
            self._apply(name, args, kwargs, result)
        return result

    def _apply(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        in_place, name = name.endswith("_"), name.removesuffix("_")
        if not (translate := operators.POINTWISE.get(name) or operators.OTHERS.get(name)):
            raise NotRecordable(f"it uses {name}")
        values = self._read(list(args))
        if name in operators.POINTWISE:
            compares = result.dtype == torch.bool and len(args) == 2
            dtype = numpy_type(torch.result_type(*args) if compares else result.dtype)
            for at, each in enumerate(values):
                if isinstance(each, Value) and at != _CONDITIONS.get(name):
                    values[at] = each.cast(dtype)
        try:
            computed = translate(*values, **kwargs)
        except TypeError:
            raise NotRecordable(f"it uses {name} with unusual arguments") from None
        if isinstance(computed, Value):
            result, computed = (result,), (computed,)
        for tensor, value in zip(result, computed, strict=True):
            if tensor is not None:
                self.memory.write(tensor, value, new=not in_place)

    def _adam(self, *lists: list[Tensor], **options: Any) -> None:
        *changed, _, steps = lists
        options = {name: self._read(option) for name, option in options.items()}
        for tensors in zip(*changed, steps, strict=True):
            values = operators.adam_step(*self._read(list(tensors)), **options)
            for tensor, value in zip(tensors, values, strict=False):
                self.memory.write(tensor, value)

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._read(each) for each in argument]
        return self.memory.read(argument) if isinstance(argument, Tensor) else argument


class CpuGraph(Generic[T]):
    """Runs a function once, and can then repeat its work on the same memory, without the GIL.

    A replay reads the tensors that were there before the function ran. It writes those that the
    function changed, and those that it made and that are still in use, such as its result.
    """

    def __init__(self, function: Callable[[], T], readable: Collection[Tensor] = ()) -> None:
        """Raises `NotRecordable`. Python may read the value of `readable` tensors, and no other."""
        with (recorder := _OperatorRecorder(readable)):
            self.result = function()
        self._draws = recorder.draws
        changes = recorder.memory.changes()
        model, inputs = to_onnx([value for _, value in changes])
        self._session = _open(model)
        self._binding = self._session.io_binding()
        self._inputs = {name: recorder.memory.inputs[value] for name, value in inputs.items()}
        for name, array in self._inputs.items():
            self._binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
        # An input may be read after its next value is ready, so outputs are copied at the end.
        self._outputs: list[tuple[Array, Array]] = [(a, np.empty_like(a)) for a, _ in changes]
        for number, (_, array) in enumerate(self._outputs):
            self._binding.bind_ortvalue_output(str(number), ort.OrtValue.ortvalue_from_numpy(array))

    def replay(self) -> T:
        for tensor, draw in self._draws:
            tensor.detach().copy_(draw())
        self._session.run_with_iobinding(self._binding)
        for target, array in self._outputs:
            target[...] = array
        return self.result


def _open(model: bytes) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Its optimiser takes longer than the recording, and finds next to nothing.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In the code's own order and without an arena, a graph needs no more memory than the code.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    try:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise NotRecordable(f"ONNX Runtime refuses it: {error}") from None
