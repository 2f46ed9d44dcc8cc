"""Multi-agent envs, stepped one after another in this process."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcast_actor.agents.lives import Life
from rollcast_actor.agents.seating import Seating
from rollcast_actor.agents.world import Agent, Sighting, World
from rollcast_actor.envs.group import NO_SLOT, Game, Party, Steps
from rollcast_actor.envs.repairs import Repairs
from rollcast_actor.envs.seeding import GlobalRandom
from rollcast_actor.envs.spaces import read_reward
from rollcast_actor.pulse import PULSE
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
    lives: dict[Agent, Life] = field(default_factory=dict)
    orders: dict[Agent, Any] = field(default_factory=dict)
    held: list[Sighting] = field(default_factory=list)
    """Those that must wait a step for a slot, and keep the env waiting too."""
    over: bool = False
    length: int = 0
    lesson: Lesson | None = None
    revision: int | None = None
    """Of the lesson that new lives count under."""
    scores: dict[str, tuple[float, int]] = field(default_factory=dict)
    """By agent type: the sum of the returns of the game's lives that have ended, and how many."""
    openers: set[Life] | None = None
    """In an endless env, the game is the first lives of each agent type."""
    advances: dict[Agent, float] = field(default_factory=dict)
    """What each agent that still waits for its first turn has earned."""
    finished: set[Agent] = field(default_factory=set)
    """The agents whose lives have just ended. Some envs go on listing them, with stale rewards."""


class AgentEnvs(Party):
    """An env that is over spends a step on its reset, as single-agent ones do."""

    coupled = True

    def __init__(
        self,
        worlds: Sequence[World],
        spec: EnvSpec,
        wrappers: Sequence[Wrapper] = (),
        syllabus: CurrentLesson | None = None,
        repairs: Repairs | None = None,
        rebuild: Callable[[World], World] | None = None,
    ) -> None:
        """With `repairs`, an env that raises is replaced by `rebuild`, and the others go on."""
        self.name, self.count, self.metadata = spec.id, len(worlds), worlds[0].metadata
        self.worlds = list(worlds)
        self.seating = Seating(spec, self.worlds)
        self.squads = self.seating.squads
        self._tables = [_Table(index) for index in range(len(worlds))]
        self._limit = spec.max_episode_steps
        self._reshaping = [w for w in wrappers if w.name in ("scale_reward", "clip_reward")]
        self._syllabus = syllabus or CurrentLesson()
        self._repairs = repairs
        self._rebuild = rebuild
        self._chance = random.Random()
        self._global_random = GlobalRandom()
        self._games: dict[int, Game] = {}
        self._unplayed: dict[str, deque[tuple[float, int | None]]] = defaultdict(
            lambda: deque(maxlen=MAX_UNPLAYED)
        )
        """By agent type: the return and lesson of each agent whose game ended before its turn."""

    def begin(self, first_seed: int) -> Steps:
        self._chance.seed(first_seed)
        self._global_random.seed(first_seed)
        self._games.clear()
        self._unplayed.clear()
        for table in self._tables:
            self._clear(table)
        self._report()
        for table in self._tables:
            self._turn(table, first_seed + table.index)
        return self._report() or self.advance({})

    def advance(self, actions: dict[int, Arrays]) -> Steps:
        self._global_random.use()
        for index, action in actions.items():
            self.seating.squads[index].deal(action)
        for _ in range(_MOST_IDLE_STEPS):
            for table in self._tables if self.worlds[0].concurrent else ():
                if not (table.held or table.over):
                    self._teach(table).start_step(table.orders)
            for table in self._tables:
                self._turn(table, None)
            if steps := self._report():
                return steps
        return {}

    def take_games(self, max_steps: int) -> list[Game]:
        for squad in self.squads:
            squad.tally.take()
        for table in self._tables:
            if table.length >= max_steps:
                self._games.setdefault(table.index, self._game(table))
        games, self._games = self._games, {}
        return list(games.values())

    def game_length(self, env: int) -> int:
        table = self._tables[env]
        return 0 if table.over or table.openers == set() else table.length

    def check_policies(self, names: Collection[str]) -> None:
        self.seating.check_policies(names)

    def agent_types(self) -> set[str] | None:
        world = self.worlds[0]
        types = {self.seating.type_of(world, agent) for agent in world.cast()}
        return types if world.cast_is_complete else None

    def stack_frames(self, frames: int) -> None:
        self.seating.frames = frames

    def render(self) -> Any:
        return self.worlds[0].render()

    def close(self) -> None:
        for world in self.worlds:
            world.close()

    def _report(self) -> Steps:
        PULSE.env = None
        PULSE.beats += 1
        reports = enumerate(squad.report() for squad in self.seating.squads)
        steps = {index: step for index, step in reports if step}
        # An episode can reach the learner only beside a step of its policy.
        for index in steps if self._unplayed else ():
            squad = self.seating.squads[index]
            for earned, lesson in self._unplayed.pop(squad.agent_type, ()):
                squad.record(earned, 0, NO_SLOT, lesson, {})
        return steps

    def _turn(self, table: _Table, seed: int | None) -> None:
        PULSE.env = table.index
        sightings, table.held = table.held, []
        if not sightings:
            try:
                sightings = self._reset(table, seed) if table.over else self._step(table)
            except (BadValueError, UsageError):
                raise
            except Exception as error:
                sightings = self._replace(table, error)
        world = self.worlds[table.index]
        for number, sighting in enumerate(sightings):
            if not self._see(table, world, sighting):
                table.held = sightings[number:]
                return
        if world.endless and table.lives and (table.openers is None or table.openers):
            self._add_openers(table)
        if world.over or table.length == self._limit:
            self._end_game(table)

    def _add_openers(self, table: _Table) -> None:
        """A type of agent may get its first turn long after the others, as in a board game."""
        openers = table.openers = table.openers or set()
        playing = {life.squad.agent_type for life in openers} | table.scores.keys()
        openers.update(x for x in table.lives.values() if x.squad.agent_type not in playing)

    def _reset(self, table: _Table, seed: int | None) -> list[Sighting]:
        world, lesson = self._teach(table), table.lesson
        table.over, table.length, table.scores, table.openers = False, 0, {}, None
        table.revision = lesson.revision if lesson else None
        return world.reset(seed, lesson.draw(self._chance) if lesson else None)

    def _step(self, table: _Table) -> list[Sighting]:
        world, orders = self._teach(table), table.orders.copy()
        table.orders.clear()
        table.length += 1
        sightings = world.step(orders)
        if world.endless and table.lesson:
            table.revision = table.lesson.revision
        if table.length == self._limit:
            sightings += world.last_look()
            for sighting in sightings:
                if sighting.observation is not None:
                    sighting.ending = sighting.ending or TRUNCATED
        return sightings

    def _teach(self, table: _Table) -> World:
        world, lesson = self.worlds[table.index], self._syllabus.lesson
        if lesson is not table.lesson:
            table.lesson = lesson
            if lesson:
                world.follow(lesson)
        return world

    def _see(self, table: _Table, world: World, sighting: Sighting) -> bool:
        """False if it cannot be taken in this step."""
        agent, seen, ending = sighting.agent, sighting.observation is not None, sighting.ending
        if (life := table.lives.get(agent)) is None:
            if not seen or ending:
                self._see_before_first_turn(table, world, sighting)
                return True
            if (squad := self.seating.squad_for(world, sighting)) is None:
                return False
            revision = table.revision if sighting.lesson is None else sighting.lesson
            life = table.lives[agent] = squad.seat(agent, world.env, table.orders, revision)
            table.finished.discard(agent)
            if agent in table.advances:
                # No action of its own earned this, so it is in the return, but not trained on.
                life.earned = table.advances.pop(agent) + read_reward(sighting.reward)
            squad.write(life, sighting, FIRST, 0)
            return True
        if life.squad.has_row(life) and (seen or ending):
            return False
        reward = read_reward(sighting.reward)
        life.earned, life.owed = life.earned + reward, life.owed + reward
        # Without its last observation, a truncation has nothing to bootstrap from: the life is cut.
        if seen or ending == TERMINATED:
            life.squad.write(life, sighting, ending or MID, self._reshaped(life.owed))
        if ending:
            table.orders.pop(agent, None)
            life.info = sighting.info or life.info
            self._end_life(table, life)
        return True

    def _see_before_first_turn(self, table: _Table, world: World, sighting: Sighting) -> None:
        agent = sighting.agent
        if world.endless or agent in table.finished:
            return
        table.advances[agent] = table.advances.get(agent, 0.0) + read_reward(sighting.reward)
        if sighting.ending:
            self._end_unplayed(table, agent)

    def _end_unplayed(self, table: _Table, agent: Agent) -> None:
        """Counts the return of an agent that never had a turn, as when its opponent folds first."""
        _remember(table.finished, agent)
        if earned := table.advances.pop(agent, 0.0):
            agent_type = self.seating.type_of(self.worlds[table.index], agent)
            _add_score(table.scores, agent_type, earned)
            self._unplayed[agent_type].append((earned, table.revision))

    def _reshaped(self, reward: float) -> float:
        for name, argument in self._reshaping:
            scaled = name == "scale_reward"
            reward = reward * argument if scaled else min(max(reward, argument[0]), argument[1])
        return reward

    def _end_life(self, table: _Table, life: Life) -> None:
        del table.lives[life.agent]
        life.squad.release(life, counts=life.length > 0)
        _remember(table.finished, life.agent)
        if life.earned and not life.length:
            self._unplayed[life.squad.agent_type].append((life.earned, life.lesson))
        if self._repairs:
            self._repairs.clear()
        if table.openers is None or life in table.openers:
            _add_score(table.scores, life.squad.agent_type, life.earned)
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

    def _game(self, table: _Table) -> Game:
        """With the lives that are still going, as they stand."""
        scores = dict(table.scores)
        for life in table.lives.values() if table.openers is None else table.openers:
            _add_score(scores, life.squad.agent_type, life.earned)
        return Game(table.index, {t: total / n for t, (total, n) in scores.items()}, table.length)

    def _clear(self, table: _Table) -> None:
        """Cut all lives short. The next row in each slot is a first one, and no terminal."""
        for life in table.lives.values():
            life.squad.release(life, counts=False)
        table.lives, table.held, table.over = {}, [], True
        table.advances, table.finished = {}, set()
        table.orders.clear()

    def _replace(self, table: _Table, error: Exception) -> list[Sighting]:
        if not (self._repairs and (rebuild := self._rebuild)):
            raise error

        def again() -> list[Sighting]:
            self._clear(table)
            self.worlds[table.index], table.lesson = rebuild(self.worlds[table.index]), None
            return self._reset(table, self._chance.getrandbits(31))

        return self._repairs.retry((self, table.index), self.name, error, again)


def _add_score(scores: dict[str, tuple[float, int]], agent_type: str, earned: float) -> None:
    total, count = scores.get(agent_type, (0.0, 0))
    scores[agent_type] = total + earned, count + 1


def _remember(finished: set[Agent], agent: Agent) -> None:
    if len(finished) >= _MOST_FINISHED:
        finished.clear()
    finished.add(agent)
