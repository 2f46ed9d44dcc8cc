"""Keeps what is known about the current episode of one multi-agent env."""

from dataclasses import dataclass, field
from typing import Any

from rollcast_actor.envs.batch import EnvEpisode
from rollcast_actor.envs.multi_agent.critic_inputs import TeamMember
from rollcast_actor.envs.multi_agent.env import Agent, AgentStep
from rollcast_actor.envs.multi_agent.games import Game
from rollcast_actor.envs.multi_agent.group import AgentEpisode
from rollcast_common.envs.lessons import Lesson

# An endless env may give every episode a new agent id, so only this many are remembered.
_MAX_FINISHED = 1 << 16


@dataclass(eq=False)
class EnvState:
    """The current episode of one env."""

    index: int
    agents: dict[Agent, AgentEpisode] = field(default_factory=dict)
    actions: dict[Agent, Any] = field(default_factory=dict)
    deferred: list[AgentStep] = field(default_factory=list)
    """Agent steps that have to wait for a free slot. The env is not stepped meanwhile."""
    done: bool = False
    length: int = 0
    lesson: Lesson | None = None
    revision: int | None = None
    """The revision of the lesson under which new agent episodes are counted."""
    scores: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and the number of the returns of finished agents, by agent type."""
    first_episodes: set[AgentEpisode] | None = None
    """In an endless env, the first episodes of each agent type count as the env's episode."""
    early_rewards: dict[Agent, float] = field(default_factory=dict)
    """What each agent has earned before its first turn."""
    finished: set[Agent] = field(default_factory=set)
    """The agents whose episodes have ended. Some envs go on listing them, with stale rewards."""
    members: dict[Agent, TeamMember] = field(default_factory=dict)
    game: Game | None = None
    """The game that new agents join. An endless env may still be playing earlier ones."""

    def add_score(self, agent_type: str, score: float) -> None:
        _add_score(self.scores, agent_type, score)

    def mark_finished(self, agent: Agent) -> None:
        if len(self.finished) >= _MAX_FINISHED:
            self.finished.clear()
        self.finished.add(agent)

    def summarize(self) -> EnvEpisode:
        """Returns the env's episode so far, including the agents that have not finished."""
        scores = dict(self.scores)
        for episode in self.agents.values() if self.first_episodes is None else self.first_episodes:
            if episode.is_scored:
                _add_score(scores, episode.group.agent_type, episode.total_reward)
        means = {agent_type: total / count for agent_type, (total, count) in scores.items()}
        return EnvEpisode(self.index, means, self.length)

    def add_first_episodes(self) -> None:
        # A type of agent may get its first turn long after the others, as in a board game.
        first = self.first_episodes = self.first_episodes or set()
        counted = {episode.group.agent_type for episode in first} | self.scores.keys()
        first.update(x for x in self.agents.values() if x.group.agent_type not in counted)

    def abandon(self) -> None:
        """Cuts every agent's episode short. The next row in each slot is then a FIRST row."""
        for episode in self.agents.values():
            episode.group.end_episode(episode, report=False)
        self.agents, self.deferred, self.done = {}, [], True
        self.early_rewards, self.finished, self.game = {}, set(), None
        self.actions.clear()
        self.members.clear()


def _add_score(scores: dict[str, tuple[float, int]], agent_type: str, score: float) -> None:
    total, count = scores.get(agent_type, (0.0, 0))
    scores[agent_type] = total + score, count + 1
