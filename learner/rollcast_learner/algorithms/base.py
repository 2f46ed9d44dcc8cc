"""What the learner needs of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.base import ReplayConfig, WholeEpisodes
from rollcast_learner.core.batch import Batch
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.preprocessing import Preprocessor

Scalar: TypeAlias = Tensor | float
Diagnostics: TypeAlias = Callable[[], dict[str, Scalar]] | dict[str, Scalar]
"""An update's statistics. A function is only called for the few updates that are reported."""


class Algorithm(nn.Module, ABC):
    """Owns a policy and improves it. Its `state_dict` is what a checkpoint saves."""

    Config: ClassVar[type[AlgoConfig]] = AlgoConfig
    static_update: ClassVar[bool] = False
    """A promise that `update` runs the same tensor operations every time, and changes nothing but
    this module's parameters and buffers, in place. It can then be recorded once and replayed, and
    may get its `progress` as a tensor."""
    supported_actions: ClassVar[str] = "any action"
    """What `supports` asks for, in words."""
    config: Any
    """The `algo` section, as a `Config`."""
    policy: ActingModule
    needs: ReplayConfig | WholeEpisodes | None = None
    """What `update` is to get, if not each batch of fresh unrolls as it comes."""

    @abstractmethod
    def __init__(
        self, config: Any, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        """Learn from a batch. `progress` runs from 0 to 1 over the run, for `Schedule.at`."""

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        """Whether it can act in this action space."""
        return True

    def observe(self, batch: Batch) -> None:
        """Update running statistics with rows that are seen for the first time.

        With replay, the trainer calls it on each batch that is stored. Otherwise `update` should.
        """
        for part in self.policy.modules():
            if isinstance(part, Preprocessor):
                part.observe(batch.rows.flat_observation(), batch.fresh.flatten())

    def get_data(self) -> Arrays:
        """A copy of any experience that it keeps for a resume. Each rank has its own."""
        return {}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        """Take this rank's share of what all ranks saved. There may have been more, or fewer."""

    def exploration(self, slots: range, progress: float) -> Array:
        """The policy's `exploration` input for these slots, numbered across the whole fleet.

        It is called from the serving thread, possibly during an update.
        """
        return np.ones(len(slots), np.float32)
