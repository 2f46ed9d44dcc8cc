"""Tracks the agents in a player's scene, and turns what the player sends into agent steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.unity.messages import AgentInfo, PlayerOutput
from rollcast_actor.adapters.unity.side_channels import PlayerStats
from rollcast_actor.envs.multi_agent.env import METRICS, Agent, AgentStep
from rollcast_common.data.gym_spaces import ACTION_MASK
from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import TERMINATED, TRUNCATED
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE, sensor_key
from rollcast_common.errors import BadValueError, UsageError
from rollcast_common.wire.unity_codec import ActionSizes

# A destroyed agent looks like one that awaits its next decision, so only this many are kept.
_MAX_UNSEEN = 4096


class UnityAgent(NamedTuple):
    behaviour: str
    """The name includes the team, as in `Walker?team=0`."""
    id: int

    def __str__(self) -> str:
        return self.behaviour


class BehaviourSpec:
    """The spaces of one behaviour. Its first agent gives the shapes of the observations."""

    def __init__(self, sizes: ActionSizes, first: AgentInfo) -> None:
        actions: list[tuple[str, gym.Space[Any]]] = []
        if sizes.continuous:
            actions.append((CONTINUOUS, gym.spaces.Box(-1, 1, (sizes.continuous,))))
        if sizes.branches and min(sizes.branches) > 0:
            actions.append((DISCRETE, gym.spaces.MultiDiscrete(list(sizes.branches))))
        if not actions or 0 in sizes.branches or not any(sensor.size for sensor in first.sensors):
            raise UsageError(
                f"The behaviour {first.behaviour} has no observations, no actions or a branch of "
                "size 0. Mend its Behavior Parameters, or set its Behavior Type to Heuristic Only."
            )
        # Lists keep their order, where a dict would put obs_10 before obs_2.
        sensors = [(sensor_key(i), _space_of(sensor)) for i, sensor in enumerate(first.sensors)]
        self._keys = [key for key, _ in sensors]
        self.spaces = gym.spaces.Dict(sensors), gym.spaces.Dict(actions)
        self.default_action = {key: np.zeros(s.shape or (), s.dtype) for key, s in actions}
        """The action for an agent that was given none."""
        cameras = (i for i, sensor in enumerate(first.sensors) if sensor.dtype == np.uint8)
        self.camera = next(cameras, None)
        """The index of its first sensor that sends PNGs."""
        self._choices = sum(sizes.branches)

    def to_agent_step(self, agent: UnityAgent, reported: AgentInfo) -> AgentStep:
        if len(reported.sensors) != len(self._keys):
            raise BadValueError(
                f"agents of {agent} differ in their sensors: {len(self._keys)} and "
                f"{len(reported.sensors)}. Give each kind a Behavior Name of its own"
            )
        info: dict[str, Any] = {}
        if self._choices:
            # A player sends no mask until the agent first forbids something.
            masked = len(reported.forbidden) == self._choices
            info[ACTION_MASK] = np.frombuffer(reported.forbidden, np.uint8) == 0 if masked else None
        ending = (TRUNCATED if reported.interrupted else TERMINATED) if reported.done else None
        observation = dict(zip(self._keys, reported.sensors, strict=True))
        return AgentStep(agent, observation, reported.reward, info, ending)


def _space_of(sensor: Array) -> gym.Space[Any]:
    if sensor.dtype == np.uint8:
        return gym.spaces.Box(0, 255, sensor.shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)


class Scene:
    def __init__(self) -> None:
        self.behaviours: dict[str, BehaviourSpec] = {}
        self.alive: dict[UnityAgent, int] = {}
        """The group of each agent that is in an episode, or 0 if it is in none."""
        self.frame: Array | None = None
        """The latest frame of one agent's camera, which is followed from episode to episode."""
        self._camera_agent: UnityAgent | None = None
        self._sizes: dict[str, ActionSizes] = {}
        self._deciding: list[UnityAgent] = []
        self._unseen: dict[UnityAgent, int | None] = {}
        """The lesson of each agent whose next episode has begun, but has had no decision yet."""
        self._stats = PlayerStats()

    def restart(self) -> None:
        """Forgets all episodes, since a reset begins each anew and reports no ending."""
        self.alive, self._unseen, self._camera_agent = {}, {}, None

    def update(self, output: PlayerOutput, lesson: int | None) -> list[AgentStep]:
        """Returns the agents' steps. Endings come first, so that their slots are free at once."""
        self._sizes |= output.behaviours
        self._stats.read(output.side_channels)
        self._deciding, endings = [], []
        deciding: dict[UnityAgent, AgentStep] = {}
        groups: dict[UnityAgent, int] = {}
        for reported in output.agents:
            if (name := reported.behaviour) not in self.behaviours:
                if name not in self._sizes:
                    raise BadValueError(f"the player has not said which actions {name} has")
                self.behaviours[name] = BehaviourSpec(self._sizes[name], reported)
            agent = UnityAgent(name, reported.id)
            agent_step = self.behaviours[name].to_agent_step(agent, reported)
            self._update_frame(agent, reported)
            # Another agent's script may end an episode that has just asked for a decision.
            if superseded := deciding.pop(agent, None):
                agent_step.reward += superseded.reward
            if not reported.done:
                self._deciding.append(agent)
                agent_step.lesson = self._unseen.pop(agent, None)
                deciding[agent], groups[agent] = agent_step, reported.group
                continue
            self._unseen[agent] = lesson
            if len(self._unseen) > _MAX_UNSEEN:
                del self._unseen[next(iter(self._unseen))]
            if agent in self.alive:
                del self.alive[agent]
                agent_step.info[METRICS] = self._stats.take()
                endings.append(agent_step)
        self.alive |= {agent: groups[agent] for agent in deciding}
        return [*endings, *deciding.values()]

    def order_actions(self, actions: Mapping[Agent, Any]) -> dict[str, list[Any]]:
        """Returns the actions in the order of the player's requests, since they carry no id."""
        ordered: dict[str, list[Any]] = {}
        for agent in self._deciding:
            action = actions.get(agent) or self.behaviours[agent.behaviour].default_action
            ordered.setdefault(agent.behaviour, []).append(action)
        return ordered

    def _update_frame(self, agent: UnityAgent, reported: AgentInfo) -> None:
        if (camera := self.behaviours[agent.behaviour].camera) is not None:
            self._camera_agent = self._camera_agent or agent
            if agent == self._camera_agent:
                self.frame = reported.sensors[camera]
