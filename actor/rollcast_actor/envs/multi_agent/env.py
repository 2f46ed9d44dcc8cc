"""The one form into which every kind of multi-agent env is put."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym

from rollcast_common.envs.lessons import Lesson

Agent: TypeAlias = Hashable

METRICS = "rollcast_metrics"
"""The key, in the `info` of a life's last sighting, of numbers to record with its episode."""


@dataclass(slots=True)
class AgentStep:
    """News of one agent. The first of an agent that is not alive begins a new life."""

    agent: Agent
    observation: Any
    """If it is not None and the life goes on, the agent is to act."""
    reward: float
    """Earned since its last sighting."""
    info: dict[str, Any]
    ending: int | None = None
    """TERMINATED or TRUNCATED. An agent that has simply gone is TRUNCATED, with no observation."""
    lesson: int | None = None
    """For a life that began some steps before it was first seen: the lesson's revision then."""


class MultiAgentEnv(ABC):
    """One env. Several sightings of one agent in a list count in order."""

    metadata: dict[str, Any]
    over = False
    """Whether the episode has ended, so that `reset` comes next."""
    endless = False
    """Whether it is never over, and restarts its agents by itself."""
    agents_are_known = False
    """Whether there will never be an agent that `possible_agents` does not name."""
    concurrent = False
    """Whether it runs in another process, so that `start_step` lets several work at a time."""
    single = False
    """Whether a process can have only one."""

    @abstractmethod
    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        """`options` are one draw of the lesson's parameters."""

    @abstractmethod
    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        """Take an action for each agent that was asked for one."""

    def start_step(self, actions: dict[Agent, Any]) -> None:  # noqa: B027
        """If it is `concurrent`: called ahead of `step`, with the same actions. It never fails."""

    @abstractmethod
    def possible_agents(self) -> Collection[Agent]:
        """The agents that are to be expected at one time, as far as is known."""

    @abstractmethod
    def spaces(self, agent: Agent) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """Of its observations and of its actions. The same objects each time are quickest."""

    def last_look(self) -> list[AgentStep]:
        """At a time limit: of those who are alive and were not just seen, if they can be."""
        return []

    def name_of(self, agent: Agent) -> str:
        """What a policy's patterns are held against."""
        return str(agent)

    def type_of(self, agent: Agent) -> str:
        """Its policy, if the config gives it none. Empty for the default one."""
        return ""

    def follow(self, lesson: Lesson) -> None:  # noqa: B027
        """Told of each lesson before the next call, for an env that draws parameters itself."""

    @property
    def env(self) -> Any:
        """What callbacks get to see."""
        return self

    def render(self) -> Any:
        return None

    @abstractmethod
    def close(self) -> None: ...
