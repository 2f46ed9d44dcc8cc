"""Multi-agent envs, stepped one after another in this process."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcast_actor.envs.batch import NO_SLOT, EnvBatch, EnvEpisode, Steps
from rollcast_actor.envs.multi_agent.env import Agent, AgentStep, MultiAgentEnv
from rollcast_actor.envs.multi_agent.group import AgentEpisode
from rollcast_actor.envs.multi_agent.policy_mapper import PolicyMapper
from rollcast_actor.envs.restarts import RestartPolicy
from rollcast_actor.envs.seeding import GlobalRandom
from rollcast_actor.envs.spaces import read_reward
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.limits import MAX_UNPLAYED
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import Wrapper
from rollcast_common.errors import BadValueError, UsageError

# Steps in which nobody has to act, before the actor gets to look at its stream again.
_MOST_IDLE_STEPS = 100
# Ids may be new with every life, in a game that never ends.
_MOST_FINISHED = 1 << 16


@dataclass(eq=False)
class _Table:
    """One env, and the game that is being played on it."""

    index: int
    lives: dict[Agent, AgentEpisode] = field(default_factory=dict)
    orders: dict[Agent, Any] = field(default_factory=dict)
    held: list[AgentStep] = field(default_factory=list)
    """Those that must wait a step for a slot, and keep the env waiting too."""
    over: bool = False
    length: int = 0
    lesson: Lesson | None = None
    revision: int | None = None
    """Of the lesson that new lives count under."""
    scores: dict[str, tuple[float, int]] = field(default_factory=dict)
    """By agent type: the sum of the returns of the game's lives that have ended, and how many."""
    openers: set[AgentEpisode] | None = None
    """In an endless env, the game is the first lives of each agent type."""
    advances: dict[Agent, float] = field(default_factory=dict)
    """What each agent that still waits for its first turn has earned."""
    finished: set[Agent] = field(default_factory=set)
    """The agents whose lives have just ended. Some envs go on listing them, with stale rewards."""


class MultiAgentEnvBatch(EnvBatch):
    """An env that is over spends a step on its reset, as single-agent ones do."""

    multi_agent = True

    def __init__(
        self,
        envs: Sequence[MultiAgentEnv],
        spec: EnvSpec,
        wrappers: Sequence[Wrapper] = (),
        curriculum: CurrentLesson | None = None,
        restarts: RestartPolicy | None = None,
        rebuild: Callable[[MultiAgentEnv], MultiAgentEnv] | None = None,
    ) -> None:
        """With `restarts`, an env that raises is replaced by `rebuild`, and the others go on."""
        self.name, self.count, self.metadata = spec.id, len(envs), envs[0].metadata
        self.envs = list(envs)
        self.mapper = PolicyMapper(spec, self.envs)
        self.groups = self.mapper.groups
        self._tables = [_Table(index) for index in range(len(envs))]
        self._limit = spec.max_episode_steps
        self._reshaping = [w for w in wrappers if w.name in ("scale_reward", "clip_reward")]
        self._curriculum = curriculum or CurrentLesson()
        self._restarts = restarts
        self._rebuild = rebuild
        self._rng = random.Random()
        self._global_random = GlobalRandom()
        self._games: dict[int, EnvEpisode] = {}
        self._unplayed: dict[str, deque[tuple[float, int | None]]] = defaultdict(
            lambda: deque(maxlen=MAX_UNPLAYED)
        )
        """By agent type: the return and lesson of each agent whose game ended before its turn."""

    def reset_groups(self, first_seed: int) -> Steps:
        self._rng.seed(first_seed)
        self._global_random.seed(first_seed)
        self._games.clear()
        self._unplayed.clear()
        for table in self._tables:
            self._clear(table)
        self._report()
        for table in self._tables:
            self._turn(table, first_seed + table.index)
        return self._report() or self.step_groups({})

    def step_groups(self, actions: dict[int, Arrays]) -> Steps:
        self._global_random.use()
        for index, action in actions.items():
            self.mapper.groups[index].deal(action)
        for _ in range(_MOST_IDLE_STEPS):
            for table in self._tables if self.envs[0].concurrent else ():
                if not (table.held or table.over):
                    self._teach(table).start_step(table.orders)
            for table in self._tables:
                self._turn(table, None)
            if steps := self._report():
                return steps
        return {}

    def take_env_episodes(self, max_steps: int) -> list[EnvEpisode]:
        for group in self.groups:
            group.episodes.take()
        for table in self._tables:
            if table.length >= max_steps:
                self._games.setdefault(table.index, self._game(table))
        games, self._games = self._games, {}
        return list(games.values())

    def episode_length(self, env: int) -> int:
        table = self._tables[env]
        return 0 if table.over or table.openers == set() else table.length

    def check_policies(self, names: Collection[str]) -> None:
        self.mapper.check_policies(names)

    def agent_types(self) -> set[str] | None:
        world = self.envs[0]
        types = {self.mapper.type_of(world, agent) for agent in world.possible_agents()}
        return types if world.agents_are_known else None

    def stack_frames(self, frames: int) -> None:
        self.mapper.frames = frames

    def render(self) -> Any:
        return self.envs[0].render()

    def close(self) -> None:
        for world in self.envs:
            world.close()

    def _report(self) -> Steps:
        HEARTBEAT.env = None
        HEARTBEAT.beats += 1
        reports = enumerate(group.report() for group in self.mapper.groups)
        steps = {index: step for index, step in reports if step}
        # An episode can reach the learner only beside a step of its policy.
        for index in steps if self._unplayed else ():
            group = self.mapper.groups[index]
            for earned, lesson in self._unplayed.pop(group.agent_type, ()):
                group.record(earned, 0, NO_SLOT, lesson, {})
        return steps

    def _turn(self, table: _Table, seed: int | None) -> None:
        HEARTBEAT.env = table.index
        agent_steps, table.held = table.held, []
        if not agent_steps:
            try:
                agent_steps = self._reset(table, seed) if table.over else self._step(table)
            except (BadValueError, UsageError):
                raise
            except Exception as error:
                agent_steps = self._replace(table, error)
        world = self.envs[table.index]
        for number, agent_step in enumerate(agent_steps):
            if not self._see(table, world, agent_step):
                table.held = agent_steps[number:]
                return
        if world.endless and table.lives and (table.openers is None or table.openers):
            self._add_openers(table)
        if world.over or table.length == self._limit:
            self._end_game(table)

    def _add_openers(self, table: _Table) -> None:
        """A type of agent may get its first turn long after the others, as in a board game."""
        openers = table.openers = table.openers or set()
        playing = {life.group.agent_type for life in openers} | table.scores.keys()
        openers.update(x for x in table.lives.values() if x.group.agent_type not in playing)

    def _reset(self, table: _Table, seed: int | None) -> list[AgentStep]:
        world, lesson = self._teach(table), table.lesson
        table.over, table.length, table.scores, table.openers = False, 0, {}, None
        table.revision = lesson.revision if lesson else None
        return world.reset(seed, lesson.draw(self._rng) if lesson else None)

    def _step(self, table: _Table) -> list[AgentStep]:
        world, orders = self._teach(table), table.orders.copy()
        table.orders.clear()
        table.length += 1
        agent_steps = world.step(orders)
        if world.endless and table.lesson:
            table.revision = table.lesson.revision
        if table.length == self._limit:
            agent_steps += world.last_look()
            for agent_step in agent_steps:
                if agent_step.observation is not None:
                    agent_step.ending = agent_step.ending or TRUNCATED
        return agent_steps

    def _teach(self, table: _Table) -> MultiAgentEnv:
        world, lesson = self.envs[table.index], self._curriculum.lesson
        if lesson is not table.lesson:
            table.lesson = lesson
            if lesson:
                world.follow(lesson)
        return world

    def _see(self, table: _Table, world: MultiAgentEnv, agent_step: AgentStep) -> bool:
        """False if it cannot be taken in this step."""
        agent, seen, ending = (
            agent_step.agent,
            agent_step.observation is not None,
            agent_step.ending,
        )
        if (life := table.lives.get(agent)) is None:
            if not seen or ending:
                self._see_before_first_turn(table, world, agent_step)
                return True
            if (group := self.mapper.squad_for(world, agent_step)) is None:
                return False
            revision = table.revision if agent_step.lesson is None else agent_step.lesson
            life = table.lives[agent] = group.seat(agent, world.env, table.orders, revision)
            table.finished.discard(agent)
            if agent in table.advances:
                # No action of its own earned this, so it is in the return, but not trained on.
                life.earned = table.advances.pop(agent) + read_reward(agent_step.reward)
            group.write(life, agent_step, FIRST, 0)
            return True
        if life.group.has_row(life) and (seen or ending):
            return False
        reward = read_reward(agent_step.reward)
        life.earned, life.owed = life.earned + reward, life.owed + reward
        # Without its last observation, a truncation has nothing to bootstrap from: the life is cut.
        if seen or ending == TERMINATED:
            life.group.write(life, agent_step, ending or MID, self._reshaped(life.owed))
        if ending:
            table.orders.pop(agent, None)
            life.info = agent_step.info or life.info
            self._end_life(table, life)
        return True

    def _see_before_first_turn(
        self, table: _Table, world: MultiAgentEnv, agent_step: AgentStep
    ) -> None:
        agent = agent_step.agent
        if world.endless or agent in table.finished:
            return
        table.advances[agent] = table.advances.get(agent, 0.0) + read_reward(agent_step.reward)
        if agent_step.ending:
            self._end_unplayed(table, agent)

    def _end_unplayed(self, table: _Table, agent: Agent) -> None:
        """Counts the return of an agent that never had a turn, as when its opponent folds first."""
        _remember(table.finished, agent)
        if earned := table.advances.pop(agent, 0.0):
            agent_type = self.mapper.type_of(self.envs[table.index], agent)
            _add_score(table.scores, agent_type, earned)
            self._unplayed[agent_type].append((earned, table.revision))

    def _reshaped(self, reward: float) -> float:
        for name, argument in self._reshaping:
            scaled = name == "scale_reward"
            reward = reward * argument if scaled else min(max(reward, argument[0]), argument[1])
        return reward

    def _end_life(self, table: _Table, life: AgentEpisode) -> None:
        del table.lives[life.agent]
        life.group.release(life, counts=life.length > 0)
        _remember(table.finished, life.agent)
        if life.earned and not life.length:
            self._unplayed[life.group.agent_type].append((life.earned, life.lesson))
        if self._restarts:
            self._restarts.clear()
        if table.openers is None or life in table.openers:
            _add_score(table.scores, life.group.agent_type, life.earned)
        if table.openers and life in table.openers:
            table.openers.remove(life)
            if not table.openers:
                self._games[table.index] = self._game(table)

    def _end_game(self, table: _Table) -> None:
        for life in list(table.lives.values()):
            self._end_life(table, life)
        for agent in list(table.advances):
            self._end_unplayed(table, agent)
        self._games[table.index] = self._game(table)
        self._clear(table)

    def _game(self, table: _Table) -> EnvEpisode:
        """With the lives that are still going, as they stand."""
        scores = dict(table.scores)
        for life in table.lives.values() if table.openers is None else table.openers:
            _add_score(scores, life.group.agent_type, life.earned)
        return EnvEpisode(
            table.index, {t: total / n for t, (total, n) in scores.items()}, table.length
        )

    def _clear(self, table: _Table) -> None:
        """Cut all lives short. The next row in each slot is a first one, and no terminal."""
        for life in table.lives.values():
            life.group.release(life, counts=False)
        table.lives, table.held, table.over = {}, [], True
        table.advances, table.finished = {}, set()
        table.orders.clear()

    def _replace(self, table: _Table, error: Exception) -> list[AgentStep]:
        if not (self._restarts and (rebuild := self._rebuild)):
            raise error

        def again() -> list[AgentStep]:
            self._clear(table)
            self.envs[table.index], table.lesson = rebuild(self.envs[table.index]), None
            return self._reset(table, self._rng.getrandbits(31))

        return self._restarts.retry((self, table.index), self.name, error, again)


def _add_score(scores: dict[str, tuple[float, int]], agent_type: str, earned: float) -> None:
    total, count = scores.get(agent_type, (0.0, 0))
    scores[agent_type] = total + earned, count + 1


def _remember(finished: set[Agent], agent: Agent) -> None:
    if len(finished) >= _MOST_FINISHED:
        finished.clear()
    finished.add(agent)
