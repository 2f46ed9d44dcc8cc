"""The `curiosity` section of the config."""

from typing import Any, Literal

from pydantic import model_validator

from rollcast_learner.core.config.section import Count, Fraction, Positive, Section
from rollcast_learner.core.schedule import Schedule


class BonusConfig(Section):
    """The settings of any reward that a network on the learner pays."""

    weight: Schedule
    """The bonus's weight beside the env's reward. Both are normalised first."""
    gamma: Fraction = 0.99
    """The bonus's discount under PPO, IMPALA, A3C and POCA. Other algorithms use `algo.gamma`."""
    lr: Positive = 2e-3
    """The learning rate of the networks that compute the bonus."""
    hidden: tuple[Count, ...] = (64, 64)
    """Layer sizes of their MLPs. Images get the same kind of CNN as in `model`."""


class CuriosityConfig(BonusConfig):
    method: Literal["rnd", "icm"] = "rnd"
    """`rnd` pays for unfamiliar observations, and `icm` for surprising results of actions."""
    weight: Schedule = Schedule(start=0.2, end=0)

    @model_validator(mode="before")
    @classmethod
    def _from_method(cls, value: Any) -> Any:
        return {"method": value} if isinstance(value, str) else value
