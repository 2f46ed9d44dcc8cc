"""Losses and statistics over the valid rows of a batch.

`weights` is `valid` divided by its sum, so that a weighted sum is a mean over transitions.
"""

from typing import Any

import torch
from torch import Tensor


def mean_weights(valid: Tensor) -> Tensor:
    return valid / valid.sum().clamp(min=1)


def mean(values: Tensor, weights: Tensor) -> Tensor:
    return torch.dot(values.flatten(), weights.flatten())


def variance(values: Tensor, weights: Tensor) -> Tensor:
    return mean((values - mean(values, weights)).square(), weights)


def standardize(values: Tensor, weights: Tensor, least_deviation: Tensor | float = 0.0) -> Tensor:
    """Gives a mean of 0 and a deviation of 1, or less if theirs is below `least_deviation`."""
    centred = values - mean(values, weights)
    return centred * (mean(centred.square(), weights) + 1e-16).clamp(min=least_deviation**2).rsqrt()


def explained_variance(predictions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Returns 1 for perfect predictions, and 0 for those that are no better than a constant."""
    return 1 - variance(targets - predictions, weights) / (variance(targets, weights) + 1e-12)


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip: Tensor | float) -> Tensor:
    """Returns PPO's objective for each row (Schulman et al., 2017, equation 7)."""
    bound: Any = clip  # `clamp` takes two numbers or two tensors, which a union cannot say.
    return torch.minimum(ratios * advantages, ratios.clamp(1 - bound, 1 + bound) * advantages)


def value_errors(values: Tensor, targets: Tensor, old_values: Tensor, clip: float | None) -> Tensor:
    """Returns squared errors. A value gains nothing by moving over `clip` from its old one."""
    errors = (values - targets).square()
    if clip is None:
        return errors
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum(errors, (clipped - targets).square())


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """Returns an unbiased, non-negative estimate of KL(old ‖ new) from each log new/old."""
    return log_ratios.expm1() - log_ratios
