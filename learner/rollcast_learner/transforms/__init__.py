"""Batch transforms, which change rewards or advantages before an update."""

import inspect
from typing import Any

import torch

from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.transforms.base import BatchTransform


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
