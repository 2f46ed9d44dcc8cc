"""Chooses the policy for each episode of an agent."""

import functools
import shlex
from collections.abc import Collection

from rollcast_actor.envs.multi_agent.env import Agent, MultiAgentEnv
from rollcast_actor.envs.multi_agent.games import Teams
from rollcast_actor.envs.spaces import GymSpaces
from rollcast_common.envs.spec import DEFAULT_POLICY, EnvSpec, match_policy
from rollcast_common.errors import UsageError, suggest
from rollcast_common.user_code import references

# Agent ids and space objects may be new in every episode, so the caches are limited to this size.
_MAX_CACHED = 4096


class PolicyMapper:
    """Maps agents to agent types. A type is the name of a policy, or empty for the default one."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._policy_of = references.resolve(spec.policy_of) if spec.policy_of else None
        self.teams = Teams(spec.teams)
        self._by_team: bool | None = None
        self._first_agents: dict[str, tuple[Agent, GymSpaces]] = {}
        self._configured_policy = functools.lru_cache(_MAX_CACHED)(self._find_policy)
        self._checked: dict[tuple[str, int, int], GymSpaces] = {}

    def agent_type(self, env: MultiAgentEnv, agent: Agent) -> str:
        policy = self._configured_policy(str(agent)) or env.default_policy(agent)
        if not policy and self._spec.self_play and self._teams_differ(env):
            policy = self.teams.of(env, agent)
        return "" if policy == DEFAULT_POLICY else policy

    def check_policies(self, env: MultiAgentEnv, names: Collection[str]) -> None:
        """Raises if one of these policies is sure to get no agent."""
        if not env.agents_are_known:
            return
        used = set()
        for agent in env.possible_agents():
            agent_type = self.agent_type(env, agent)
            self.check_spaces(agent_type, agent, env.spaces(agent))
            used.add(agent_type or DEFAULT_POLICY)
        if unused := [name for name in names if name not in used]:
            raise UsageError(
                f"No agent has the policy {unused[0]}. Set policies.{unused[0]}.agents to some of "
                f"those of {self._spec.id}: {', '.join(map(str, env.possible_agents()))}."
            )

    def check_spaces(self, agent_type: str, agent: Agent, spaces: GymSpaces) -> None:
        """Raises if the agent's spaces differ from those of the first agent of its type."""
        if (key := (agent_type, id(spaces[0]), id(spaces[1]))) in self._checked:
            return
        first, expected = self._first_agents.setdefault(agent_type, (agent, spaces))
        if spaces != expected:
            part = int(spaces[0] == expected[0])
            raise UsageError(
                f"{first} and {agent} share the policy {agent_type or DEFAULT_POLICY}, but their "
                f"{('observation', 'action')[part]} spaces differ: {expected[part]} and "
                f"{spaces[part]}. Give one of them its own, as in "
                f"--set {shlex.quote(f'policies.other.agents={agent}')}"
            )
        if len(self._checked) >= _MAX_CACHED:
            self._checked.clear()
        self._checked[key] = spaces  # Holding the spaces keeps their ids from being reused.

    def _teams_differ(self, env: MultiAgentEnv) -> bool:
        """True if the config names no policies, and the agents of a game cannot share one."""
        if self._by_team is None:
            first, *others = map(env.spaces, env.possible_agents())
            self._by_team = not self._spec.policies and any(each != first for each in others)
        return self._by_team

    def _find_policy(self, name: str) -> str | None:
        patterns = self._spec.policies
        if (policy := self._policy_of and self._policy_of(name)) is None:
            return match_policy(patterns, name)
        if policy not in (known := [*patterns, DEFAULT_POLICY]):
            raise UsageError(
                f"{self._spec.policy_of} gives {name} the policy {policy!r}, which is not among "
                f"the config's policies.{suggest(str(policy), known)}"
            )
        return str(policy)
