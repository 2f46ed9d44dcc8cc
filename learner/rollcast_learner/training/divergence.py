"""Notices that training has diverged, before its weights are served or saved."""

import math

import torch
from torch import nn

from rollcast_common.errors import RollcastError
from rollcast_learner.core.optimizer import Optimizer

# How many times the largest weight may grow in one gradient update, and since the learner started.
# Adam moves a weight by about the learning rate in each step, so training stays far below both.
_MAX_GROWTH_PER_UPDATE, _MAX_GROWTH = 20, 10_000
_MAX_SKIPPED = 10


class DivergedError(RollcastError):
    """The weights are ruined, and must not be saved."""


class DivergenceCheck:
    """Watches the size of an algorithm's weights and gradients.

    All ranks hold the same weights and gradients, so the check fails on all of them at once.
    """

    def __init__(self, algorithm: nn.Module) -> None:
        """The algorithm must already have the weights that training starts from."""
        self._optimizers = [m for m in algorithm.modules() if isinstance(m, Optimizer)]
        self._parameters = [p for p in algorithm.parameters() if p.requires_grad and p.numel()]
        self._first = self._latest = self._measure()[0]
        self.skipped = 0
        """How many updates in a row, up to the latest, had a gradient that was not finite."""

    def check(self, lr: float) -> None:
        """Raises `DivergedError` if the update that has just been made ruined the weights."""
        before, (self._latest, gradient) = self._latest, self._measure()
        self.skipped = 0 if math.isfinite(gradient) else self.skipped + 1
        if not math.isfinite(self._latest):
            cause = "a weight has become NaN or infinite"
        elif self._latest > _MAX_GROWTH_PER_UPDATE * max(1, before):
            cause = f"one update took the largest weight from {before:.3g} to {self._latest:.3g}"
        elif self._latest > _MAX_GROWTH * max(1, self._first):
            cause = f"the largest weight has grown from {self._first:.3g} to {self._latest:.3g}"
        elif self.skipped >= _MAX_SKIPPED:
            cause = f"the gradients of the last {self.skipped} updates were NaN or infinite"
        else:
            return
        raise DivergedError(
            f"Training has diverged: {cause}, at a learning rate of {lr:.3g}. These weights are "
            "not saved, and earlier checkpoints are intact. To go on from the newest, give "
            "--resume and a lower algo.lr."
        )

    @torch.no_grad()
    def _measure(self) -> tuple[float, float]:
        """Returns the largest magnitudes among the weights and in the latest gradient."""
        # A flat tensor takes one operation, where the parameters take one each.
        pairs = [optimizer.flat for optimizer in self._optimizers] or [
            (p, p.new_zeros(1) if p.grad is None else p.grad) for p in self._parameters
        ]
        if not pairs:
            return 0.0, 0.0
        extremes = [end for pair in pairs for t in pair for end in torch.aminmax(t.to_dense())]
        weight, gradient = torch.stack(extremes).view(-1, 2, 2).abs().amax((0, 2)).tolist()
        return weight, gradient
