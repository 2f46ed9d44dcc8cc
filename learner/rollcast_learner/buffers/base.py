"""The interface of a buffer, and the default one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Array
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_learner.core.batch import Batch, make_batch
from rollcast_learner.core.component import Component


@dataclass(frozen=True)
class BufferSetup:
    """What the trainer tells a new buffer."""

    contract: Contract
    """The arrays that the policy's unrolls have."""
    device: torch.device
    """Where batches must be."""
    free_bytes: float
    """The host memory that this rank has left."""


class Buffer(Component, ABC):
    """Stores fresh unrolls, and makes the batches that an algorithm trains on."""

    replays: ClassVar[bool] = False
    """True if it samples a row more than once, or never. The algorithm's running statistics then
    see each row when it is added, and not when it is sampled."""

    def __init__(self, setup: BufferSetup) -> None:
        self.contract, self.device = setup.contract, setup.device

    @property
    def unsaved_bytes(self) -> int:
        """How much `get_data` would copy that it has not before. Much brings a checkpoint on."""
        return 0

    @abstractmethod
    def add(self, unrolls: list[Unroll], version: int) -> None:
        """Takes the fresh unrolls of one update. `version` is that of the learner's weights."""

    @abstractmethod
    def sample(self) -> Iterator[Batch]:
        """Yields the batches that are due after an `add`: any number, but as many on every rank."""

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        """Takes the [T, B] priorities of a batch that had `keys`, before the next is sampled."""

    def to_batch(
        self, unrolls: Sequence[Unroll], keys: Array | None = None, weights: Array | None = None
    ) -> Batch:
        """Returns the unrolls side by side as a batch, with a key and a weight for each column."""
        batch = make_batch(concatenate(unrolls), self.contract, self.device)
        importance = None if weights is None else batch.reward.new_tensor(weights)
        return replace(batch, keys=keys, weights=importance, observed=self.replays)


class OnPolicyBuffer(Buffer):
    """Trains on fresh unrolls once, and keeps nothing."""

    _unrolls: list[Unroll]

    def add(self, unrolls: list[Unroll], version: int) -> None:
        self._unrolls = unrolls

    def sample(self) -> Iterator[Batch]:
        unrolls, self._unrolls = self._unrolls, []
        yield self.to_batch(unrolls)
