"""The settings that Q-learning and DDPG share."""

from typing import ClassVar

from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.core.config.section import Positive


class BootstrappingConfig(AlgoConfig):
    """The base for algorithms with a `TargetNetwork` and a `RewardScale`."""

    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_rewards",)

    max_grad_norm: Positive | None = 10.0
    """Longer gradients are scaled down to this."""
    normalize_rewards: bool = True
    """Learn in units of the rewards' running size, so that their scale does not matter."""
