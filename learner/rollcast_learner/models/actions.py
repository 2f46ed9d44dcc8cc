"""The distribution over any action space: categorical choices beside Gaussian quantities."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.contract import NORMAL, UNIFORM
from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, Spec
from rollcast_learner.models.preprocessing import join, split

LOG_PROB = "extra/log_prob"
SAMPLE = "extra/sample"

# Finite, so that the entropy has no 0 × ∞ in it.
_FORBIDDEN = -1e9
# Wider bounds are stand-ins for infinity, and no guide to the scale of an action.
_UNBOUNDED = 1e6
_HALF_LOG_TAU = math.log(math.tau) / 2


def torch_dtype(spec: Spec) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, spec.dtype)).dtype


def is_bounded(leaf: Leaf) -> bool:
    """Whether ±1 maps to the bounds of every element."""
    return bool((np.subtract(leaf.high, leaf.low) < _UNBOUNDED).all())


@dataclass(frozen=True)
class RawAction:
    """An action as the distribution sees it."""

    choices: Tensor | None  # [..., K], each from 0
    sample: Tensor | None  # [..., Q], before scaling and clipping


@dataclass(frozen=True)
class ActionDistribution:
    """K independent choices and Q independent quantities."""

    log_probs: Tensor | None  # [..., K, the most choices of any]
    mean: Tensor | None  # [..., Q]
    log_std: Tensor  # [Q]

    def log_prob(self, taken: RawAction) -> Tensor:
        parts = []
        if self.log_probs is not None and taken.choices is not None:
            parts.append(self.log_probs.gather(-1, taken.choices[..., None]).sum((-2, -1)))
        if self.mean is not None and taken.sample is not None:
            deviations = (taken.sample - self.mean) * (-self.log_std).exp()
            parts.append(-0.5 * deviations.square().sum(-1) - (self.log_std + _HALF_LOG_TAU).sum())
        return reduce(torch.add, parts)

    def entropy(self) -> Tensor:
        parts = []
        if self.log_probs is not None:
            parts.append(-(self.log_probs.exp() * self.log_probs).sum((-2, -1)))
        if self.mean is not None:
            entropy = (self.log_std + (0.5 + _HALF_LOG_TAU)).sum()
            parts.append(entropy.expand(self.mean.shape[:-1]))
        return reduce(torch.add, parts)

    def draw(self, noise: Mapping[str, Tensor], exploration: Tensor) -> RawAction:
        """A sample for rows whose exploration is 1, and the most likely action where it is 0."""
        choices = sample = None
        if self.log_probs is not None:
            # The Gumbel-max trick. The clamp keeps log(0) out.
            uniform = noise[UNIFORM].reshape(-1, *map(int, self.log_probs.shape[1:]))
            gumbel = (-uniform.clamp(min=1e-30).log()).log()
            choices = (self.log_probs - exploration.reshape(-1, 1, 1) * gumbel).argmax(-1)
        if self.mean is not None:
            sample = self.mean + exploration[:, None] * self.log_std.exp() * noise[NORMAL]
        return RawAction(choices, sample)


class ActionHead(nn.Module):
    """Reads a network's outputs as a `ActionDistribution`, and translates to and from the env's actions.

    The outputs are the logits of every choice, side by side, and then the means.
    """

    padded: Tensor
    columns: Tensor
    padding: Tensor
    first_choice: Tensor
    last_index: Tensor
    forbidden: Tensor

    def __init__(self, spaces: Spaces, initial_log_std: float) -> None:
        super().__init__()
        self._discrete = [leaf for leaf in spaces.action if leaf.kind is not LeafKind.BOX]
        boxes = [leaf for leaf in spaces.action if leaf.kind is LeafKind.BOX]
        self.boxes = nn.ModuleList(_Scaler(leaf) for leaf in boxes)
        self._box_sizes = [leaf.size for leaf in boxes]
        self._counts = [count for leaf in self._discrete for count in leaf.choices()]
        self._logits = sum(self._counts)
        self.normal_noise = sum(self._box_sizes)
        self.uniform_noise = len(self._counts) * max(self._counts, default=0)
        self.outputs = self._logits + self.normal_noise
        self.feature_size = self.uniform_noise + self.normal_noise
        self.log_std = nn.Parameter(torch.full((self.normal_noise,), initial_log_std))

        # Choices of unequal size are padded to the largest, so that one softmax serves all.
        counts = torch.tensor(self._counts, dtype=torch.int64)
        columns = torch.arange(max(self._counts, default=0))
        padding = columns >= counts[:, None]
        padded = ((counts.cumsum(0) - counts)[:, None] + columns).masked_fill(padding, 0)
        lows = [int(low) for leaf in self._discrete for low in leaf.bounds()[0]]
        self.register_buffer("padded", padded.flatten(), persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("padding", padding, persistent=False)
        self.register_buffer(
            "first_choice", torch.tensor(lows, dtype=torch.int64), persistent=False
        )
        self.register_buffer("last_index", counts - 1, persistent=False)
        # A part whose mask forbids everything has nothing to choose. It takes its first choice for
        # certain, so it has no entropy and gives no gradient.
        forbidden = torch.full((self._logits,), _FORBIDDEN)
        forbidden[counts.cumsum(0) - counts] = _FORBIDDEN / 2
        self.register_buffer("forbidden", forbidden, persistent=False)

    @property
    def extras(self) -> tuple[Spec, ...]:
        """What an actor must record for `taken` and for importance weights."""
        float32 = np.dtype(np.float32)
        sample = [Spec(SAMPLE, float32, (self.normal_noise,))] if self.normal_noise else []
        return (Spec(LOG_PROB, float32, ()), *sample)

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> ActionDistribution:
        if not self._logits:
            return ActionDistribution(None, outputs, self.log_std)
        logits, mean = outputs, None
        if self.normal_noise:
            logits, mean = outputs[..., : self._logits], outputs[..., self._logits :]
        if mask is not None:
            logits = torch.where(mask, logits, self.forbidden.to(logits.dtype))
        logits = self.by_choice(logits, 2 * _FORBIDDEN)
        return ActionDistribution(logits.log_softmax(-1), mean, self.log_std)

    def by_choice(self, side_by_side: Tensor, padding: float) -> Tensor:
        """[..., every choice] to [..., K, the most choices of any]."""
        ragged = self.uniform_noise > self._logits
        values = side_by_side.index_select(-1, self.padded) if ragged else side_by_side
        leading = (-1,) if values.ndim == 2 else values.shape[:-1]
        values = values.reshape(*leading, len(self._counts), max(self._counts))
        return values.masked_fill(self.padding, padding) if ragged else values

    def answer(self, taken: RawAction) -> dict[str, Tensor]:
        """The env's action, in its own dtypes and bounds, and the sample if there is one."""
        outputs = {}
        if taken.choices is not None:
            choices = taken.choices + self.first_choice
            parts = split(choices, [leaf.size for leaf in self._discrete])
            for leaf, part in zip(self._discrete, parts, strict=True):
                outputs[leaf.name] = part.reshape(-1, *leaf.shape).to(torch_dtype(leaf))
        if taken.sample is not None:
            outputs[SAMPLE] = taken.sample
            for scaler, part in zip(self.boxes, split(taken.sample, self._box_sizes), strict=True):
                outputs |= scaler(part)
        return outputs

    def as_features(self, taken: RawAction) -> Tensor:
        """[..., feature_size]: one-hot choices, and quantities within ±3."""
        parts = [] if taken.sample is None else [taken.sample.clamp(-3, 3)]
        if taken.choices is not None:
            one_hot = (taken.choices[..., None] == self.columns).float()
            parts.append(one_hot.flatten(one_hot.ndim - 2))
        return join(parts)

    def taken(self, action: Mapping[str, Tensor], extras: Mapping[str, Tensor]) -> RawAction:
        """The inverse of `answer`, for [T, B] rows."""
        choices = None
        if self._discrete:
            parts = [action[leaf.name] for leaf in self._discrete]
            choices = join([part.reshape(*part.shape[:2], -1).long() for part in parts])
            # Padded rows hold zeros, which need not be among the choices.
            choices = torch.minimum((choices - self.first_choice).clamp_(min=0), self.last_index)
        return RawAction(choices, extras.get(SAMPLE))


class _Scaler(nn.Module):
    """Maps ±1 to a Box's bounds where it has both, and clips to whichever it has."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        self._whole = leaf.dtype.kind != "f"
        low, high = (bound.clip(-1e300, 1e300) for bound in leaf.bounds())
        if self._whole:
            low, high = low.clip(min=-(2.0**62)), high.clip(max=2.0**62)
        bounded = high - low < _UNBOUNDED
        centre = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
        radius = np.where(bounded, (high - low + self._whole) / 2, 1)
        # Clip in a precision that holds the bounds exactly.
        dtype = torch.float32 if leaf.dtype in (np.float16, np.float32) else torch.float64
        for name, values in {"centre": centre, "radius": radius, "low": low, "high": high}.items():
            self.register_buffer(name, torch.from_numpy(values).to(dtype), persistent=False)

    def forward(self, sample: Tensor) -> dict[str, Tensor]:
        value = self.centre + self.radius * sample.to(self.centre.dtype)
        value = torch.minimum(
            torch.maximum(value.round() if self._whole else value, self.low), self.high
        )
        return {self._leaf.name: value.reshape(-1, *self._leaf.shape).to(torch_dtype(self._leaf))}
