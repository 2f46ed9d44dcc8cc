"""The interfaces through which the actor steps every kind of env, and counts its episodes.

An `EnvBatch` is some envs that step together. Its agents are divided into `AgentGroup`s, each with
one policy and a fixed number of slots. Single-agent envs have one group, with a slot for each env.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.masks import MaskReader, count_choices
from rollcast_actor.envs.spaces import GymSpaces
from rollcast_common.data.gym_spaces import ACTION_MASK, find_leaves
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.errors import BadValueError, UsageError

if TYPE_CHECKING:
    from rollcast_actor.envs.multi_agent.games import Matchmaker

NO_SLOT = -1
"""The slot of an episode whose agent earned a reward without ever having a turn."""

Steps: TypeAlias = dict[int, Step]
"""Each group's step, by the group's index. A group with nothing to report is left out."""


class EpisodeLog(ABC):
    """The episodes of one agent group."""

    def __init__(self) -> None:
        self.ended = Episodes([], [])

    @abstractmethod
    def length(self, slot: int) -> int:
        """Returns the number of steps in a slot's current episode."""

    def take(self) -> Episodes:
        """Returns the episodes that have ended since the last call."""
        ended, self.ended = self.ended, Episodes([], [])
        return ended

    def extend(self, new: Episodes) -> None:
        """Adds episodes that have ended. A metric is NaN for each episode that lacks it."""
        ended = self.ended
        for name in ended.metrics | new.metrics:
            values = ended.metrics.setdefault(name, [math.nan] * len(ended.returns))
            values += new.metrics.get(name, [math.nan] * len(new.returns))
        ended.returns += new.returns
        ended.lengths += new.lengths
        ended.lessons += new.lessons
        ended.slots += new.slots


class SingleAgentEpisodeLog(EpisodeLog):
    """Sums the rewards of envs that all step at once."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        self._returns = np.zeros(slots)
        self._began = np.zeros(slots, np.int64)
        self._tick = 0
        self._lessons: Array | None = None

    def restart(self, slots: list[int] | slice) -> None:
        """Begins new episodes in these slots, and discards the ones under way."""
        self._returns[slots] = 0
        self._began[slots] = self._tick

    def set_lesson(self, revision: int, slots: int | slice | Array) -> None:
        """Notes the revision of the lesson under which these slots begin their episodes."""
        if self._lessons is None:
            self._lessons = np.zeros(len(self._began), np.uint64)
        self._lessons[slots] = revision

    def add(self, reward: Array, ended: Array, reset_ticks: int, returns: Any = None) -> None:
        """Counts one step of all envs. Those in `ended` spend `reset_ticks` steps on a reset.

        If the envs keep their own `returns`, those replace the sums of the rewards.
        """
        self._tick += 1
        if returns is None:
            self._returns += reward
        else:
            self._returns[:] = returns
        if len(ended):
            self.ended.returns += self._returns[ended].tolist()
            self.ended.lengths += (self._tick - self._began[ended]).tolist()
            self.ended.slots += ended.tolist()
            if self._lessons is not None:
                self.ended.lessons += self._lessons[ended].tolist()
            self._returns[ended] = 0
            self._began[ended] = self._tick + reset_ticks

    def set_running(self, slot: int, total: float, length: int) -> None:
        """Takes over the return and length of a current episode, as another process counted it."""
        self._returns[slot], self._began[slot] = total, self._tick - length

    def length(self, slot: int) -> int:
        return int(self._tick - self._began[slot])

    def running(self, min_length: int) -> dict[int, tuple[float, int]]:
        """Returns the return and length, by slot, of each current episode that is this long."""
        slots = np.flatnonzero(self._tick - self._began >= min_length).tolist()
        return {slot: (float(self._returns[slot]), self.length(slot)) for slot in slots}


class EnvEpisode(NamedTuple):
    """An episode of a whole env, as an evaluation counts it."""

    env: int
    returns: dict[str, float]
    """The mean return of the agents of each type."""
    length: int


class EnvBatch(ABC):
    """Envs that step together. The arrays of a `Step` are valid only until the next call."""

    name: str
    count: int
    envs: list[Any]
    """The envs, where the batch calls them one by one in this process."""
    groups: Sequence["AgentGroup"]
    """Any step may append a group, when new agents appear."""
    metadata: dict[str, Any]
    multi_agent = False
    """True if there may be several groups, none of which can step without the others."""

    @abstractmethod
    def reset_groups(self, first_seed: int) -> Steps:
        """Starts a new episode in every env. Env i gets the seed `first_seed + i`."""

    @abstractmethod
    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        """Steps the envs, given an action for each row of the previous steps."""

    @abstractmethod
    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        """Returns the episodes that have ended since the last call, or have lasted `max_steps`."""

    @abstractmethod
    def episode_length(self, env: int) -> int:
        """Returns the number of steps in an env's current episode."""

    @abstractmethod
    def check_policies(self, names: Collection[str]) -> None:
        """Raises if one of these policies is sure to get no agent. Call it after a reset."""

    def agent_types(self) -> set[str] | None:
        """Returns the types of all agents, or None if more may appear. Call it after a reset."""
        return {""}

    def seats(self) -> list[str]:
        """Returns the teams so far, or raises if the env is no game. Call it after a reset."""
        raise UsageError(f"{self.name} has one agent, and a game needs at least two.")

    def set_matchmaker(self, matchmaker: "Matchmaker") -> None:
        """Has each episode from now on played as a game, whose opponents act inside the batch."""
        self.seats()

    @abstractmethod
    def stack_frames(self, frames: int) -> None:
        """Declares in the spaces that the policy sees this many observations at a time."""

    def render(self) -> Any:
        """Returns the first env's frame, if it was built with `render_mode="rgb_array"`."""
        return self.envs[0].render()

    def close(self) -> None:
        for env in self.envs:
            env.close()


class AgentGroup(ABC):
    """Slots for agents of one type, whose rows make up one `Step` and one group on the wire.

    `spaces` is final only after the first reset, which shows whether `info` has an action mask.
    """

    agent_type = ""
    episodes: EpisodeLog

    def __init__(self, name: str, slots: int, spaces: GymSpaces, legacy: bool) -> None:
        observation_space, action_space = spaces
        self.name = name
        self.slots = slots
        parts = dict(observation_space) if isinstance(observation_space, gym.spaces.Dict) else {}
        self.mask_in_observation = parts.pop(ACTION_MASK, None) is not None
        if self.mask_in_observation:
            observation_space = gym.spaces.Dict(list(parts.items()))
        self._leaves = list(find_leaves(observation_space, "observation"))
        self.spaces = Spaces(
            tuple(leaf for leaf, _ in self._leaves),
            tuple(leaf for leaf, _ in find_leaves(action_space, "action")),
        )
        if not (self.spaces.observation and self.spaces.action):
            raise BadValueError("the observation and the action must not be empty")
        if excess := self.spaces.excess():
            raise BadValueError(excess)
        self._maskable = count_choices(action_space) > 0
        self._mask_reader = MaskReader(action_space, legacy)
        self._strict_masks = not legacy
        self._refuses_masks = False

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        """Returns a slot's latest `info`, or with `last`, that of its last episode's end."""
        return {}

    def agent(self, slot: int) -> Any:
        """Returns the agent in a slot, or None if the env has only one."""
        return None

    def env(self, slot: int) -> Any:
        """Returns the env behind a slot, or None if it is not an object of its own."""
        return None

    def stack_frames(self, frames: int) -> None:
        stacked = (
            leaf if leaf.for_critic else dataclasses.replace(leaf, stack=frames)
            for leaf in self.spaces.observation
        )
        self.spaces = dataclasses.replace(self.spaces, observation=tuple(stacked))

    def declare_masks(self, in_info: bool) -> None:
        """Settles whether steps carry masks, given whether the first `info` had one."""
        masked = self._maskable and (self.spaces.masked or self.mask_in_observation or in_info)
        self.spaces = dataclasses.replace(self.spaces, masked=masked)
        self._refuses_masks = self._maskable and self._strict_masks and not masked
