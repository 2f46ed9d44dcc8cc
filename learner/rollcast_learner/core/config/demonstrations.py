"""The `demonstrations` section of the config."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from rollcast_learner.core.config.curiosity import BonusConfig
from rollcast_learner.core.config.section import (
    SWITCH,
    Count,
    NonNegative,
    PathOrUrl,
    Section,
    as_list,
)
from rollcast_learner.core.schedule import Schedule, constant


class CloningConfig(Section):
    pretrain_steps: Annotated[int, Field(ge=0)] = 500_000
    """Demonstrated steps to clone before anyone acts. A run with `init_from` skips them."""
    weight: NonNegative = 1.0
    """The initial weight of the cloning loss. `demonstrations.cloning: false` turns cloning off."""
    fade_steps: Count | None = None
    """The steps in which that weight falls to 0. Default: 200,000, at most a quarter of the run."""
    batch_size: Count = 256
    """Demonstrated steps in each gradient step."""


class GailConfig(BonusConfig):
    weight: Schedule = constant(1.0)
    actions: bool = True
    """Whether the discriminator sees actions, or only the observations that they led to."""


class DemonstrationsConfig(Section):
    path: Annotated[list[PathOrUrl], BeforeValidator(as_list), Field(min_length=1)]
    """One or more Minari datasets, Unity `.demo` files, or folders of such files."""
    cloning: Annotated[CloningConfig | None, SWITCH] = CloningConfig()
    """Clone the demonstrated actions: `false`, or its settings."""
    gail: Annotated[GailConfig | None, SWITCH] = None
    """Pay a reward for resembling the demonstrations: `true`, or its settings."""
    replay: bool = True
    """If the algorithm has a replay, fill up to half of it with the demonstrations."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | os.PathLike | list | tuple) else value
