"""Who is in a player's scene, and which of them wait for an action."""

from collections.abc import Mapping
from typing import Any

from rollcast_actor.adapters.unity.behaviours import Behaviour, UnityAgent
from rollcast_actor.adapters.unity.messages import ActionSizes, AgentInfo, PlayerOutput
from rollcast_actor.adapters.unity.side_channels import Stats
from rollcast_actor.envs.multi_agent.env import METRICS, Agent, AgentStep
from rollcast_common.data.spaces import Array
from rollcast_common.errors import BadValueError

# Agents that were destroyed never come back, and look just like those that are about to.
_MOST_RESTING = 4096


class Scene:
    def __init__(self) -> None:
        self.behaviours: dict[str, Behaviour] = {}
        self.alive: dict[UnityAgent, None] = {}
        self.picture: Array | None = None
        """The latest from the camera of one agent, who is followed from episode to episode."""
        self._filmed: UnityAgent | None = None
        self._sizes: dict[str, ActionSizes] = {}
        self._asking: list[UnityAgent] = []
        self._resting: dict[UnityAgent, int | None] = {}
        """Agents whose next episode has begun, under this lesson, and has had no decision yet."""
        self._stats = Stats()

    def restart(self) -> None:
        """A reset begins every agent's episode anew, and reports no ending."""
        self.alive, self._resting, self._filmed = {}, {}, None

    def update(self, report: PlayerOutput, lesson: int | None) -> list[AgentStep]:
        """Endings come first, so that the lives which follow them find their slots free at once."""
        self._sizes |= report.behaviours
        self._stats.read(report.side_channels)
        self._asking, endings = [], []
        deciding: dict[UnityAgent, AgentStep] = {}
        for entry in report.entries:
            if (name := entry.behaviour) not in self.behaviours:
                if name not in self._sizes:
                    raise BadValueError(f"the player has not said which actions {name} has")
                self.behaviours[name] = Behaviour(self._sizes[name], entry)
            agent = UnityAgent(name, entry.id)
            agent_step = self.behaviours[name].sight(agent, entry)
            self._film(agent, entry)
            # Another agent's script may end an episode that has just asked for a decision.
            if overtaken := deciding.pop(agent, None):
                agent_step.reward += overtaken.reward
            if not entry.done:
                self._asking.append(agent)
                agent_step.lesson = self._resting.pop(agent, None)
                deciding[agent] = agent_step
                continue
            self._rest(agent, lesson)
            if agent in self.alive:
                del self.alive[agent]
                agent_step.info[METRICS] = self._stats.take()
                endings.append(agent_step)
        self.alive |= dict.fromkeys(deciding)
        return [*endings, *deciding.values()]

    def order_actions(self, actions: Mapping[Agent, Any]) -> dict[str, list[Any]]:
        """Actions carry no id: the player pairs them with the last report's decisions."""
        ordered: dict[str, list[Any]] = {}
        for agent in self._asking:
            action = actions.get(agent) or self.behaviours[agent.behaviour].idle
            ordered.setdefault(agent.behaviour, []).append(action)
        return ordered

    def _film(self, agent: UnityAgent, entry: AgentInfo) -> None:
        if (camera := self.behaviours[agent.behaviour].camera) is not None:
            self._filmed = self._filmed or agent
            if agent == self._filmed:
                self.picture = entry.sensors[camera]

    def _rest(self, agent: UnityAgent, lesson: int | None) -> None:
        self._resting[agent] = lesson
        if len(self._resting) > _MOST_RESTING:
            del self._resting[next(iter(self._resting))]
