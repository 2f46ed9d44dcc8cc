"""Refuses a run in which every policy is frozen, since it would wait at 0 steps for ever."""

from collections.abc import Iterable

from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.casting import is_frozen
from rollcast_learner.app.config.root import Config


def refuse_frozen_config(config: Config) -> None:
    """Raises if the config alone shows that no agent can get a policy that is trained."""
    # In Unity, an agent that no pattern matches gets the policy of its behaviour.
    has_default = DEFAULT_POLICY in config.policies and not is_unity(config.env.id or "")
    matches_all = any("*" in (policy.agents or ()) for policy in config.policies.values())
    if has_default or (matches_all and not config.policy_of):
        refuse_if_all_frozen(config, config.policies)


def refuse_if_all_frozen(config: Config, in_use: Iterable[str]) -> None:
    """Raises if all of these policies, which between them act for every agent, are frozen."""
    names = sorted(set(in_use))
    if all(is_frozen(config, name) for name in names):
        raise UsageError(
            f"Every agent has a frozen policy ({', '.join(names)}), so there is nothing to train. "
            "Remove `frozen: true` from one, or use `rollcast eval` to only play."
        )
