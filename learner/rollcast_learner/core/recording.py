"""What recording an update as a graph takes, on a GPU and on a CPU alike."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from rollcast_learner.core.batch import Batch, ExtraAdvantage, Rows


def is_recording() -> bool:
    """True while torch's operations are recorded, so that a detour through numpy would be lost."""
    jit: Any = torch.jit
    return bool(jit.is_tracing() or torch.compiler.is_compiling() or is_in_torch_dispatch_mode())


def dry_run(module: nn.Module, work: Callable[[], object]) -> list[Tensor]:
    """Returns how `work` changes each tensor of a module, and restores them and the RNG state."""
    tensors = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]
    saved = [tensor.clone() for tensor in tensors]
    with torch.random.fork_rng({tensor.device for tensor in tensors if tensor.is_cuda}):
        try:
            work()
            # A constant may be infinite, as an action's bound is.
            return [
                torch.where(now == then, 0, now.double() - then.double())
                for now, then in zip(tensors, saved, strict=True)
            ]
        finally:
            for tensor, then in zip(tensors, saved, strict=True):
                tensor.copy_(then)


def batch_tensors(batch: Batch) -> list[Tensor]:
    return [*_tensors_in(batch)]


def clone_batch(batch: Batch) -> Batch:
    """Returns a copy in which every tensor is contiguous, and has its memory to itself."""
    own: Batch = _clone(batch)
    return own


def _tensors_in(value: Any) -> Iterator[Tensor]:
    parts = vars(value) if isinstance(value, Batch | Rows) else value
    for part in parts.values() if isinstance(parts, dict) else parts:
        if isinstance(part, Tensor):
            yield part
        elif isinstance(part, Rows | dict | tuple):
            yield from _tensors_in(part)


def _clone(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone(memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        return {name: _clone(part) for name, part in value.items()}
    if isinstance(value, Batch | Rows):
        return replace(value, **_clone(vars(value)))
    if isinstance(value, ExtraAdvantage):
        return ExtraAdvantage(*map(_clone, value))
    return tuple(map(_clone, value)) if type(value) is tuple else value
