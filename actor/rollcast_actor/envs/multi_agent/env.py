"""The interface that every multi-agent adapter implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from rollcast_actor.envs.spaces import GymSpaces
from rollcast_common.data.spaces import Arrays
from rollcast_common.envs.lessons import Lesson

Agent: TypeAlias = Hashable

METRICS = "rollcast_metrics"
"""The key, in the `info` of an agent's last step, of numbers to record with its episode."""


@dataclass(slots=True)
class AgentStep:
    """What happened to one agent. If the agent is not in an episode, this begins one."""

    agent: Agent
    observation: Any
    """The agent must act next, unless this is None or its episode ends."""
    reward: float
    """What the agent has earned since its last `AgentStep`."""
    info: dict[str, Any]
    ending: int | None = None
    """TERMINATED or TRUNCATED. An agent that has vanished is TRUNCATED, with no observation."""
    lesson: int | None = None
    """The lesson's revision when the episode began, if that was before this first observation."""
    trained_reward: float | None = None
    """What the agent is trained on in place of `reward`, which is still what is reported."""
    critic: Arrays | None = None
    """The values of the leaves that only the critic sees."""


class MultiAgentEnv(ABC):
    """One env with any number of agents. Several steps of one agent in a list count in order."""

    metadata: dict[str, Any]
    done = False
    """True if the env's episode has ended, so that `reset` comes next."""
    endless = False
    """True if the env is never done, and restarts its agents by itself."""
    agents_are_known = False
    """True if `possible_agents` names every agent that there will ever be."""
    concurrent = False
    """True if the env runs in another process, so that `start_step` lets several work at once."""
    one_per_process = False

    @abstractmethod
    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[AgentStep]:
        """Begins an episode. `options` are one draw of the lesson's parameters."""

    @abstractmethod
    def step(self, actions: dict[Agent, Any]) -> list[AgentStep]:
        """Steps the env, given an action for each agent that had to act."""

    def start_step(self, actions: dict[Agent, Any]) -> None:  # noqa: B027
        """Sends a `concurrent` env its actions ahead of `step`. It must not raise."""

    @abstractmethod
    def possible_agents(self) -> Collection[Agent]:
        """Returns the agents that may be present at one time, as far as they are known."""

    @abstractmethod
    def spaces(self, agent: Agent) -> GymSpaces:
        """Returns an agent's spaces. Returning the same objects each time is fastest."""

    def observe_waiting(self) -> list[AgentStep]:
        """Observes the agents that await their turn, so that a time limit can truncate them."""
        return []

    def default_policy(self, agent: Agent) -> str:
        """Returns an agent's policy if the config gives it none. Empty means the default one."""
        return ""

    def default_team(self, agent: Agent) -> str:
        """Returns an agent's team if the config gives it none. If empty, its name decides."""
        return ""

    def group(self, agent: Agent) -> Hashable:
        """Tells apart teams that share a policy and a side, as in the arenas of one scene."""
        return None

    def state(self) -> Any:
        """Returns what a central critic may see of the whole env, if it offers that."""
        return None

    def set_lesson(self, lesson: Lesson) -> None:  # noqa: B027
        """Announces a new lesson to an env that draws its parameters by itself."""

    @property
    def env(self) -> Any:
        """The object that callbacks see as the env."""
        return self

    def render(self) -> Any:
        return None

    @abstractmethod
    def close(self) -> None: ...
