"""The interface of a batch transform, and the loading of the user's own."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.component import Component
from rollcast_learner.models.acting import ActingModule


class BatchTransform(nn.Module, Component, ABC):
    """Learns from each batch, and changes its rewards or advantages before the update.

    Its parameters and buffers are checkpointed with the algorithm's, and must stay alike on all
    ranks. The arguments of its entry in `algo.transforms` follow `policy` and `device`.
    """

    policy: ActingModule

    def __init__(self, policy: ActingModule, device: torch.device) -> None:
        super().__init__()
        # As a submodule, the policy would be saved twice, and trained by this module's optimizer.
        self.__dict__["policy"] = policy
        self.device = device

    def observe_fresh(self, batch: Batch) -> None:
        """Sees each collected step once, even if `forward` gets it often from a replay."""

    @abstractmethod
    def forward(self, batch: Batch, progress: float) -> Batch:
        """Returns the batch to train on, such as `batch.with_rewards(batch.reward + bonus)`."""


def load_transform(
    reference: str, kwargs: dict[str, Any], policy: ActingModule, device: torch.device
) -> BatchTransform:
    """Builds the user's own transform from an entry of `algo.transforms`."""
    found = references.resolve(reference)
    if not (isinstance(found, type) and issubclass(found, BatchTransform)):
        raise UsageError(f"{reference} should be a subclass of rollcast.BatchTransform.")
    if inspect.isabstract(found):
        raise UsageError(f"{reference} should define forward.")
    try:
        inspect.signature(found).bind(policy, device, **kwargs)
    except TypeError as error:
        raise UsageError(f"algo.transforms cannot build {reference}: {error}.") from None
    return found(policy, device, **kwargs)
