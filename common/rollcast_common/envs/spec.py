"""The description of an env, from which an actor builds it, and how many it builds."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT_ENVS = 16
"""The number of envs where timing must not decide it, as under `--sync`."""
MAX_CHOSEN_ENVS = 64
"""The most envs that an actor chooses. More gain little, and make each episode last longer."""


@dataclass(frozen=True)
class EnvSpec:
    """Says how to build an env. It is made from the `env` section of a config."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    max_episode_steps: int | None = None
    vectorize: str = "auto"
    metrics: dict[str, str] = field(default_factory=dict)
    callbacks: list[Any] = field(default_factory=list)
    """The config's callbacks that have a method which runs on an actor."""
    policies: dict[str, list[str]] = field(default_factory=dict)
    """Each policy's patterns for the names of its agents."""
    policy_of: str | None = None
    """A function from an agent's name to its policy's name. It overrides the patterns."""
    legacy: bool = False
    """True for a run that 0.1.0 began, whose masks and wrappers must be read as they were then."""
