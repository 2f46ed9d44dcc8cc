"""Finds each new agent its policy, and a slot among that policy's."""

import shlex
from collections.abc import Collection, Sequence
from typing import Any

from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.multi_agent.group import MultiAgentGroup
from rollcast_common.data import limits
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY, match_policy
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError, UsageError, suggest
from rollcast_common.user_code import references

# Ids and space objects may be new with every life, so what is known of them is forgotten at times.
_REMEMBERED = 4096


class PolicyMapper:
    """An agent's type is the name of its policy, or empty for the default one."""

    def __init__(self, spec: EnvSpec, envs: Sequence[MultiAgentEnv]) -> None:
        self.groups: list[MultiAgentGroup] = []
        self.frames = 0
        """How many to stack."""
        self._spec = spec
        self._envs = envs
        self._choose = references.resolve(spec.policy_of) if spec.policy_of else None
        self._by_type: dict[str, list[MultiAgentGroup]] = {}
        self._models: dict[str, tuple[Agent, tuple[Any, Any]]] = {}
        self._policies: dict[str, str | None] = {}
        self._checked: dict[tuple[str, int, int], tuple[Any, Any]] = {}

    def type_of(self, world: MultiAgentEnv, agent: Agent) -> str:
        name = world.name_of(agent)
        if name not in self._policies:
            if len(self._policies) >= _REMEMBERED:
                self._policies.clear()
            self._policies[name] = self._policy_for(name)
        policy = self._policies[name] or world.type_of(agent)
        return "" if policy == DEFAULT_POLICY else policy

    def squad_for(self, world: MultiAgentEnv, first: AgentStep) -> MultiAgentGroup | None:
        """One with a free slot. None if there will be one after this step."""
        agent_type, spaces = self.type_of(world, first.agent), world.spaces(first.agent)
        self._check_spaces(agent_type, first.agent, spaces)
        groups = self._by_type.setdefault(agent_type, [])
        if found := next((group for group in groups if group.free), None):
            return found
        if any(group.freeing for group in groups):
            return None
        # Each further squad doubles the room.
        slots = sum(group.slots for group in groups) or self._expected(world, agent_type)
        if slots + sum(group.slots for group in self.groups) > limits.MAX_SLOTS:
            raise BadValueError(f"an actor has room for {limits.MAX_SLOTS:,} agents at a time")
        group = MultiAgentGroup(self._spec.id, agent_type, slots, spaces, first)
        if self._spec.legacy:
            group.read_masks_as_before()
        if self.frames:
            group.stack_frames(self.frames)
        groups.append(group)
        self.groups.append(group)
        return group

    def check_policies(self, names: Collection[str]) -> None:
        world = self._envs[0]
        if not world.agents_are_known:
            return
        used = set()
        for agent in world.possible_agents():
            used.add(agent_type := self.type_of(world, agent))
            self._check_spaces(agent_type, agent, world.spaces(agent))
        if unused := [name for name in names if name not in {t or DEFAULT_POLICY for t in used}]:
            agents = ", ".join(map(world.name_of, world.possible_agents()))
            raise UsageError(
                f"No agent has the policy {unused[0]}. Set policies.{unused[0]}.agents to some of "
                f"those of {self._spec.id}: {agents}."
            )

    def _expected(self, world: MultiAgentEnv, agent_type: str) -> int:
        """The other envs may not have begun yet, so they are taken to be like this one."""
        each = sum(self.type_of(world, agent) == agent_type for agent in world.possible_agents())
        return max(1, each) * len(self._envs)

    def _policy_for(self, name: str) -> str | None:
        patterns = self._spec.policies
        if (policy := self._choose and self._choose(name)) is None:
            return match_policy(patterns, name)
        if policy not in (known := [*patterns, DEFAULT_POLICY]):
            raise UsageError(
                f"{self._spec.policy_of} gives {name} the policy {policy!r}, which is not among "
                f"the config's policies.{suggest(str(policy), known)}"
            )
        return str(policy)

    def _check_spaces(self, agent_type: str, agent: Agent, spaces: tuple[Any, Any]) -> None:
        if (key := (agent_type, id(spaces[0]), id(spaces[1]))) in self._checked:
            return
        other, theirs = self._models.setdefault(agent_type, (agent, spaces))
        if spaces != theirs:
            part = int(spaces[0] == theirs[0])
            raise UsageError(
                f"{other} and {agent} share the policy {agent_type or DEFAULT_POLICY}, but their "
                f"{('observation', 'action')[part]} spaces differ: {theirs[part]} and "
                f"{spaces[part]}. Give one of them its own, as in "
                f"--set {shlex.quote(f'policies.other.agents={agent}')}"
            )
        if len(self._checked) >= _REMEMBERED:
            self._checked.clear()
        self._checked[key] = spaces  # Kept, so that their ids stay theirs.
