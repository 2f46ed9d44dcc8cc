"""RUDDER's LSTM, which predicts the whole episode's return after each step."""

import torch
from torch import Tensor, nn

from rollcast_learner.models.normalizer import Normalizer

# A gate with this bias lets all but two millionths through.
_OPEN = 13.0
# The cells add up a whole episode, so what feeds them is small, and what feeds them back smaller.
# These are factors and not initial values, since Adam moves every weight at about the same pace.
_GATE, _CELL, _RECURRENT, _OUTPUT, _PACE = 8.0, 1.0, 0.005, 4.0, 0.002


class ReturnPredictor(nn.Module):
    """An LSTM without forget and output gates, whose cells thus sum what each step adds.

    What a step can add is its action, and what it changed in the observation. The observation
    itself only drives the input gate. Otherwise a lasting trace of a decision would let the LSTM
    credit the decision bit by bit, at any later time, and not when it was made.
    """

    def __init__(self, features: int, actions: int, units: int) -> None:
        super().__init__()
        self._features = features
        self.inputs = Normalizer(2 * features + actions)
        """The statistics of each step's observation, its change, and its action."""
        self.gate = nn.Parameter(0.3 * torch.randn(units, 2 * features + actions))
        self.gate_bias = nn.Parameter(torch.full((units,), -2.0))
        self.cell = nn.Parameter(0.1 * torch.randn(units, features + actions))
        self.recurrent = nn.Parameter(torch.zeros(2, units, units))
        self.head = nn.Linear(units, 1)
        self.pace = nn.Parameter(torch.zeros(()))
        """The amount that every step adds, for returns that measure the time survived."""
        nn.init.zeros_(self.head.bias)

    def observe(self, episodes: list[tuple[Tensor, Tensor]]) -> None:
        """Updates the statistics with each episode's [T + 1, F] features and [T, A] actions."""
        rows = [torch.cat([seen[:-1], seen.diff(dim=0), done], dim=1) for seen, done in episodes]
        steps = torch.cat([self.gate.new_zeros(0, self.gate.shape[1]), *rows])
        self.inputs.update(steps, torch.ones(len(steps), dtype=torch.bool, device=steps.device))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """Returns [T, E] predictions from [T + 1, E, F] features and [T, E, A] actions."""
        steps = self._inputs_of(features, actions)
        start = steps.new_zeros(1, steps.shape[1], len(self.cell))
        # This is torch's fused LSTM, with the two other gates held open.
        hidden = torch.lstm(
            steps, (start, start), self._weights(), True, 1, 0.0, self.training, False, False
        )[0]
        count = torch.arange(1, len(steps) + 1, device=steps.device)[:, None]
        predictions: Tensor = _OUTPUT * self.head(hidden)[..., 0] + _PACE * self.pace * count
        return predictions

    def _inputs_of(self, features: Tensor, actions: Tensor) -> Tensor:
        """Returns each step's observation, change and action, all centred.

        A feature's change is what its last value does not foretell: the difference for one that
        lasts, and the value itself for one that is new at every step.
        """
        size, inputs = self._features, self.inputs
        seen = ((features - inputs.shift[:size]) * inputs.scale[:size]).clamp(-10, 10)
        lasting = (1 - (inputs.scale[:size] / inputs.scale[size : 2 * size]) ** 2 / 2).clamp(min=0)
        changes = seen[1:].clone()
        changes[1:] -= lasting * seen[1:-1]
        return torch.cat([seen[:-1], changes, actions - inputs.shift[2 * size :]], dim=-1)

    def _weights(self) -> list[Tensor]:
        """Returns the LSTM's weights in torch's order: input, forget, cell and output."""
        gate = self.gate * (_GATE / max(16, self.gate.shape[1]))
        cell = self.cell * (_CELL / max(8, self.cell.shape[1]))
        cell, unused = nn.functional.pad(cell, (self._features, 0)), torch.zeros_like(gate)
        to_gate, to_cell = self.recurrent * _RECURRENT
        none, zero = torch.zeros_like(to_gate), torch.zeros_like(self.gate_bias)
        bias = torch.cat([self.gate_bias, zero + _OPEN, zero, zero + _OPEN])
        return [
            torch.cat([gate, unused, cell, unused]),
            torch.cat([to_gate, none, to_cell, none]),
            bias,
            torch.zeros_like(bias),
        ]
