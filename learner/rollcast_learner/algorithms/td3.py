"""TD3 (Fujimoto et al., 2018): DDPG with its three changes turned on, and defaults to match.

This file uses only names that `rollcast` exports.
"""

from collections.abc import Hashable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rollcast_learner.algorithms.ddpg import DDPG, DDPGConfig
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.schedule import Schedule


class TD3ReplayConfig(ReplayConfig):
    capacity: PositiveInt = 1_000_000
    batch_size: PositiveInt = 128
    ratio: PositiveFloat = 1.0
    n_step: PositiveInt = 3


class TD3Config(DDPGConfig):
    model_defaults: ClassVar[dict[str, Any]] = {
        "hidden": (128, 128),
        "activation": "relu",
        "value_layer_norm": True,
    }
    envs_per_actor: ClassVar[int] = 4
    sized_keys: ClassVar[tuple[str, ...]] = ("batch_size",)

    name: str = "td3"
    batch_size: PositiveInt = 32
    lr: Schedule = Schedule(start=2e-3, end=2e-4)
    replay: TD3ReplayConfig = TD3ReplayConfig()  # type: ignore[assignment]
    tau: Annotated[float, Field(gt=0, le=1)] = 0.02
    noise: Literal["ou", "gaussian"] = "gaussian"
    twin_critics: bool = True
    policy_delay: PositiveInt = 2
    target_noise: NonNegativeFloat = 0.2


class TD3(DDPG):
    Config = TD3Config
    static_update = True

    @property
    def update_phase(self) -> Hashable:
        step = int(self.target.steps)
        return step == 0, (step + 1) % self.config.policy_delay == 0

    def exploration(self, slots: range, progress: float) -> np.ndarray[Any, Any]:
        """Until learning begins, the noise spans all actions."""
        if self.target.steps:
            return super().exploration(slots, progress)
        return np.ones(len(slots), np.float32)
