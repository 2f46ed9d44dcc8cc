"""LSTM and GRU, one step at a time, so that any column's episode can begin at any row."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Spec
from rollcast_learner.core.batch import Tensors
from rollcast_learner.models.encoders import orthogonal

T = TypeVar("T")


def state_spec(name: str, *shape: int) -> Spec:
    return Spec(f"state/{name}", np.dtype(np.float32), shape)


def scan(
    step: Callable[[int, Tensors], tuple[T, Tensors]], first: Tensor, state: Tensors
) -> list[T]:
    """Call `step(t, state)` for each row of `first` [T, B], with zeros where an episode begins."""
    outputs = []
    for t, keep in enumerate((~first).float()):
        state = {name: s * keep.view(-1, *[1] * (s.ndim - 1)) for name, s in state.items()}
        output, state = step(t, state)
        outputs.append(output)
    return outputs


class RecurrentCore(nn.Module):
    def __init__(self, kind: str, inputs: int, size: int, name: str) -> None:
        super().__init__()
        self.size = size
        self._lstm = kind == "lstm"
        gates = size * (4 if self._lstm else 3)
        self.from_input = orthogonal(nn.Linear(inputs, gates), gain=1.0)
        self.from_state = orthogonal(nn.Linear(size, gates), gain=1.0)
        self.state = tuple(
            state_spec(f"{name}_{part}", size) for part in ("hc" if self._lstm else "h")
        )

    def step(self, inputs: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """One row for each slot."""
        return self._advance(self.from_input(inputs), state)

    def unroll(self, inputs: Tensor, first: Tensor, state: Mapping[str, Tensor]) -> Tensor:
        """[T · B, inputs] to [T · B, size]. The inputs' share of all gates is one product."""
        projected = self.from_input(inputs).unflatten(0, first.shape).unbind()
        own = {spec.name: state[spec.name] for spec in self.state}
        return torch.cat(scan(lambda t, now: self._advance(projected[t], now), first, own))

    def _advance(self, projected: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        hidden, *cell = (state[spec.name] for spec in self.state)
        recalled, size = self.from_state(hidden), self.size
        if self._lstm:
            gates, candidate = (projected + recalled).split([3 * size, size], dim=1)
            admit, retain, show = gates.sigmoid().split([size] * 3, dim=1)
            cell = [retain * cell[0] + admit * candidate.tanh()]
            hidden = show * cell[0].tanh()
        else:
            (gates, candidate), (more, echo) = (
                x.split([2 * size, size], dim=1) for x in (projected, recalled)
            )
            recall, retain = (gates + more).sigmoid().split([size] * 2, dim=1)
            candidate = (candidate + recall * echo).tanh()
            hidden = candidate + retain * (hidden - candidate)
        return hidden, {spec.name: s for spec, s in zip(self.state, [hidden, *cell], strict=True)}
