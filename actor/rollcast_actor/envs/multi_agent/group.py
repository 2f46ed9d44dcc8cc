"""Gives each episode of an agent a slot, and gathers the slots' rows into steps."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollcast_actor.envs.batch import AgentGroup, EpisodeLog
from rollcast_actor.envs.masks import late_mask_error
from rollcast_actor.envs.multi_agent.env import METRICS, Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.multi_agent.games import Game, Player
from rollcast_actor.envs.multi_agent.policy_mapper import PolicyMapper
from rollcast_actor.envs.spaces import GymSpaces, read_leaf, row_reader
from rollcast_common.data import limits
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Arrays, Leaf
from rollcast_common.data.steps import FIRST, MID, Episodes, Step
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError
from rollcast_common.user_code.callbacks import as_number


@dataclass(slots=True, eq=False)
class AgentEpisode:
    """One agent, from its first observation to its end."""

    agent: Agent
    env: Any
    env_actions: dict[Agent, Any]
    """The actions for its env's next step, to which this agent's is added."""
    group: "MultiAgentGroup"
    slot: int
    lesson: int | None
    length: int = 0
    total_reward: float = 0.0
    pending_reward: float = 0.0
    """What the agent has earned since its last row."""
    info: dict[str, Any] = field(default_factory=dict)
    observation: Any = None
    game: Game | None = None
    team: str = ""

    @property
    def player(self) -> Player | None:
        """Who acts for it inside the env batch, or None if the batch's caller does."""
        return self.game.player(self.team) if self.game else None

    @property
    def is_scored(self) -> bool:
        return not self.game or self.game.is_scored(self.team)


class _AgentEpisodeLog(EpisodeLog):
    def __init__(self) -> None:
        super().__init__()
        self.current: dict[int, AgentEpisode] = {}
        self.previous: dict[int, AgentEpisode] = {}

    def length(self, slot: int) -> int:
        return self.current[slot].length

    def record(self, episode: AgentEpisode) -> None:
        self.previous[episode.slot] = episode
        metrics = {str(k): [as_number(k, v)] for k, v in episode.info.get(METRICS, {}).items()}
        ended = Episodes([episode.total_reward], [episode.length], [episode.slot], metrics)
        ended.lessons = [] if episode.lesson is None else [episode.lesson]
        self.extend(ended)


class MultiAgentGroup(AgentGroup):
    """For each step, call `write_row` for each agent, then `take_step`, then `set_actions`."""

    episodes: _AgentEpisodeLog

    def __init__(
        self,
        spec: EnvSpec,
        agent_type: str,
        slots: int,
        spaces: GymSpaces,
        critic: Sequence[Leaf] = (),
    ) -> None:
        super().__init__(spec.id, slots, spaces, spec.legacy)
        self.spaces = replace(self.spaces, observation=(*self.spaces.observation, *critic))
        self._critic = critic
        self.agent_type = agent_type
        self.episodes = _AgentEpisodeLog()
        self.free_slots = list(range(slots))
        """A heap. Keeping the lowest slots busy leaves few idle columns in an unroll."""
        self.ending_slots: list[int] = []
        """The slots that become free once this step is taken."""
        self.read_actions = row_reader(spaces[1])
        self._observation = {leaf.name: leaf.zeros(slots) for leaf in self.spaces.observation}
        self._masks: list[Any] = [None] * slots
        self._rows: dict[int, tuple[int, float]] = {}
        self._acting: list[AgentEpisode | None] = []

    def begin_episode(
        self, agent: Agent, env: Any, env_actions: dict[Agent, Any], lesson: int | None
    ) -> AgentEpisode:
        slot = heapq.heappop(self.free_slots)
        self.episodes.current[slot] = AgentEpisode(agent, env, env_actions, self, slot, lesson)
        return self.episodes.current[slot]

    def end_episode(self, episode: AgentEpisode, report: bool) -> None:
        slot = episode.slot
        del self.episodes.current[slot]
        self.ending_slots.append(slot)
        if self._rows.get(slot, (0, 0))[0] <= MID:
            self._rows.pop(slot, None)
        if report:
            self.episodes.record(episode)

    def write_row(self, episode: AgentEpisode, step: AgentStep, kind: int, reward: float) -> None:
        """Adds an agent's row to the next step. Without an observation, it repeats the last."""
        slot, observation = episode.slot, step.observation
        if slot in self._rows:
            raise BadValueError(f"{episode.agent} was observed twice without acting in between")
        for leaf, keys in self._leaves if observation is not None else ():
            try:
                self._observation[leaf.name][slot] = read_leaf(observation, leaf, keys)
            except BadValueError as error:
                raise BadValueError(f"for {episode.agent}, {error}") from None
        for name, value in step.critic.items() if step.critic and self._critic else ():
            self._observation[name][slot] = value
        if self.spaces.masked:
            holder = observation if self.mask_in_observation else step.info
            self._masks[slot] = None if holder is None else holder.get(ACTION_MASK)
        elif self._refuses_masks and kind <= MID and ACTION_MASK in step.info:
            raise late_mask_error()
        self._rows[slot] = kind, reward
        episode.length += kind != FIRST
        episode.pending_reward, episode.info, episode.observation = 0.0, step.info, observation

    def has_row(self, episode: AgentEpisode) -> bool:
        return episode.slot in self._rows

    def take_step(self) -> Step | None:
        """Returns the rows that were written since the last call, if there are any."""
        rows, self._rows = self._rows, {}
        while self.ending_slots:
            heapq.heappush(self.free_slots, self.ending_slots.pop())
        if not rows:
            return None
        slots, current = sorted(rows), self.episodes.current
        self._acting = [current[slot] if rows[slot][0] <= MID else None for slot in slots]
        kinds, rewards = zip(*map(rows.__getitem__, slots), strict=True)
        step = Step(self._observation, np.array(rewards, np.float32), np.array(kinds, np.uint8))
        if len(slots) < self.slots:
            step.slots = np.array(slots, np.int32)
            step.observation = {name: all_[step.slots] for name, all_ in self._observation.items()}
        if self.spaces.masked:
            step.mask = self._mask_reader.read_rows([self._masks[s] for s in slots], step.kind)
        return step

    def set_actions(self, action: Arrays) -> None:
        """Hands each agent that must act its row of the action."""
        for episode, own in zip(self._acting, self.read_actions(action), strict=True):
            if episode:
                episode.env_actions[episode.agent] = own

    def play(self) -> None:
        """Takes the step, and has each agent's own player act on its row."""
        if (step := self.take_step()) is None:
            return
        by_player: dict[Player, dict[int, AgentEpisode]] = {}
        for row, episode in enumerate(self._acting):
            if episode and (player := episode.player):
                by_player.setdefault(player, {})[row] = episode
        for player, episodes in by_player.items():
            actions = player.act(self, step.select(np.fromiter(episodes, np.int32)))
            for episode, action in zip(episodes.values(), actions, strict=True):
                episode.env_actions[episode.agent] = action

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        return (self.episodes.previous if last else self.episodes.current)[slot].info

    def agent(self, slot: int) -> Any:
        return self.episodes.current[slot].agent

    def env(self, slot: int) -> Any:
        return self.episodes.current[slot].env


@dataclass
class GroupAllocator:
    """Finds a group with room for each new agent, and opens another group when all are full."""

    spec: EnvSpec
    mapper: PolicyMapper
    envs: int
    critic_leaves: Callable[[str], Sequence[Leaf]] = lambda _: ()
    groups: list[MultiAgentGroup] = field(default_factory=list)
    stacked_frames: int = 0

    def find_group(self, env: MultiAgentEnv, first: AgentStep) -> MultiAgentGroup | None:
        """Returns a group with a free slot, or None if a slot becomes free after this step."""
        agent_type, spaces = self.mapper.agent_type(env, first.agent), env.spaces(first.agent)
        self.mapper.check_spaces(agent_type, first.agent, spaces)
        groups = [group for group in self.groups if group.agent_type == agent_type]
        if found := next((group for group in groups if group.free_slots), None):
            return found
        if any(group.ending_slots for group in groups):
            return None
        # Each further group doubles the room.
        slots = sum(group.slots for group in groups) or self._expected_agents(env, agent_type)
        if slots + sum(group.slots for group in self.groups) > limits.MAX_SLOTS:
            raise BadValueError(f"an actor has room for {limits.MAX_SLOTS:,} agents at a time")
        group = MultiAgentGroup(
            self.spec, agent_type, slots, spaces, self.critic_leaves(agent_type)
        )
        group.declare_masks(ACTION_MASK in first.info)
        if self.stacked_frames:
            group.stack_frames(self.stacked_frames)
        self.groups.append(group)
        return group

    def _expected_agents(self, env: MultiAgentEnv, agent_type: str) -> int:
        # The other envs may not have been reset yet, so they are assumed to be like this one.
        types = [self.mapper.agent_type(env, agent) for agent in env.possible_agents()]
        return max(1, types.count(agent_type)) * self.envs
