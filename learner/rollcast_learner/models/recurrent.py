"""LSTM and GRU cores that take one step at a time, so that an episode can begin at any row."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from rollcast_learner.core.batch import Tensors
from rollcast_learner.models.layers import orthogonal

T = TypeVar("T")


def scan(
    step: Callable[[int, Tensors], tuple[T, Tensors]], first: Tensor, state: Tensors
) -> list[T]:
    """Calls `step(t, state)` for each row of `first` [T, B], with zeros where an episode begins."""
    outputs = []
    for t, keep in enumerate((~first).float()):
        state = {name: s * keep.view(-1, *[1] * (s.ndim - 1)) for name, s in state.items()}
        output, state = step(t, state)
        outputs.append(output)
    return outputs


class RecurrentCore(nn.Module):
    """An `lstm` or a `gru`. Its state is called `NAME_h` and, for an LSTM, also `NAME_c`."""

    def __init__(self, kind: str, inputs: int, size: int, name: str) -> None:
        super().__init__()
        self.size = size
        self._lstm = kind == "lstm"
        gates = size * (4 if self._lstm else 3)
        self.from_input = orthogonal(nn.Linear(inputs, gates), gain=1.0)
        self.from_state = orthogonal(nn.Linear(size, gates), gain=1.0)
        self.state_shapes = {f"{name}_{part}": (size,) for part in ("hc" if self._lstm else "h")}
        self._keys = [f"state/{key}" for key in self.state_shapes]

    def step(self, inputs: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        """Returns the output for one step of [N, inputs], and the next state."""
        return self._advance(self.from_input(inputs), state)

    def unroll(self, inputs: Tensor, first: Tensor, state: Mapping[str, Tensor]) -> Tensor:
        """Maps [T · B, inputs] to [T · B, size]. One product projects the inputs of all steps."""
        projected = self.from_input(inputs).unflatten(0, first.shape).unbind()
        own = {key: state[key] for key in self._keys}
        return torch.cat(scan(lambda t, now: self._advance(projected[t], now), first, own))

    def _advance(self, from_input: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        hidden, *cell = (state[key] for key in self._keys)
        from_state, size = self.from_state(hidden), self.size
        if self._lstm:
            gates, candidate = (from_input + from_state).split([3 * size, size], dim=1)
            input_gate, forget_gate, output_gate = gates.sigmoid().split([size] * 3, dim=1)
            cell = [forget_gate * cell[0] + input_gate * candidate.tanh()]
            hidden = output_gate * cell[0].tanh()
        else:
            input_gates, input_candidate = from_input.split([2 * size, size], dim=1)
            state_gates, state_candidate = from_state.split([2 * size, size], dim=1)
            reset_gate, update_gate = (input_gates + state_gates).sigmoid().split([size] * 2, dim=1)
            candidate = (input_candidate + reset_gate * state_candidate).tanh()
            hidden = candidate + update_gate * (hidden - candidate)
        return hidden, dict(zip(self._keys, [hidden, *cell], strict=True))
