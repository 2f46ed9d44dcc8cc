"""What the learner needs of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.spaces import Array, Spaces
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.experience.batch import Batch
from rollcast_learner.networks.acting import ActingModule
from rollcast_learner.networks.config import ModelConfig

Diagnostics: TypeAlias = Callable[[], dict[str, Tensor | float]]
"""Computes an update's statistics. It is only called for the few updates that are reported."""


class Algorithm(nn.Module, ABC):
    """Owns a policy and improves it. Its `state_dict` is what a checkpoint saves."""

    Config: ClassVar[type[AlgoConfig]]
    policy: ActingModule

    @abstractmethod
    def __init__(
        self, config: Any, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__()

    @abstractmethod
    def update(self, batch: Batch, progress: float) -> Diagnostics:
        """Learn from a batch. `progress` runs from 0 to 1 over the run."""

    def exploration(self, slots: range, progress: float) -> Array:
        """The policy's `exploration` input for these slots, numbered across the whole fleet.

        It is called from the serving thread, possibly during an update.
        """
        return np.ones(len(slots), np.float32)
