"""Value targets and advantages. Time is the first axis throughout."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollcast_learner.core.recording import is_recording


def reverse_scan(terms: Tensor, decays: Tensor) -> Tensor:
    """Returns y, where y[t] = terms[t] + decays[t] * y[t + 1], with y[T] = 0.

    The reach of each partial sum doubles with every pass, so it takes log2(T) passes, not T.
    """
    result, length, reach = terms.clone(), len(terms), 1
    # On small arrays, each of numpy's operations costs a fifth of torch's.
    use_numpy = result.is_cpu and not is_recording()
    sums: Any = result.numpy() if use_numpy else result
    factors: Any = decays.numpy() if use_numpy else decays
    while reach < length:
        factors = factors[: length - reach]
        sums[:-reach] += factors * sums[reach:]
        factors = factors[:-reach] * factors[reach:]
        reach *= 2
    return result


class VTrace(NamedTuple):
    targets: Tensor
    """v[t], the targets of the value function."""
    advantages: Tensor
    """q[t] - V[t], of the action taken. On-policy, this is GAE."""
    weighted_advantages: Tensor
    """The advantages times the clipped importance ratio: the policy gradient's coefficients."""


def vtrace(
    values: Tensor,
    bootstrap: Tensor,
    rewards: Tensor,
    discounts: Tensor,
    log_ratios: Tensor,
    valid: Tensor,
    lambda_: float = 1.0,
    clip_rho: float = 1.0,
    clip_c: float = 1.0,
    clip_advantage_rho: float = 1.0,
) -> VTrace:
    """Computes V-trace (Espeholt et al., 2018, "IMPALA", section 4.1), with λ as in its remark 2.

        δ[t] = min(ρ̄, π/μ) (r[t] + γ[t] V[t+1] - V[t])
        v[t] = V[t] + δ[t] + γ[t] λ min(c̄, π/μ) (v[t+1] - V[t+1])
        q[t] = r[t] + γ[t] (λ v[t+1] + (1 - λ) V[t+1])

    q mixes v and V by λ, as rlax does and SEED RL does not; only then does it reduce to GAE.

    Where `valid` is false, v[t] = V[t] and the advantages are 0. The row of an episode's last
    observation is such a row, so the step into it bootstraps from that observation's own value,
    and nothing of the next episode reaches back across it.

    Args:
        values: [T, B], V of rows 0 to T - 1.
        bootstrap: [B], V of row T.
        rewards: [T, B], earned by the action of row t.
        discounts: [T, B], γ, or 0 where that action terminated the episode.
        log_ratios: [T, B], log π/μ of that action.
        valid: [T, B] bool, whether the move from row t to row t + 1 is a transition.
    """
    ratios = log_ratios.exp()
    next_values = torch.cat([values[1:], bootstrap[None]])
    errors = torch.where(valid, rewards + discounts * next_values - values, 0)
    traces = torch.where(valid, lambda_ * discounts, 0)
    corrections = reverse_scan(
        ratios.clamp(max=clip_rho) * errors, ratios.clamp(max=clip_c) * traces
    )
    errors[:-1] += traces[:-1] * corrections[1:]
    return VTrace(values + corrections, errors, ratios.clamp(max=clip_advantage_rho) * errors)


def n_step_returns(
    next_values: Tensor, rewards: Tensor, discounts: Tensor, valid: Tensor, most: int | None = None
) -> Tensor:
    """Returns each row's rewards up to the end of its unroll or episode, plus the value there.

        G[t] = r[t] + γ[t] (G[t+1] if row t + 1 begins a transition, else V[t+1])

    These are the targets of n-step Q-learning (Mnih et al., 2016, algorithm S2).

    Args:
        next_values: [T, B], V of rows 1 to T.
        rewards, discounts, valid: [T, B], as for `vtrace`. G is 0 where `valid` is false.
        most: The most rewards to add up.
    """
    if most == 1 or len(valid) == 1:
        return torch.where(valid, rewards.addcmul(discounts, next_values), 0)
    goes_on = torch.zeros_like(valid)
    goes_on[:-1] = valid[:-1] & valid[1:]
    if most:
        returns = rewards.addcmul(discounts, next_values)
        for _ in range(most - 1):
            later = torch.where(goes_on, returns.roll(-1, 0), next_values)
            returns = rewards.addcmul(discounts, later)
        return torch.where(valid, returns, 0)
    terms = torch.where(goes_on, rewards, rewards + discounts * next_values)
    return reverse_scan(torch.where(valid, terms, 0), discounts * goes_on)
