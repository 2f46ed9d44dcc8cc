"""What the actor's loops need of a batch of envs.

A party is envs that step together, and a squad is its slots of one agent type, which are reported
together. Single-agent envs make a party that is its own only squad.
"""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.episodes import SingleAgentEpisodeLog
from rollcast_actor.envs.masks import ACTION_MASK, MaskReader
from rollcast_actor.envs.seeding import GlobalRandom
from rollcast_actor.envs.spaces import find_leaves
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.steps import MID, TRUNCATED, Episodes, Step
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.errors import BadValueError, UsageError

RAW_RETURN = "rollcast_return"
"""The key in `info` of the episode's return so far, where wrappers have changed the rewards."""
NO_SLOT = -1
"""The slot of an episode whose agent earned a reward without ever having a turn."""


Steps: TypeAlias = dict[int, Step]
"""By the index of their squad. Squads with nothing to report are left out."""


class EnvEpisode(NamedTuple):
    """An episode of a whole env."""

    env: int
    returns: dict[str, float]
    """The mean over its agents of each type."""
    length: int


class EpisodeLog(Protocol):
    """Keeps the score of a squad's episodes."""

    ended: Episodes

    def length(self, slot: int) -> int: ...

    def take(self) -> Episodes: ...


class EnvBatch(ABC):
    """The arrays of a `Step` are only valid until the next call."""

    name: str
    count: int
    """Of envs."""
    groups: Sequence["AgentGroup"]
    """It may grow with any step."""
    metadata: dict[str, Any]
    """As Gymnasium has it."""
    multi_agent = False
    """Whether it may have several squads, none of which can go on without the others."""

    @abstractmethod
    def reset_groups(self, first_seed: int) -> Steps:
        """Start a new episode in every env, seeded from `first_seed` up."""

    @abstractmethod
    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        """Take an action for each row of the previous steps."""

    @abstractmethod
    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        """For evaluation: those that have ended since the last call, or have lasted this long."""

    @abstractmethod
    def episode_length(self, env: int) -> int:
        """The steps of the game under way."""

    @abstractmethod
    def check_policies(self, names: Collection[str]) -> None:
        """After `reset_groups`: raise if one of these policies is sure to get no agent."""

    def agent_types(self) -> set[str] | None:
        """After `reset_groups`: the types of all agents that there will be, or None if more may come."""
        return {""}

    @abstractmethod
    def stack_frames(self, frames: int) -> None: ...

    @abstractmethod
    def render(self) -> Any:
        """The first env's picture, if it was built with `render_mode="rgb_array"`."""

    @abstractmethod
    def close(self) -> None: ...


class AgentGroup(ABC):
    """`spaces` is final after the first step, which shows whether `info` has a mask."""

    agent_type = ""
    episodes: EpisodeLog

    def __init__(
        self, name: str, slots: int, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        self.name = name
        self.slots = slots
        parts = dict(observation_space) if isinstance(observation_space, gym.spaces.Dict) else {}
        self._mask_observed = parts.pop(ACTION_MASK, None) is not None
        if self._mask_observed:
            observation_space = gym.spaces.Dict(list(parts.items()))
        self._leaves = list(find_leaves(observation_space, "observation"))
        self._action_space = action_space
        self.spaces = Spaces(
            tuple(leaf for leaf, _ in self._leaves),
            tuple(leaf for leaf, _ in find_leaves(action_space, "action")),
        )
        if not (self.spaces.observation and self.spaces.action):
            raise BadValueError("the observation and the action must not be empty")
        if excess := self.spaces.excess():
            raise BadValueError(excess)
        self._choices = [count for leaf in self.spaces.action for count in leaf.choices()]
        self._first_flags = np.cumsum([0, *self._choices[:-1]])
        self._mask_reader = MaskReader(action_space)
        self._expects_no_mask = self._legacy = False

    @abstractmethod
    def info(self, slot: int, last: bool) -> dict[str, Any]:
        """One env's `info` for its latest row, which is an episode's `last` or is not."""

    def env(self, slot: int) -> Any:
        """One env, if it can be had by itself."""
        return None

    def stack_frames(self, frames: int) -> None:
        stacked = (dataclasses.replace(leaf, stack=frames) for leaf in self.spaces.observation)
        self.spaces = dataclasses.replace(self.spaces, observation=tuple(stacked))

    def read_masks_as_before(self) -> None:
        """For `env.legacy`: a flat mask follows the space's order, and a late one is ignored."""
        self._mask_reader, self._legacy = MaskReader(self._action_space, trust_order=True), True
        self._expects_no_mask = False

    def _look_for_mask(self, *first_infos: dict[str, Any]) -> None:
        in_info = any(ACTION_MASK in info for info in first_infos)
        masked = bool(self._choices) and (self.spaces.masked or self._mask_observed or in_info)
        self.spaces = dataclasses.replace(self.spaces, masked=masked)
        self._expects_no_mask = bool(self._choices) and not (masked or self._legacy)

    def _late_mask(self) -> BadValueError:
        """The error for a mask that turns up after the spaces were declared without one."""
        return BadValueError(
            f"info has an {ACTION_MASK} now, but had none at the first reset, so the policy was "
            "built without masks. Return one from reset too"
        )

    def _read_masks(self, masks: Sequence[Any], kind: Array) -> Array:
        """Returns one row of flags for each mask. None allows everything."""
        allowed, read = np.ones((len(kind), sum(self._choices)), bool), self._mask_reader.read
        for row, (mask, its_kind) in enumerate(zip(masks, kind.tolist(), strict=True)):
            if mask is None:
                continue
            if its_kind <= MID:
                allowed[row] = read(mask)
            elif its_kind == TRUNCATED:
                # Q-learning bootstraps from the best action that is allowed here. But nobody acts
                # on a last row, so many envs leave its mask empty or malformed.
                with contextlib.suppress(BadValueError):
                    flags = read(mask)
                    empty = ~np.logical_or.reduceat(flags, self._first_flags)
                    allowed[row] = flags | np.repeat(empty, self._choices)
        return allowed


class SingleAgentEnvBatch(AgentGroup, EnvBatch):
    """Single-agent envs: one slot for each."""

    episodes: SingleAgentEpisodeLog

    def __init__(
        self, name: str, slots: int, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        super().__init__(name, slots, observation_space, action_space)
        self.count = slots
        self.groups = [self]
        self.episodes = SingleAgentEpisodeLog(slots)
        self._global_random = GlobalRandom()

    @abstractmethod
    def reset(self, first_seed: int) -> Step: ...

    @abstractmethod
    def step(self, action: Arrays) -> Step: ...

    def reset_groups(self, first_seed: int) -> Steps:
        self._global_random.seed(first_seed)
        return {0: self.reset(first_seed)}

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        self._global_random.use()
        return {0: self.step(actions[0])}

    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        ended = self.episodes.take()
        over = zip(ended.slots, ended.returns, ended.lengths, strict=True)
        cut = ((slot, *so_far) for slot, so_far in self.episodes.reached(max_steps).items())
        return [EnvEpisode(slot, {"": earned}, length) for slot, earned, length in (*over, *cut)]

    def check_policies(self, names: Collection[str]) -> None:
        if others := set(names) - {DEFAULT_POLICY}:
            raise UsageError(
                f"{self.name} has one agent, whose policy is {DEFAULT_POLICY}, so nobody would "
                f"use policies.{min(others)}."
            )

    def episode_length(self, env: int) -> int:
        return self.episodes.length(env)
