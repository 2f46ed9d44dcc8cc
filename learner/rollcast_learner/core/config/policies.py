"""The `policies` section of the config."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from rollcast_common.data.limits import MAX_METRIC_NAME
from rollcast_learner.core.config.section import PathOrUrl, Section, Text, as_plain_data


def _check_name(name: str) -> str:
    if not name.isprintable() or len(name) > MAX_METRIC_NAME:
        raise ValueError(f"should be at most {MAX_METRIC_NAME} printable characters")
    return name


Name = Annotated[Text, AfterValidator(_check_name)]


class PolicyConfig(Section):
    """One of several policies."""

    agents: list[Text] = Field(default_factory=list)
    """Names or patterns, such as `red_*`, of the agents that it acts for. Default: its own name."""
    algo: dict[str, Any] = Field(default_factory=dict)
    """Keys that differ from the run's `algo`. Another algorithm starts from its own defaults."""
    model: dict[str, Any] = Field(default_factory=dict)
    """Keys that differ from the run's `model`."""
    frozen: bool = False
    """It acts, and is not trained. Without `init_from`, it acts at random."""
    init_from: PathOrUrl | None = None
    """Start from the weights in this run or checkpoint, and by default from their model."""
    init_policy: Text | None = None
    """Which policy to take from there. Default: the one of the same name, or the only one."""

    @model_validator(mode="before")
    @classmethod
    def _allow_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("agents", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        """Takes one name for a list of them, and numbers for names."""
        listed = value if isinstance(value, list | tuple) else [value]
        return [str(name) if type(name) is int else name for name in listed]

    @field_validator("algo", "model", mode="before")
    @classmethod
    def _check_plain(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else as_plain_data(value or {})

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.init_policy and not self.init_from:
            raise ValueError("init_policy needs init_from")
        return self
