"""The sections of the config that no one component owns."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import UsageError
from rollcast_common.process import retries
from rollcast_learner.core.config.section import (
    Count,
    LocalPath,
    NonNegative,
    Positive,
    Section,
    Text,
    as_plain_data,
)


class EnvConfig(Section):
    """What the actors step. `env: NAME` is short for `env: {id: NAME}`."""

    id: Text | None = None
    """A Gymnasium or PettingZoo id, `package.module:factory`, `file.py:factory` or `unity:PATH`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the env or its factory."""
    wrappers: list[Any] = Field(default_factory=list)
    """Innermost first, such as `[grey, {resize: [84, 84]}, {frame_stack: 4}]`."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length. Default: the env's own limit."""
    vectorize: Literal["auto", "sync", "subprocess"] = "auto"
    """`auto`: the native vector form, or processes if it waits. `subprocess`: a process each."""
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
        try:
            parse_wrappers(wrappers)
        except UsageError as error:
            raise ValueError(error) from None
        return wrappers

    @field_validator("kwargs", "wrappers", mode="before")
    @classmethod
    def _check_plain(cls, value: Any) -> Any:
        return as_plain_data(value)


class CheckpointConfig(Section):
    """When to save, besides at the end. Each interval that is set applies."""

    every_steps: Count | None = None
    """Steps between checkpoints."""
    every_updates: Count | None = None
    """Updates between checkpoints."""
    every_seconds: Positive | None = 300
    """Seconds between checkpoints."""
    keep: Count = 5
    """How many of the newest checkpoints to keep."""


class EvalConfig(Section):
    """Evaluation during training, on an actor of its own. It is on if an interval is set."""

    every_steps: Count | None = None
    """Steps between evaluations."""
    every_seconds: Positive | None = None
    """Seconds between evaluations."""
    episodes: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 16
    """Episodes in each."""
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


class WireConfig(Section):
    """What actors are told about their messages."""

    envs_per_message: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """Default: all of an actor's; half under central inference, until the fleet is large."""
    compress: bool | None = None
    """Whether images travel under LZ4. Default: for actors on other machines."""


class StorageConfig(Section):
    """How large a run's records grow, and how a run directory in a bucket is kept."""

    thin_records: bool = True
    """Record ever fewer episodes and reports in a very long run. False keeps every one."""
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 20
    """How long a learner that has died keeps the next one out."""
    retry_seconds: NonNegative = 600
    """How long a learner that is stopping tries to save, while the store is out."""


class SupervisionConfig(Section):
    """For the actors that `rollcast train` starts. `actor` has flags of the same names."""

    hang_seconds: Positive | None = retries.HANG_SECONDS
    """How long one call of an env may take before its actor is restarted; null for no limit."""
    restarts: Annotated[int, Field(ge=0)] = retries.RESTARTS
    """How many times in a row an env is rebuilt, and a process restarted."""


class TlsConfig(Section):
    """PEM files. Only their paths are kept with the run."""

    cert: LocalPath | None = None
    """The learner's certificate, with its chain."""
    key: LocalPath | None = None
    """Its private key."""
    ca: LocalPath | None = None
    """For mutual TLS: only actors with a certificate from this authority get in."""

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if (self.cert or self.key or self.ca) and not (self.cert and self.key):
            raise ValueError("needs both cert and key (--tls-cert and --tls-key)")
        return self
