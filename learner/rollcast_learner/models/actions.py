"""The distribution over any action space: categorical parts beside Gaussian ones.

In shapes, K counts the discrete elements of an action, C is the most choices that any of them has,
and Q counts the continuous elements.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import NORMAL, UNIFORM
from rollcast_common.data.spaces import Array, Arrays, Leaf, LeafKind, Spaces
from rollcast_learner.core import losses
from rollcast_learner.models.layers import constant_buffer, join, split

LOG_PROB = "extra/log_prob"
SAMPLE = "extra/sample"

# The logit of a masked choice is finite, so that the entropy has no 0 × ∞ in it.
_FORBIDDEN = -1e9
# Bounds that are further apart stand in for infinity, and say nothing of an action's scale.
_UNBOUNDED = 1e6
_HALF_LOG_TAU = math.log(math.tau) / 2


@dataclass(frozen=True)
class RawAction:
    """An action as a network sees it, before it is given the env's structure, types and bounds."""

    discrete: Tensor | None = None  # [..., K], each counted from 0
    continuous: Tensor | None = None  # [..., Q], where ±1 stands for the bounds


@dataclass(frozen=True)
class ActionDistribution:
    """K categorical and Q Gaussian distributions, all independent."""

    log_probs: Tensor | None  # [..., K, C]
    mean: Tensor | None  # [..., Q]
    log_std: Tensor  # [Q] or [..., Q]

    @property
    def allowed(self) -> Tensor:
        """[..., K, C]: true for each choice that exists and is not masked."""
        assert self.log_probs is not None
        return self.log_probs > _FORBIDDEN / 10

    def log_prob(self, action: RawAction) -> Tensor:
        parts = []
        if self.log_probs is not None and action.discrete is not None:
            parts.append(self.log_probs.gather(-1, action.discrete[..., None]).sum((-2, -1)))
        if self.mean is not None and action.continuous is not None:
            errors = (action.continuous - self.mean) * (-self.log_std).exp()
            parts.append(-0.5 * errors.square().sum(-1) - (self.log_std + _HALF_LOG_TAU).sum(-1))
        return reduce(torch.add, parts)

    def entropy(self) -> Tensor:
        parts = []
        if self.log_probs is not None:
            parts.append(-(self.log_probs.exp() * self.log_probs).sum((-2, -1)))
        if self.mean is not None:
            entropy = (self.log_std + (0.5 + _HALF_LOG_TAU)).sum(-1)
            parts.append(entropy.expand(self.mean.shape[:-1]))
        return reduce(torch.add, parts)

    def sample(self, noise: Mapping[str, Tensor], exploration: Tensor) -> RawAction:
        """Samples rows whose `exploration` is 1, and takes the likeliest action where it is 0."""
        discrete = continuous = None
        if self.log_probs is not None:
            # This is the Gumbel-max trick. The clamp keeps log(0) out.
            uniform = noise[UNIFORM].reshape(-1, *map(int, self.log_probs.shape[1:]))
            gumbel = (-uniform.clamp(min=1e-30).log()).log()
            discrete = (self.log_probs - exploration.reshape(-1, 1, 1) * gumbel).argmax(-1)
        if self.mean is not None:
            continuous = self.mean + exploration[:, None] * self.log_std.exp() * noise[NORMAL]
        return RawAction(discrete, continuous)


class ActionHead(nn.Module):
    """Reads a network's outputs as a distribution, and translates to and from the env's actions.

    The network has `outputs` outputs: the logits of every choice, side by side, and then the means.
    """

    def __init__(self, spaces: Spaces, initial_log_std: float = 0.0) -> None:
        super().__init__()
        self._discrete = [leaf for leaf in spaces.action if leaf.kind is not LeafKind.BOX]
        boxes = [leaf for leaf in spaces.action if leaf.kind is LeafKind.BOX]
        self.boxes = nn.ModuleList(map(_BoxScaler, boxes))
        self.bounded = all((np.subtract(b.high, b.low) < _UNBOUNDED).all() for b in boxes)
        """True if every continuous element has bounds for ±1 to stand for."""
        self._box_sizes = [leaf.size for leaf in boxes]
        self._counts = [count for leaf in self._discrete for count in leaf.choices()]
        self._logits = sum(self._counts)
        self.normal_noise = sum(self._box_sizes)
        self.uniform_noise = len(self._counts) * max(self._counts, default=0)
        self.outputs = self._logits + self.normal_noise
        self.feature_size = self.uniform_noise + self.normal_noise
        self.log_std = nn.Parameter(torch.full((self.normal_noise,), initial_log_std))

        # Elements with fewer choices are padded to C, so that one softmax serves all.
        counts = torch.tensor(self._counts, dtype=torch.int64)
        starts = counts.cumsum(0) - counts
        self.columns = constant_buffer(torch.arange(max(self._counts, default=0)))  # [C]
        # [K, C]: true where an element has no such choice.
        self.padding = constant_buffer(self.columns >= counts[:, None])
        places = (starts[:, None] + self.columns).masked_fill(self.padding, 0)
        self.padded = constant_buffer(places.flatten())  # [K · C]: the logit for each place
        self.last_index = constant_buffer(counts - 1)  # [K]
        # [K]: the env's number for choice 0.
        lows = [int(low) for leaf in self._discrete for low in leaf.bounds()[0]]
        self.first_choice = constant_buffer(torch.tensor(lows, dtype=torch.int64))
        # This replaces each logit that is masked. An element whose mask forbids everything takes
        # its first choice for certain, so that it has no entropy and gives no gradient.
        self.forbidden = constant_buffer(torch.full((self._logits,), _FORBIDDEN))
        self.forbidden[starts] = _FORBIDDEN / 2

    def distribution(
        self, outputs: Tensor, mask: Tensor | None = None, log_std: Tensor | None = None
    ) -> ActionDistribution:
        """Returns the distribution. `log_std` [..., Q] replaces the head's own parameter."""
        log_std = self.log_std if log_std is None else log_std
        if not self._logits:
            return ActionDistribution(None, outputs, log_std)
        logits, mean = outputs, None
        if self.normal_noise:
            logits, mean = outputs[..., : self._logits], outputs[..., self._logits :]
        if mask is not None:
            logits = torch.where(mask, logits, self.forbidden.to(logits.dtype))
        logits = self.by_element(logits, 2 * _FORBIDDEN)
        return ActionDistribution(logits.log_softmax(-1), mean, log_std)

    def by_element(self, per_choice: Tensor, padding: float) -> Tensor:
        """Reshapes a number for every choice, side by side, to [..., K, C]."""
        ragged = self.uniform_noise > self._logits
        values = per_choice.index_select(-1, self.padded) if ragged else per_choice
        leading = (-1,) if values.ndim == 2 else values.shape[:-1]
        values = values.reshape(*leading, len(self._counts), max(self._counts))
        return values.masked_fill(self.padding, padding) if ragged else values

    def to_env(self, action: RawAction) -> dict[str, Tensor]:
        """Returns the env's action for `act`, and any continuous part again as `extra/sample`."""
        outputs = {}
        if action.discrete is not None:
            parts = split(action.discrete + self.first_choice, [d.size for d in self._discrete])
            for leaf, part in zip(self._discrete, parts, strict=True):
                outputs[leaf.name] = _as_leaf(part, leaf)
        if action.continuous is not None:
            outputs[SAMPLE] = action.continuous
            parts = split(action.continuous, self._box_sizes)
            for scaler, part in zip(self.boxes, parts, strict=True):
                outputs |= scaler(part)
        return outputs

    def from_env(self, action: Mapping[str, Tensor], extras: Mapping[str, Tensor]) -> RawAction:
        """Undoes `to_env`, for a batch's `rows.action` and `rows.extras`."""
        discrete = None
        if self._discrete:
            parts = [action[leaf.name] for leaf in self._discrete]
            discrete = join([part.reshape(*part.shape[:2], -1).long() for part in parts])
            # Padded rows hold zeros, which need not be among the choices.
            discrete = torch.minimum((discrete - self.first_choice).clamp_(min=0), self.last_index)
        return RawAction(discrete, extras.get(SAMPLE))

    def unscale(self, action: Arrays) -> Array:
        """Returns the `extra/sample`, [N, Q], for N actions that are in the env's own units."""
        scalers = [scaler for scaler in self.boxes if isinstance(scaler, _BoxScaler)]
        return join([scaler.unscale(action) for scaler in scalers]).numpy()

    def exploration_metrics(
        self, policy: ActionDistribution, extras: Mapping[str, Tensor], weights: Tensor
    ) -> dict[str, Tensor]:
        """Returns the means of `entropy`, `action_spread` and, with bounds, `bound_share`.

        The spread is the continuous parts' mean deviation, or the discrete parts' entropy as a
        share of the most that they can have, whichever is larger.
        """
        entropy, log_std = losses.mean(policy.entropy(), weights), self.log_std
        spreads = [log_std.exp().mean()] if self.normal_noise else []
        if most := sum(map(math.log, self._counts)):
            spreads.append((entropy - (log_std + (0.5 + _HALF_LOG_TAU)).sum()) / most)
        metrics = {"entropy": entropy}
        if spreads:
            metrics["action_spread"] = reduce(torch.maximum, spreads)
        if self.normal_noise and self.bounded:
            metrics["bound_share"] = losses.mean(
                (extras[SAMPLE].abs() >= 1).float().mean(-1), weights
            )
        return metrics

    def as_features(self, action: RawAction) -> Tensor:
        """Returns [..., feature_size] for a network: continuous parts within ±3, others one-hot."""
        parts = [] if action.continuous is None else [action.continuous.clamp(-3, 3)]
        if action.discrete is not None:
            one_hot = (action.discrete[..., None] == self.columns).float()
            parts.append(one_hot.flatten(one_hot.ndim - 2))
        return join(parts)


class _BoxScaler(nn.Module):
    """Maps ±1 to a Box's bounds where it has both, and clips to whichever it has."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        self._integer = leaf.dtype.kind != "f"
        most = 2.0**62 if self._integer else 1e300
        low, high = (bound.clip(-1e300, 1e300) for bound in leaf.bounds())
        low, high = low.clip(min=-most), high.clip(max=most)
        bounded = high - low < _UNBOUNDED
        centre = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
        radius = np.where(bounded, (high - low + self._integer) / 2, 1)
        # Clipping needs a precision that holds the bounds exactly.
        dtype = torch.float32 if leaf.dtype in (np.float16, np.float32) else torch.float64
        tensors = (torch.from_numpy(array).to(dtype) for array in (centre, radius, low, high))
        self.centre, self.radius, self.low, self.high = map(constant_buffer, tensors)

    def unscale(self, action: Arrays) -> Tensor:
        value = torch.from_numpy(action[self._leaf.name].astype(float)).reshape(-1, self._leaf.size)
        raw = (value.clamp(self.low, self.high) - self.centre) / self.radius
        return raw.nan_to_num(0).float()  # An element whose bounds are equal has no radius.

    def forward(self, raw: Tensor) -> dict[str, Tensor]:
        value = self.centre + self.radius * raw.to(self.centre.dtype)
        value = torch.maximum(value.round() if self._integer else value, self.low)
        return {self._leaf.name: _as_leaf(torch.minimum(value, self.high), self._leaf)}


def _as_leaf(rows: Tensor, leaf: Leaf) -> Tensor:
    dtype: torch.dtype = getattr(torch, leaf.dtype.name)
    return rows.reshape(-1, *leaf.shape).to(dtype)
