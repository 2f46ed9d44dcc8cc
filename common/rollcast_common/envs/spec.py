"""The description of an env: how an actor builds it, and which policy acts for which agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

DEFAULT_ENVS = 16
"""The number of envs where timing must not decide it, as under `--sync`."""
MAX_CHOSEN_ENVS = 64
"""The most envs that an actor chooses. More gain little, and make each episode last longer."""

DEFAULT_POLICY = "default"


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
    """True for a run that 0.1.0 began, which resumes under the rules that it was trained with.

    A mask is then accepted even if its order is ambiguous, a key is unknown, or it comes late, and
    `action_masks()` is not called. Returns are reported as Gymnasium's NormalizeReward leaves them.
    An env is not refused because its evaluations or reported returns would be wrong.
    """


def match_policy(patterns: Mapping[str, Sequence[str]], agent: str) -> str | None:
    """Returns the first policy that has a pattern for this agent's name, or None."""
    fitting = (
        policy
        for policy, own in patterns.items()
        if any(agent == pattern or fnmatchcase(agent, pattern) for pattern in own)
    )
    return next(fitting, None)


def policy_of_type(patterns: Mapping[str, Sequence[str]], agent_type: str) -> str:
    """Returns the policy for an agent type that an actor has declared.

    Rollcast's own actor names each type after its policy. Other actors may name it after its
    agents.
    """
    if not agent_type or agent_type in patterns:
        return agent_type or DEFAULT_POLICY
    return match_policy(patterns, agent_type) or agent_type
