"""Adds to agents' steps what only a central critic sees: the env's state, or the whole team."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.multi_agent.games import side_in_name
from rollcast_actor.envs.multi_agent.policy_mapper import PolicyMapper
from rollcast_actor.envs.spaces import read_leaf, read_reward
from rollcast_common.data import critic_leaves
from rollcast_common.data.gym_spaces import ACTION_MASK, Keys, find_leaves
from rollcast_common.data.spaces import Array, Arrays, Leaf, LeafKind
from rollcast_common.data.steps import TRUNCATED
from rollcast_common.envs.spec import DEFAULT_POLICY, EnvSpec
from rollcast_common.errors import UsageError


@dataclass(eq=False)
class TeamMember:
    """An agent that is in its episode, and whose policy's critic sees its team."""

    agent_type: str
    team: Hashable
    raw_observation: Any = None
    observation: Arrays = field(default_factory=dict)
    action: Arrays = field(default_factory=dict)
    teammates: list["TeamMember"] = field(default_factory=list)
    """Those that its latest row showed."""
    their_actions: list[Arrays] = field(default_factory=list)
    """What they did when it acted on that row."""


@dataclass
class _Layout:
    """The critic's leaves for one type of agent."""

    state: Leaf | None = None
    observation: list[tuple[Leaf, Keys]] = field(default_factory=list)
    action: list[tuple[Leaf, Keys]] = field(default_factory=list)
    teammates: int = 0
    leaves: list[Leaf] = field(default_factory=list)


class CriticInputs:
    def __init__(self, spec: EnvSpec, mapper: PolicyMapper) -> None:
        self._spec = spec
        self._mapper = mapper
        self._layouts: dict[str, _Layout] = {}

    def leaves(self, agent_type: str) -> list[Leaf]:
        """Returns what is added for a type of agent, one of which has been through `annotate`."""
        return self._layouts[agent_type].leaves if agent_type in self._layouts else []

    def note_actions(self, members: dict[Agent, TeamMember], actions: dict[Agent, Any]) -> None:
        """Call it before the env gets the actions, since it may write to them."""
        acting = [(members[agent], action) for agent, action in actions.items() if agent in members]
        for member, action in acting:
            member.action = _read(action, self._layouts[member.agent_type].action)
        for member, _ in acting:
            member.their_actions = [each.action for each in member.teammates]

    def annotate(
        self, env: MultiAgentEnv, members: dict[Agent, TeamMember], steps: list[AgentStep]
    ) -> list[AgentStep]:
        """Returns the steps of one call of the env, with the critic's inputs and teams' rewards."""
        if not self._spec.critic_inputs:
            return steps
        steps = self._share_rewards(members, steps)
        # Episodes that begin with this call are no part of those that it ends.
        going_on, beginning, ended = [], [], set()
        for step in steps:
            if step.agent in members and step.agent not in ended:
                going_on.append((step, members[step.agent]))
                ended |= {step.agent} if step.ending else set()
            elif step.observation is not None and not step.ending:
                beginning.append(step)
        for agent in ended:
            del members[agent]
        for step, member in going_on:
            self._observe(member, step)
        self._show_teams(members, [(step, member) for step, member in going_on if step.ending])
        for step in beginning:
            agent_type = self._mapper.agent_type(env, step.agent)
            if self._layout(env, step.agent, agent_type).teammates:
                members[step.agent] = member = TeamMember(
                    agent_type, self._team_of(env, step.agent)
                )
                self._observe(member, step)
                going_on.append((step, member))
        self._show_teams(members, [(step, member) for step, member in going_on if not step.ending])
        self._show_state(env, steps)
        return steps

    def _team_of(self, env: MultiAgentEnv, agent: Agent) -> tuple[str, str, Hashable]:
        """Outside self-play, a policy's agents are one team unless the env tells sides apart."""
        side = env.default_team(agent) or side_in_name(agent)
        side = self._mapper.teams.of(env, agent) if self._spec.self_play else side
        return self._mapper.agent_type(env, agent), side, env.group(agent)

    def _share_rewards(
        self, members: dict[Agent, TeamMember], steps: list[AgentStep]
    ) -> list[AgentStep]:
        """Has each member trained on the mean of its team's rewards."""
        totals: dict[Hashable, float] = defaultdict(float)
        ended = set()
        for step in steps:
            if (member := members.get(step.agent)) and step.agent not in ended:
                totals[member.team] += read_reward(step.reward)
                step.trained_reward = 0.0
                ended |= {step.agent} if step.ending else set()
        sizes = Counter(member.team for member in members.values())
        shares = [
            AgentStep(agent, None, 0.0, {}, trained_reward=total / sizes[member.team])
            for agent, member in members.items()
            if (total := totals[member.team])
        ]
        return [*shares, *steps]

    def _observe(self, member: TeamMember, step: AgentStep) -> None:
        if step.observation is not None:
            member.raw_observation = step.observation
            member.observation = _read(
                step.observation, self._layouts[member.agent_type].observation
            )

    def _show_teams(
        self, members: dict[Agent, TeamMember], steps: list[tuple[AgentStep, TeamMember]]
    ) -> None:
        """An agent that leaves its team is truncated, so that it gets the value of the rest."""
        teams: dict[Hashable, list[TeamMember]] = defaultdict(list)
        for member in members.values():
            teams[member.team].append(member)
        # A team that a time limit ends as a whole is valued as it stands.
        going_on = set(teams)
        for step, member in steps:
            if step.ending == TRUNCATED and member.team not in going_on:
                teams[member.team].append(member)
        for step, member in steps:
            if step.observation is None and not step.ending:
                continue
            layout = self._layouts[member.agent_type]
            others = [each for each in teams[member.team] if each is not member][: layout.teammates]
            if has_left := bool(others) and member not in teams[member.team]:
                step.ending, step.observation = TRUNCATED, member.raw_observation
            seen = [each.observation for each in others]
            present = np.arange(1 + layout.teammates) <= len(others)
            present[0] = not has_left
            step.critic = (
                _pad(seen, layout.observation, layout.teammates)
                | _pad(member.their_actions, layout.action, layout.teammates)
                | {critic_leaves.PRESENT: present}
            )
            member.teammates = others

    def _show_state(self, env: MultiAgentEnv, steps: list[AgentStep]) -> None:
        state = None
        for step in steps:
            layout = self._layouts.get(self._mapper.agent_type(env, step.agent))
            if layout and layout.state and (step.observation is not None or step.ending):
                state = read_leaf(env.state(), layout.state, ()) if state is None else state
                step.critic = (step.critic or {}) | {layout.state.name: state}

    def _layout(self, env: MultiAgentEnv, agent: Agent, agent_type: str) -> _Layout:
        if agent_type in self._layouts:
            return self._layouts[agent_type]
        by_policy, layout = self._spec.critic_inputs, _Layout()
        wanted = by_policy.get(agent_type or DEFAULT_POLICY, by_policy.get("", {}))
        observation, action = env.spaces(agent)
        has_own_state = isinstance(observation, gym.Dict) and "state" in observation.spaces
        if "state" in wanted and not has_own_state:
            layout.state = self._state_leaf(env)
            layout.leaves.append(layout.state)
        if "team" in wanted:
            sizes = Counter(self._team_of(env, each) for each in env.possible_agents())
            at_first = max(size for team, size in sizes.items() if team[0] == agent_type)
            count = layout.teammates = max(1, (wanted["team"] or at_first) - 1)
            found = find_leaves(observation, "observation")
            layout.observation = [each for each in found if each[1] != (ACTION_MASK,)]
            layout.action = list(find_leaves(action, "action"))
            layout.leaves += [
                critic_leaves.of_teammates(leaf, count)
                for leaf, _ in layout.observation + layout.action
            ]
            flags = np.dtype(bool), (1 + count,), LeafKind.BINARY, (0.0,), (1.0,)
            layout.leaves.append(Leaf(critic_leaves.PRESENT, *flags))
        self._layouts[agent_type] = layout
        return layout

    def _state_leaf(self, env: MultiAgentEnv) -> Leaf:
        if (state := env.state()) is None:
            raise UsageError(
                f"model.critic_only has `state`, but {self._spec.id} has no method state(), and "
                "its observations have no such key."
            )
        leaf = Leaf(
            critic_leaves.STATE, np.dtype(np.float32), (), LeafKind.BOX, (-np.inf,), (np.inf,)
        )
        return replace(leaf, shape=np.shape(state))


def _read(value: Any, leaves: list[tuple[Leaf, Keys]]) -> Arrays:
    return {leaf.name: read_leaf(value, leaf, keys).copy() for leaf, keys in leaves}


def _pad(rows: list[Arrays], leaves: list[tuple[Leaf, Keys]], count: int) -> Arrays:
    """Stacks teammates' values. The places that are left over get values within the bounds."""
    stacked: dict[str, Array] = {}
    for leaf, _ in leaves:
        values = stacked[critic_leaves.teammates_name(leaf.name)] = leaf.zeros(count)
        if max(leaf.low) > 0 or min(leaf.high) < 0:
            values[:] = np.clip(0, *leaf.bounds()).reshape(leaf.shape)
        for place, row in enumerate(rows):
            if row:  # An agent that has only just joined has not acted yet.
                values[place] = row[leaf.name]
    return stacked
