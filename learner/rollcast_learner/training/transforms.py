"""Builds the batch transforms that a policy's `algo` section asks for."""

import torch

from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.algorithms.config import split_entry
from rollcast_learner.algorithms.policy_gradient import PolicyGradient
from rollcast_learner.transforms import load_transform
from rollcast_learner.transforms.base import BatchTransform
from rollcast_learner.transforms.rudder.transform import Rudder


def attach_transforms(algorithm: Algorithm, device: torch.device) -> list[BatchTransform]:
    """Returns the transforms in the order in which they run.

    They become submodules of the algorithm, so that they are saved and broadcast with it. RUDDER
    is last, so that it redistributes the rewards that the algorithm will learn from.
    """
    config = algorithm.config
    transforms = {
        f"transform_{index}": load_transform(*split_entry(entry), algorithm.policy, device)
        for index, entry in enumerate(config.transforms)
    }
    if isinstance(algorithm, PolicyGradient) and getattr(config, "rudder", None):
        transforms["rudder"] = Rudder(algorithm.policy, device, config.rudder, config.microbatches)
    for name, transform in transforms.items():
        algorithm.add_module(name, transform)
    return list(transforms.values())
