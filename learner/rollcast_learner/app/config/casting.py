"""What a run's config says of its agents: which policy acts for each, and with what settings."""

import dataclasses

from rollcast_common.envs.policy_mapping import DEFAULT_POLICY, policy_of_type
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.app.config.root import Config, own_sections
from rollcast_learner.app.config.variables import with_variables


def env_spec(config: Config) -> EnvSpec | None:
    """The env to build in this process, with the agents' policies and the variables' values."""
    spec = config.env.spec()
    return spec and with_variables(with_policies(config, spec))


def with_policies(config: Config, spec: EnvSpec) -> EnvSpec:
    patterns = _patterns(config)
    if any(DEFAULT_POLICY in curriculum.policy for curriculum in config.curricula.values()):
        patterns.setdefault(DEFAULT_POLICY, [])  # So that it is checked to have agents too.
    return dataclasses.replace(spec, policies=patterns, policy_of=config.policy_of)


def policy_name(config: Config, agent_type: str) -> str:
    return policy_of_type(_patterns(config), agent_type)


def is_frozen(config: Config, name: str) -> bool:
    return name in config.policies and config.policies[name].frozen


def for_policy(config: Config, name: str) -> Config:
    """The same, with that policy's `algo` and `model`."""
    if name not in config.policies:
        return config
    own = Config.model_validate(own_sections(config.algo, config.model, config.policies[name]))
    return config.model_copy(update={"algo": own.algo, "model": own.model})


def _patterns(config: Config) -> dict[str, list[str]]:
    return {name: policy.agents or [name] for name, policy in config.policies.items()}
