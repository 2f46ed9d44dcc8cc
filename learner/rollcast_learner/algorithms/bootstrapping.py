"""What Q-learning and DDPG share: a target network, and values in units of the rewards' size."""

import copy
import math
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Positive
from rollcast_learner.models.normalizer import Normalizer

Network = TypeVar("Network", bound=nn.Module)


class BootstrappingConfig(AlgoConfig):
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards",)

    max_grad_norm: Positive | None = 10.0
    """Longer gradients are scaled down to this."""
    normalize_rewards: bool = True
    """Learn in units of the rewards' running size, so that their scale is no matter."""


class TargetNetwork(nn.Module, Generic[Network]):
    """A copy of a network that lags behind it, with its normalisers."""

    steps: Tensor

    def __init__(self, source: Network) -> None:
        """Create it after the source's `Optimizer`, which moves the source's weights."""
        super().__init__()
        self.network = copy.deepcopy(source).requires_grad_(False).eval()
        for parameter in self.network.parameters():
            parameter.grad = None
        # On the host, where it decides what is run.
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        theirs = source.state_dict()
        self._pairs = [(ours, theirs[name]) for name, ours in self.network.state_dict().items()]

    def count_step(self) -> int:
        """How many gradient steps came before this one."""
        self.steps += 1
        return int(self.steps) - 1

    def follow(self, share: float = 1.0) -> None:
        """Move this share of the way to the source."""
        for ours, theirs in self._pairs:
            if share < 1 and ours.is_floating_point():
                ours.lerp_(theirs, share)
            else:
                ours.copy_(theirs)


class RewardScale(Normalizer):
    """The unit is the deviation of a discounted sum of independent rewards of the size seen."""

    def __init__(self, config: BootstrappingConfig) -> None:
        super().__init__()
        self._on = config.normalize_rewards
        self._horizon = math.sqrt(1 / max(1 - config.gamma**2, 1e-3))

    def observe(self, batch: Batch) -> None:
        if self._on:
            self.update(batch.reward.flatten(), batch.valid.flatten())
            size = (self.variance + self.mean.square()).sqrt() * self._horizon
            self.scale.copy_(torch.where(size > 1e-30, 1 / size, 1))
