"""Builds and applies the batch transforms that a policy's settings ask for."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from rollcast_common.errors import UsageError
from rollcast_common.user_code.references import split_entry
from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.algorithms.policy_gradient import PolicyGradient, PolicyGradientConfig
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.models.normalizer import RewardScale
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.imitation import Imitation
from rollcast_learner.transforms.base import BatchTransform, load_transform
from rollcast_learner.transforms.bonus import Bonus, RewardWeight
from rollcast_learner.transforms.gail import GAIL
from rollcast_learner.transforms.icm import ICM
from rollcast_learner.transforms.rnd import RND
from rollcast_learner.transforms.rudder.transform import Rudder

OPTIONAL_TRANSFORMS = ("rnd", "icm", "gail", "cloning")
"""A resume may add these, or leave them out."""


def attach_transforms(
    algorithm: Algorithm, device: torch.device, built_in: Mapping[str, BatchTransform] | None = None
) -> list[BatchTransform]:
    """Returns the transforms in the order in which they run.

    They become submodules of the algorithm, so that they are saved and broadcast with it. RUDDER
    follows the user's own, so that it redistributes the rewards that the algorithm will learn from.
    """
    config, later = algorithm.config, dict(built_in or {})
    transforms = {name: later.pop(name) for name in later.keys() & {"reward_weight"}}
    for index, entry in enumerate(read_variables(config.transforms)):
        transforms[f"transform_{index}"] = load_transform(
            *split_entry(entry), algorithm.policy, device
        )
    if isinstance(algorithm, PolicyGradient) and getattr(config, "rudder", None):
        transforms["rudder"] = Rudder(algorithm.policy, device, config.rudder, config.microbatches)
    for name, transform in (transforms := transforms | later).items():
        algorithm.add_module(name, transform)
    return list(transforms.values())


def built_in_transforms(
    config: TrainerConfig, algorithm: Algorithm, imitation: Imitation | None, device: torch.device
) -> dict[str, BatchTransform]:
    """Returns by name the transforms for `reward_weight`, `curiosity` and `demonstrations`."""
    policy, transforms = algorithm.policy, dict[str, BatchTransform]()
    scale = next((part for part in algorithm.modules() if isinstance(part, RewardScale)), None)
    unit = None if algorithm.mixes_advantages else scale.reward_unit if scale else lambda: 1.0
    if config.reward_weight != 1:
        transforms["reward_weight"] = RewardWeight(policy, device, config.reward_weight)
    if curiosity := config.curiosity:
        kind = RND if curiosity.method == "rnd" else ICM
        transforms[curiosity.method] = kind(policy, device, curiosity, config.model, unit)
    if imitation and config.demonstrations and (gail := config.demonstrations.gail):
        n_step = replay.n_step if (replay := config.algo.replay_settings) else 1
        transforms["gail"] = GAIL(
            policy, device, gail, config.model, unit, pool=imitation.pool, n_step=n_step
        )
    algo = config.algo
    if isinstance(algo, PolicyGradientConfig) and (
        algo.normalize_rewards or algo.normalize_advantages
    ):
        for bonus in (each for each in transforms.values() if isinstance(each, Bonus)):
            bonus.env_weight = config.reward_weight or 1.0
    if imitation and imitation.cloning:
        transforms["cloning"] = imitation.cloning
    return transforms


def observe_fresh(algorithm: Algorithm, transforms: list[BatchTransform], batch: Batch) -> None:
    algorithm.observe(batch)
    for transform in transforms:
        transform.observe_fresh(batch)


def apply_transforms(
    algorithm: Algorithm, transforms: list[BatchTransform], batch: Batch, progress: float
) -> Batch:
    """Returns the batch that the algorithm is to learn from."""
    if transforms and not batch.observed:  # They must see the same normalisers as the update will.
        observe_fresh(algorithm, transforms, batch)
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
