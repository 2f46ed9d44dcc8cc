"""The gradient noise scale (McCandlish et al., 2018): the batch at which noise equals signal.

With g the gradient of one row, it is tr Cov(g) / |E g|². Far below it, twice the batch halves the
updates that a run needs. Far above it, a larger batch saves none.
"""

import time

import torch
from torch import Tensor

_KEPT = 0.9
_LEAST_MEASUREMENTS = 3
_MOST_ROWS = 1e7
_SHARE_OF_TIME = 0.01
_LEAST_GAP_SECONDS = 0.5


class NoiseScale:
    """A running estimate, from a few batches' gradients."""

    def __init__(self) -> None:
        self._signal = self._noise = 0.0
        self._count = 0
        self._next = time.monotonic() + _LEAST_GAP_SECONDS

    @property
    def rows(self) -> float | None:
        if self._count < _LEAST_MEASUREMENTS or self._noise <= 0:
            return None
        return self._noise / max(self._signal, self._noise / _MOST_ROWS)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def add(self, gradients: Tensor, rows: float, seconds: float) -> None:
        """Takes [parts, weights]: the mean gradients of independent parts of `rows` rows each.

        `seconds` is what they took to compute, which decides when more are due.
        """
        self._next = time.monotonic() + max(_LEAST_GAP_SECONDS, seconds / _SHARE_OF_TIME)
        if (parts := len(gradients)) < 2 or not torch.isfinite(gradients).all():
            return
        variance = float(gradients.var(0).sum())
        signal = float(gradients.mean(0).square().sum()) - variance / parts
        self._signal = _KEPT * self._signal + signal
        self._noise = _KEPT * self._noise + variance * rows
        self._count += 1
