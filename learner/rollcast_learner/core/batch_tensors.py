"""Lists and copies all the tensors of a batch, which are the inputs of a recorded update."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rollcast_learner.core.batch import Batch, ExtraAdvantage, Rows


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
