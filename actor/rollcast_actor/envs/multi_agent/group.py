"""A squad whose slots are taken by one agent's life after another."""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast_actor.envs.batch import AgentGroup
from rollcast_actor.envs.masks import ACTION_MASK
from rollcast_actor.envs.multi_agent.env import METRICS, Agent, AgentStep
from rollcast_actor.envs.spaces import read_leaf, row_reader
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, MID, Episodes, Step
from rollcast_common.errors import BadValueError
from rollcast_common.user_code.callbacks import as_number


@dataclass(slots=True, eq=False)
class AgentEpisode:
    agent: Agent
    env: Any
    orders: dict[Agent, Any]
    """Where its env looks for the next actions."""
    group: "MultiAgentGroup"
    slot: int
    lesson: int | None
    length: int = 0
    earned: float = 0.0
    owed: float = 0.0
    """The part of that since its last row."""
    info: dict[str, Any] = field(default_factory=dict)


class MultiAgentGroup(AgentGroup):
    """It is its own `EpisodeLog`. Call `write` for each row, then `report`, then `deal`."""

    def __init__(
        self,
        name: str,
        agent_type: str,
        slots: int,
        spaces: tuple[gym.Space[Any], gym.Space[Any]],
        first: AgentStep,
    ) -> None:
        super().__init__(name, slots, *spaces)
        self._look_for_mask(first.info)
        self.agent_type = agent_type
        self.episodes = self
        self.ended = Episodes([], [])
        self.free = list(range(slots))
        """A heap: the lowest slots are kept busy, so that unrolls have few idle columns."""
        self.freeing: list[int] = []
        """Slots that are free once this step is reported."""
        self._read_actions = row_reader(self._action_space)
        self._observation = {leaf.name: leaf.zeros(slots) for leaf, _ in self._leaves}
        self._masks: list[Any] = [None] * slots
        self._lives: dict[int, AgentEpisode] = {}
        self._last: dict[int, AgentEpisode] = {}
        self._rows: dict[int, tuple[int, float]] = {}
        self._asked: list[AgentEpisode | None] = []

    def seat(
        self, agent: Agent, env: Any, orders: dict[Agent, Any], lesson: int | None
    ) -> AgentEpisode:
        slot = heapq.heappop(self.free)
        life = self._lives[slot] = AgentEpisode(agent, env, orders, self, slot, lesson)
        return life

    def write(self, life: AgentEpisode, agent_step: AgentStep, kind: int, reward: float) -> None:
        """Without an observation, the row repeats the last one."""
        slot, seen = life.slot, agent_step.observation
        if slot in self._rows:
            raise BadValueError(f"{life.agent} was observed twice without acting in between")
        for leaf, keys in self._leaves if seen is not None else ():
            try:
                self._observation[leaf.name][slot] = read_leaf(seen, leaf, keys)
            except BadValueError as error:
                raise BadValueError(f"for {life.agent}, {error}") from None
        if self.spaces.masked:
            holder = seen if self._mask_observed else agent_step.info
            self._masks[slot] = None if holder is None else holder.get(ACTION_MASK)
        elif self._expects_no_mask and kind <= MID and ACTION_MASK in agent_step.info:
            raise self._late_mask()
        self._rows[slot] = kind, reward
        life.length += kind != FIRST
        life.owed, life.info = 0.0, agent_step.info

    def has_row(self, life: AgentEpisode) -> bool:
        return life.slot in self._rows

    def release(self, life: AgentEpisode, counts: bool) -> None:
        """A life that `counts` is reported as an episode."""
        del self._lives[life.slot]
        self.freeing.append(life.slot)
        if self._rows.get(life.slot, (0, 0))[0] <= MID:
            self._rows.pop(life.slot, None)
        if not counts:
            return
        self._last[life.slot] = life
        self.record(life.earned, life.length, life.slot, life.lesson, life.info)

    def record(
        self, earned: float, length: int, slot: int, lesson: int | None, info: dict[str, Any]
    ) -> None:
        """Reports one episode. That of an agent who never had a turn has `NO_SLOT`."""
        ended = self.ended
        measured = {str(k): as_number(k, v) for k, v in info.get(METRICS, {}).items()}
        for name in ended.metrics.keys() | measured.keys():
            values = ended.metrics.setdefault(name, [math.nan] * len(ended.returns))
            values.append(measured.get(name, math.nan))
        ended.returns.append(earned)
        ended.lengths.append(length)
        ended.slots.append(slot)
        ended.lessons += [] if lesson is None else [lesson]

    def report(self) -> Step | None:
        rows, self._rows = self._rows, {}
        while self.freeing:
            heapq.heappush(self.free, self.freeing.pop())
        if not rows:
            return None
        slots = sorted(rows)
        self._asked = [self._lives[slot] if rows[slot][0] <= MID else None for slot in slots]
        kinds, rewards = zip(*map(rows.__getitem__, slots), strict=True)
        step = Step(self._observation, np.array(rewards, np.float32), np.array(kinds, np.uint8))
        if len(slots) < self.slots:
            step.slots = np.array(slots, np.int32)
            step.observation = {name: all_[step.slots] for name, all_ in self._observation.items()}
        if self.spaces.masked:
            step.mask = self._read_masks([self._masks[slot] for slot in slots], step.kind)
        return step

    def deal(self, action: Arrays) -> None:
        """Hand each agent that is alive its row of the action."""
        for life, own in zip(self._asked, self._read_actions(action), strict=True):
            if life:
                life.orders[life.agent] = own

    def length(self, slot: int) -> int:
        return self._lives[slot].length

    def take(self) -> Episodes:
        ended, self.ended = self.ended, Episodes([], [])
        return ended

    def info(self, slot: int, last: bool) -> dict[str, Any]:
        return (self._last if last else self._lives)[slot].info

    def env(self, slot: int) -> Any:
        return self._lives[slot].env
