"""A behaviour's spaces, and its agents' entries as sightings."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollcast_actor.adapters.unity.messages import ActionSizes, AgentInfo
from rollcast_actor.envs.masks import ACTION_MASK
from rollcast_actor.envs.multi_agent.env import AgentStep
from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import TERMINATED, TRUNCATED
from rollcast_common.envs.unity import CONTINUOUS, DISCRETE, sensor_key
from rollcast_common.errors import BadValueError, UsageError


class UnityAgent(NamedTuple):
    behaviour: str
    """With its team, as in `Walker?team=0`."""
    id: int

    def __str__(self) -> str:
        return self.behaviour


class Behaviour:
    """The shapes of its observations are those of its first agent's."""

    def __init__(self, sizes: ActionSizes, first: AgentInfo) -> None:
        actions: list[tuple[str, gym.Space[Any]]] = []
        if sizes.continuous:
            actions.append((CONTINUOUS, gym.spaces.Box(-1, 1, (sizes.continuous,))))
        if sizes.branches and min(sizes.branches) > 0:
            actions.append((DISCRETE, gym.spaces.MultiDiscrete(list(sizes.branches))))
        if not actions or 0 in sizes.branches or not any(seen.size for seen in first.sensors):
            raise UsageError(
                f"The behaviour {first.behaviour} has no observations, no actions or a branch of "
                "size 0. Mend its Behavior Parameters, or set its Behavior Type to Heuristic Only."
            )
        # Lists keep their order, where a dict would put obs_10 before obs_2.
        sensors = [(sensor_key(i), _space_of(seen)) for i, seen in enumerate(first.sensors)]
        self._keys = [key for key, _ in sensors]
        self.spaces = gym.spaces.Dict(sensors), gym.spaces.Dict(actions)
        self.idle = {key: np.zeros(space.shape or (), space.dtype) for key, space in actions}
        """The action for an agent that nobody has decided for."""
        pictures = (i for i, seen in enumerate(first.sensors) if seen.dtype == np.uint8)
        self.camera = next(pictures, None)
        """The index of its first sensor that sends PNGs."""
        self._choices = sum(sizes.branches)

    def sight(self, agent: UnityAgent, entry: AgentInfo) -> AgentStep:
        if len(entry.sensors) != len(self._keys):
            raise BadValueError(
                f"agents of {agent} differ in their sensors: {len(self._keys)} and "
                f"{len(entry.sensors)}. Give each kind a Behavior Name of its own"
            )
        info: dict[str, Any] = {}
        if self._choices:
            # A player sends no mask until the agent first forbids something.
            masked = len(entry.forbidden) == self._choices
            info[ACTION_MASK] = np.frombuffer(entry.forbidden, np.uint8) == 0 if masked else None
        ending = (TRUNCATED if entry.interrupted else TERMINATED) if entry.done else None
        observation = dict(zip(self._keys, entry.sensors, strict=True))
        return AgentStep(agent, observation, entry.reward, info, ending)


def _space_of(seen: Array) -> gym.Space[Any]:
    if seen.dtype == np.uint8:
        return gym.spaces.Box(0, 255, seen.shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, seen.shape, np.float32)
