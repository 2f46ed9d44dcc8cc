"""RUDDER's arithmetic (Arjona-Medina et al., 2019). A column is an episode, padded at its end."""

import torch
from torch import Tensor


def last(values: Tensor, lengths: Tensor) -> Tensor:
    """Returns [E]: each episode's final entry of `values` [T, E]."""
    return values.gather(0, lengths[None] - 1)[0]


def within(lengths: Tensor, rows: int) -> Tensor:
    """Returns [rows, E] bool, which is true where there is no padding."""
    return torch.arange(rows, device=lengths.device)[:, None] < lengths


def redistribute(predictions: Tensor, returns: Tensor, lengths: Tensor) -> Tensor:
    """Pays each step what it changed in the prediction, and spreads what is left over evenly.

        r[t] = g[t] - g[t-1] + (G - g[last]) / length,    g[-1] = 0

    An episode's new rewards thus add up to its return, however poor the predictions are.

    Args:
        predictions: [T, E], g: the whole episode's return as predicted after step t.
        returns: [E], G.
        lengths: [E] int64.
    """
    changes = predictions.diff(dim=0, prepend=torch.zeros_like(predictions[:1]))
    left_over = (returns - last(predictions, lengths)) / lengths
    return torch.where(within(lengths, len(predictions)), changes + left_over, 0)


def prediction_losses(
    predictions: Tensor, returns: Tensor, lengths: Tensor, early_weight: float
) -> Tensor:
    """Returns [E]: the last step's squared error, plus `early_weight` times its mean over steps.

    The second term makes the predictor say what it knows as soon as it knows it.
    """
    squares = torch.where(within(lengths, len(predictions)), predictions - returns, 0).square()
    return last(squares, lengths) + early_weight * squares.sum(0) / lengths


def relative_errors(predicted: Tensor, returns: Tensor, mean_return: Tensor) -> Tensor:
    """Returns (G - g)² / (G² + √|mean G|), which is finite even if every return has been 0."""
    return (returns - predicted).square() / (returns.square() + mean_return.abs().sqrt() + 1e-12)


def quality(errors: Tensor, threshold: float) -> Tensor:
    return torch.where(errors < threshold, 1 - errors, 0)


def unevenness(rewards: Tensor) -> Tensor:
    """Returns 1 - (mean r)² / mean r² of one episode's real rewards [T], or 1 if all are 0.

    It is 0 for the same reward at every step, which leaves nothing to move. Such a return is easy
    to predict at the end however wrong the guesses on the way, so the error would not show them.
    """
    square = rewards.square().mean()
    return torch.where(square > 0, 1 - rewards.mean().square() / square, 1).clamp(min=0)
