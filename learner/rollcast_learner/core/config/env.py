"""The `env` and `eval` sections of the config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_learner.core.config.section import (
    PLAIN,
    Count,
    Positive,
    Section,
    Text,
)


class EnvConfig(Section):
    """What the actors step. `env: NAME` is short for `env: {id: NAME}`."""

    id: Text | None = None
    """A Gymnasium or PettingZoo id, `package.module:factory`, `file.py:factory` or `unity:PATH`."""
    kwargs: Annotated[dict[str, Any], PLAIN] = Field(default_factory=dict)
    """Arguments for the env or its factory."""
    wrappers: Annotated[list[Any], PLAIN] = Field(default_factory=list)
    """Innermost first, such as `[grey, {resize: [84, 84]}, {frame_stack: 4}]`."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length. Default: the env's own limit."""
    vectorize: Literal["auto", "sync", "subprocess"] = "auto"
    """`sync` steps plain envs in the actor's process, and `subprocess` gives each a process.
    `auto` takes the env's native vector form, or processes if the env mostly waits."""
    metrics: dict[Text, Literal["last", "sum", "mean", "min", "max"]] = Field(default_factory=dict)
    """Numeric `info` keys to record: `[key]` takes the last step's, `{key: sum}` all steps'."""
    legacy: bool = False
    """Read masks and normalising wrappers as 0.1.0 did. A run that 0.1.0 began has it set."""

    def spec(self) -> EnvSpec | None:
        return EnvSpec(**self.model_dump(mode="json")) if self.id else None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("metrics", mode="before")
    @classmethod
    def _from_keys(cls, value: Any) -> Any:
        keys = [value] if isinstance(value, str) else value
        plain = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        return dict.fromkeys(keys, "last") if plain else value

    @field_validator("wrappers")
    @classmethod
    def _check_wrappers(cls, wrappers: list[Any]) -> list[Any]:
        parse_wrappers(wrappers)
        return wrappers


class EvalConfig(Section):
    """Evaluation during training, on an actor of its own. It is on if an interval is set."""

    every_steps: Count | None = None
    """Steps between evaluations."""
    every_seconds: Positive | None = None
    """Seconds between evaluations."""
    episodes: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 16
    """Episodes in each evaluation."""
    max_episode_steps: Count = 100_000
    """Cut off an episode that is still going after this many steps."""
    video_every_steps: Count | None = None
    """Film an episode of the first evaluation after each multiple of this many steps."""

    @model_validator(mode="after")
    def _check_video(self) -> Self:
        if self.video_every_steps and not self.enabled:
            raise ValueError("video_every_steps needs every_steps or every_seconds")
        return self

    @property
    def enabled(self) -> bool:
        return bool(self.every_steps or self.every_seconds)
