"""Builds and applies the batch transforms that a policy's `algo` section asks for."""

from dataclasses import replace

import torch

from rollcast_common.errors import UsageError
from rollcast_common.user_code.references import split_entry
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.algorithms.policy_gradient import PolicyGradient
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.transforms.base import BatchTransform, load_transform
from rollcast_learner.transforms.rudder.transform import Rudder


def attach_transforms(algorithm: Algorithm, device: torch.device) -> list[BatchTransform]:
    """Returns the transforms in the order in which they run.

    They become submodules of the algorithm, so that they are saved and broadcast with it. RUDDER
    is last, so that it redistributes the rewards that the algorithm will learn from.
    """
    config = algorithm.config
    transforms = {
        f"transform_{index}": load_transform(*split_entry(entry), algorithm.policy, device)
        for index, entry in enumerate(read_variables(config.transforms))
    }
    if isinstance(algorithm, PolicyGradient) and getattr(config, "rudder", None):
        transforms["rudder"] = Rudder(algorithm.policy, device, config.rudder, config.microbatches)
    for name, transform in transforms.items():
        algorithm.add_module(name, transform)
    return list(transforms.values())


def apply_transforms(
    algorithm: Algorithm, transforms: list[BatchTransform], batch: Batch, progress: float
) -> Batch:
    """Returns the batch that the algorithm is to learn from."""
    if transforms and not batch.observed:  # They must see the same normalisers as the update will.
        algorithm.observe(batch)
        batch = replace(batch, observed=True)
    for transform in transforms:
        if not isinstance(batch := transform(batch, progress), Batch):
            raise UsageError(f"{type(transform).__name__}.forward should return a batch.")
        if batch.extra_advantages and not algorithm.mixes_advantages:
            raise UsageError(
                f"A transform changes advantages, which {algorithm.config.name} does not take from "
                "the batch. Have it change the rewards, or use ppo, impala or a3c."
            )
    return batch
