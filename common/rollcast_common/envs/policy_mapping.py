"""Which policy acts for which agent."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

DEFAULT_POLICY = "default"


def match_policy(patterns: Mapping[str, Sequence[str]], agent: str) -> str | None:
    """The first policy that has a pattern for this name."""
    fitting = (
        policy
        for policy, own in patterns.items()
        if any(agent == pattern or fnmatchcase(agent, pattern) for pattern in own)
    )
    return next(fitting, None)


def policy_of_type(patterns: Mapping[str, Sequence[str]], agent_type: str) -> str:
    """Rollcast's own actor names a type for its policy. Another may name it for its agents."""
    if not agent_type or agent_type in patterns:
        return agent_type or DEFAULT_POLICY
    return match_policy(patterns, agent_type) or agent_type
