"""The interface of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Array, Spaces
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.base import Buffer, BufferSetup, OnPolicyBuffer
from rollcast_learner.buffers.episodes import EpisodeBuffer, WholeEpisodes
from rollcast_learner.buffers.replay import ReplayBuffer
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.batch import Batch, Rows
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.acting import NOISE_STATE, ActingModule
from rollcast_learner.models.actions import ActionDistribution
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.preprocessing import Preprocessor

Scalar: TypeAlias = Tensor | float
Diagnostics: TypeAlias = Callable[[], dict[str, Scalar]] | dict[str, Scalar]
"""An update's statistics. A function is only called for the few updates that are reported."""


class Algorithm(nn.Module, ABC):
    """Owns a policy and improves it. Its `state_dict` is what a checkpoint saves."""

    Config: ClassVar[type[AlgoConfig]] = AlgoConfig
    static_update: ClassVar[bool] = False
    """A promise that `update` runs the same tensor operations in each `update_phase`, and changes
    nothing but this module's parameters and buffers, in place. It can then be recorded once and
    replayed, and may get its `progress` as a tensor."""
    mixes_advantages: ClassVar[bool] = False
    """True if `update` calls `batch.mix_advantages`, so that transforms may change advantages."""
    supported_actions: ClassVar[str] = "any action"
    """What `supports` asks for, in words."""
    config: Any
    """The `algo` section, as a `Config`. It may be replaced between two updates."""
    policy: ActingModule
    needs: ReplayConfig | WholeEpisodes | None = None
    """Chooses a built-in buffer. With None, `update` gets each batch of fresh unrolls."""
    priorities: Tensor | None = None
    """[T, B], such as the absolute TD errors. `update` sets it if the batch has `keys`."""

    @abstractmethod
    def __init__(
        self, config: Any, model: ModelConfig, spaces: Spaces, device: torch.device
    ) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def update(self, batch: Batch, progress: Scalar) -> Diagnostics:
        """Learns from a batch. `progress` runs from 0 to 1 over the run, for `Schedule.at`."""

    @classmethod
    def supports(cls, spaces: Spaces) -> bool:
        """True if it can act in this action space."""
        return True

    @property
    def update_phase(self) -> Hashable:
        """With replay: whatever decides which operations the next `update` runs.

        It may depend on the settings, and on the steps that a `TargetNetwork` has counted.
        """
        return None

    @property
    def policy_optimizer(self) -> Optimizer | None:
        """What trains `action_distribution`. With both, it can clone demonstrations."""
        return None

    def action_distribution(self, rows: Rows) -> ActionDistribution:
        """Returns the policy for the [T, B] rows that were acted on, with bounds scaled to ±1."""
        raise NotImplementedError

    def state_values(self, rows: Rows) -> Tensor:
        """Returns [T, B]: the discounted return that it expects from each row that was acted on."""
        raise NotImplementedError

    def build_buffer(self, setup: BufferSetup) -> Buffer:
        """Returns the buffer that makes the batches for `update`. By default it follows `needs`."""
        config, needs = self.config, self.needs
        if isinstance(needs, WholeEpisodes):
            return EpisodeBuffer(setup, needs, config.batch_size)
        if needs is None:
            return OnPolicyBuffer(setup)

        def settings() -> ReplayConfig:
            return self.config.replay if needs is config.replay_settings else needs

        memory = tuple(spec for spec in setup.contract.state if spec.name != NOISE_STATE)
        fresh_shape = config.unroll_length, config.batch_columns
        return ReplayBuffer(setup, settings, config.gamma, fresh_shape, memory)

    def observe(self, batch: Batch) -> None:
        """Adds a batch to the running statistics, unless it is `observed`. Call it in `update`.

        The trainer calls it earlier: on what a replay buffer is given, and before any transform.
        """
        if not batch.observed:
            for part in self.policy.modules():
                if isinstance(part, Preprocessor):
                    part.observe(batch.rows.flat_observation(), batch.fresh.flatten())

    def exploration(self, slots: range, progress: float) -> Array:
        """Returns the policy's `exploration` input for these slots of the whole fleet.

        It is called from the serving thread, possibly during an update.
        """
        return np.ones(len(slots), np.float32)

    def exploration_in_fleet(self, slots: range, places: Array, progress: float) -> Array:
        """Override it in place of `exploration` to spread a ladder over the envs that are there.

        `places` run evenly from 0 to 1 over all slots of the present fleet.
        """
        return self.exploration(slots, progress)
