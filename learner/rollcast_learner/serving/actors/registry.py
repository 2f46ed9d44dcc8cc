"""Keeps the list of connected actors, and decides each one's role, envs, seeds and slots."""

import itertools
import time
from collections.abc import Iterator
from typing import Protocol

from rollcast_common.data.limits import MAX_CONNECTIONS, MAX_SLOTS
from rollcast_common.envs.code import default_envs_of, same_env_name
from rollcast_common.envs.spec import MAX_CHOSEN_ENVS, EnvSpec
from rollcast_common.errors import ProtocolError, UsageError, printable
from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.actors.env_indices import EnvIndices
from rollcast_learner.serving.config import FleetConfig
from rollcast_learner.serving.groups.actor import ConnectedActor, Hello
from rollcast_learner.serving.groups.outbox import Outbox

# How long a lost evaluator has to come back before a training actor is given its role.
_VACANCY_SECONDS = 10
# An actor is called silent after this share of `flow.credit_seconds` without any message.
_QUIET_SHARE = 0.8


class NoPlaceError(Exception):
    """The actor is not needed now, but may be when another leaves."""


class SeedSource(Protocol):
    """Identifies this start of the run, and hands out env seeds that are never reused."""

    run_id: str
    incarnation: int

    def take_seeds(self, count: int) -> int: ...


class ActorRegistry:
    """Takes any number of actors, each of which collects at its own pace."""

    free_running = True
    """True if timing may decide the actors' numbers of envs, their groups and their roles."""

    def __init__(
        self, config: FleetConfig, seeds: SeedSource, stats: RunStats, rank: int, ranks: int
    ) -> None:
        self.wants_evaluator = config.eval.enabled and rank == 0
        self.trainers: dict[ConnectedActor, None] = {}
        """The training actors, in the order in which they joined."""
        self._evaluator: ConnectedActor | None = None
        self._config = config
        self._seeds = seeds
        self._vacancies: set[int] = set()
        """The places of the actors that training cannot begin, or go on, without."""
        self._next_slot = 0
        self._indices = EnvIndices(rank, ranks)
        self._stats = stats.fleet
        self._evaluations = stats.evaluation
        self._numbers = itertools.count(rank + 1, ranks)
        self._single_rank = ranks == 1
        self._vacant_since: float | None = None
        self._drafts = (0, 0)
        """How many evaluations had been made when an actor was last asked, and the tries since."""

    def __iter__(self) -> Iterator[ConnectedActor]:
        return itertools.chain(self.trainers, [self._evaluator] if self._evaluator else [])

    def would_evaluate(self, hello: Hello) -> bool:
        """True if an evaluator is missing, and training has the actors that it needs."""
        vacant = self.wants_evaluator and self._evaluator is None and hello.can_evaluate
        can_train = bool(self.trainers) or not self._config.needs_actors
        return vacant and can_train and not self._vacancies

    def add(self, hello: Hello, env: EnvSpec, outbox: Outbox) -> ConnectedActor:
        if self._stats.actors >= MAX_CONNECTIONS:
            raise NoPlaceError(f"it already has {MAX_CONNECTIONS:,} actors, which is the limit")
        if hello.envs > MAX_SLOTS:
            raise UsageError(f"An actor can run at most {MAX_SLOTS} envs. Start more actors.")
        evaluates = self.would_evaluate(hello)
        envs, max_envs = self._count_envs(hello, evaluates)
        actor = ConnectedActor(0, hello, outbox, env, envs, max_envs, evaluates)
        # `_enroll` may refuse the actor, which must then not use up a number.
        actor.first_seed, actor.number = self._enroll(actor), next(self._numbers)
        wanted = hello.first_env_index
        actor.env_indices = self._indices.take(hello.identity, max_envs or envs, wanted)
        if evaluates:
            self._evaluator = actor
        else:
            self.trainers[actor] = None
        self._stats.actors += 1
        self._stats.envs += envs
        return actor

    def remove(self, actor: ConnectedActor) -> None:
        if actor.evaluates:
            self._evaluator = None
        else:
            del self.trainers[actor]
        self._indices.release(actor.hello.identity)
        self._stats.actors -= 1
        self._stats.envs -= actor.envs

    def set_envs(self, actor: ConnectedActor, envs: int, description: str) -> None:
        """Records and logs how an actor has chosen to run its envs."""
        if envs != actor.envs and not 0 < envs <= actor.max_envs:
            raise ProtocolError(f"the actor is not allowed to run {envs} envs")
        self._stats.envs += envs - actor.envs
        actor.envs = envs
        log.info("%s runs %s.", actor, printable(description, 200))

    def assign_slots(self, actor: ConnectedActor, count: int, multi_agent: bool) -> range:
        """Returns fleet-wide numbers for the slots of a new group."""
        self._next_slot += count
        self._stats.multi_agent |= multi_agent
        return range(self._next_slot - count, self._next_slot)

    def warn_of_silence(self, actor: ConnectedActor, timed: bool) -> None:
        # An actor that is only slow still sends messages, or has not been `timed` yet.
        quiet = time.monotonic() - actor.usage.last_heard
        if timed and quiet > self._config.flow.credit_seconds * _QUIET_SHARE:
            log.warning("%s has fallen silent. Training goes on without it.", actor)

    def shortage(self) -> str:
        """Returns " Waiting for ..." if training lacks actors, and "" if it does not."""
        if missing := len(self._vacancies):
            return f" Waiting for {missing} more of {self._config.actors} actors."
        if self.trainers or not (self._single_rank and self._config.needs_actors):
            return ""
        return " Waiting for actors to train with." if self._evaluator else " Waiting for actors."

    def find_evaluator(self) -> None:
        """Disconnects a training actor if none evaluates. It reconnects as the evaluator."""
        now, vacant = time.monotonic(), self.wants_evaluator and not self._evaluator
        if not (vacant and self.free_running and len(self.trainers) > 1):
            self._vacant_since = None
            return
        self._vacant_since = self._vacant_since or now
        able = (actor for actor in reversed(self.trainers) if actor.hello.can_evaluate)
        # The wait grows with each try, in case it is evaluating that makes actors crash.
        tries = self._drafts[1] if self._drafts[0] == self._evaluations.count else 0
        if now - self._vacant_since > _VACANCY_SECONDS * 10**tries and (actor := next(able, None)):
            self._vacant_since, self._drafts = None, (self._evaluations.count, tries + 1)
            log.info("%s is asked to evaluate, since nobody does.", actor)
            actor.outbox.goodbye(False, "it needs this actor to evaluate")

    def _enroll(self, actor: ConnectedActor) -> int:
        """Gives a new actor its place, and returns the first seed of its envs."""
        return self._seeds.take_seeds(actor.max_envs or actor.envs)

    def _count_envs(self, hello: Hello, evaluates: bool) -> tuple[int, int]:
        """Returns an actor's number of envs, and the most that it may choose instead, or 0."""
        config = self._config
        # The config's count is for the config's env. An env of another kind may have its own.
        other_env = not same_env_name(hello.own_env, config.env.id or "")
        own_default = default_envs_of(hello.own_env) if other_env else None
        usual = own_default or config.envs_per_actor
        envs = hello.envs or (min(usual, config.eval.episodes) if evaluates else usual)
        fixed = hello.envs or config.envs or own_default or not self.free_running
        if fixed or not hello.can_choose_envs:
            return envs, 0
        return envs, envs if evaluates else MAX_CHOSEN_ENVS


class LockstepRegistry(ActorRegistry):
    """`--sync`, where each of N equal actors has a numbered place that decides seeds and slots."""

    free_running = False

    def __init__(
        self, config: FleetConfig, seeds: SeedSource, stats: RunStats, rank: int, ranks: int
    ) -> None:
        super().__init__(config, seeds, stats, rank, ranks)
        self._vacancies = set(range(config.actors or 0))
        self._places: dict[ConnectedActor, int] = {}
        self._first_seeds: dict[int, int] | None = None

    def remove(self, actor: ConnectedActor) -> None:
        super().remove(actor)
        if not actor.evaluates:
            self._vacancies.add(self._places.pop(actor))

    def assign_slots(self, actor: ConnectedActor, count: int, multi_agent: bool) -> range:
        if multi_agent:
            raise UsageError("--sync is for single-agent envs, whose steps all come in rounds.")
        if actor.evaluates:
            return super().assign_slots(actor, count, multi_agent)
        taken = sum(account.columns for account in actor.accounts)
        if taken + count > actor.envs:
            raise UsageError(
                f"With --sync, an actor has one slot for each of its {actor.envs} envs."
            )
        first = self._places[actor] * actor.envs + taken
        return range(first, first + count)

    def warn_of_silence(self, actor: ConnectedActor, timed: bool) -> None:
        log.warning("%s is slower than the others, or silent. Rounds wait for it.", actor)

    def _enroll(self, actor: ConnectedActor) -> int:
        if actor.evaluates:
            return super()._enroll(actor)
        envs = self._config.envs_per_actor
        if actor.envs != envs:
            raise UsageError(
                f"With --sync, every actor runs the learner's {envs} envs, and this one has "
                f"{actor.envs}. Give both the same --envs."
            )
        if not self._vacancies:
            raise NoPlaceError(f"all {self._config.actors} places of its --sync run are taken")
        # All places get their seeds at once, so that the order of arrival does not matter.
        if self._first_seeds is None:
            self._first_seeds = {i: self._seeds.take_seeds(envs) for i in sorted(self._vacancies)}
        place = self._places[actor] = min(self._vacancies)
        self._vacancies.remove(place)
        seed = self._first_seeds.pop(place, None)
        return self._seeds.take_seeds(envs) if seed is None else seed
