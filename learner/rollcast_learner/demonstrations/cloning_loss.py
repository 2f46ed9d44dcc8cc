"""The loss of behaviour cloning."""

from functools import reduce

import torch
from torch import Tensor

from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.models.actions import ActionDistribution, ActionHead, RawAction

# A teacher that never varies would leave a policy that cannot explore. So the target spreads this
# share over all allowed choices, and a deviation is fitted as if this much noise were added.
SMOOTHING, LEAST_STD = 0.05, 0.2


def cloning_losses(policy: ActionDistribution, action: RawAction, fit_std: bool) -> Tensor:
    """Returns each row's negative log-likelihood of the action, up to a constant.

    A choice that its own mask forbids teaches nothing. Unless `fit_std`, only means are trained.
    """
    parts = []
    if policy.log_probs is not None and action.discrete is not None:
        allowed = policy.allowed
        log_probs = policy.log_probs * allowed
        taken = log_probs.gather(-1, action.discrete[..., None])[..., 0]
        parts.append(-taken.lerp(log_probs.sum(-1) / allowed.sum(-1), SMOOTHING).sum(-1))
    if policy.mean is not None and action.continuous is not None:
        squares = (action.continuous - policy.mean).square()
        parts.append(squares.sum(-1) / (2 * LEAST_STD**2))
        if fit_std:
            # This part is 0, and has the gradient of the likelihood for the deviation alone.
            variance = squares.detach() + LEAST_STD**2
            fit = policy.log_std + variance * (-2 * policy.log_std).exp() / 2
            parts.append((fit - fit.detach()).sum(-1))
    return reduce(torch.add, parts)


def cloning_loss(
    policy: ActionDistribution, head: ActionHead, batch: Batch, fit_std: bool
) -> Tensor:
    action = head.from_env(batch.rows.action, batch.rows.extras)
    return losses.mean(cloning_losses(policy, action, fit_std), losses.mean_weights(batch.valid))
