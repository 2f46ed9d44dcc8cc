"""Decides which policy acts for which agent."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

DEFAULT_POLICY = "default"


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
