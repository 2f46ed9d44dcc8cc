"""Keeps the list of connected actors, and decides each one's role and number of envs."""

import itertools
import logging
import time
from collections.abc import Iterator

from rollcast_common.data.limits import MAX_CONNECTIONS, MAX_SLOTS
from rollcast_common.envs.code import default_envs_of, same_env_name
from rollcast_common.envs.spec import MAX_CHOSEN_ENVS, EnvSpec
from rollcast_common.errors import ProtocolError, UsageError, printable
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.actors.modes import CollectionMode, NoPlaceError
from rollcast_learner.serving.config import FleetConfig
from rollcast_learner.serving.groups.actor import ConnectedActor, Hello
from rollcast_learner.serving.groups.outbox import Outbox

log = logging.getLogger("rollcast")

# How long a lost evaluator has to come back before a training actor is given its role.
_VACANCY_SECONDS = 10


class ActorRegistry:
    def __init__(
        self, config: FleetConfig, mode: CollectionMode, stats: RunStats, rank: int, ranks: int
    ) -> None:
        self.wants_evaluator = config.eval.enabled and rank == 0
        self.trainers: dict[ConnectedActor, None] = {}
        """The training actors, in the order in which they joined."""
        self._evaluator: ConnectedActor | None = None
        self._config = config
        self._mode = mode
        self._stats = stats.fleet
        self._evaluations = stats.evaluation
        self._numbers = itertools.count(rank + 1, ranks)
        self._single_rank = ranks == 1
        self._vacant_since: float | None = None
        self._drafts = (0, 0)
        """A count of evaluations, and how many actors were asked to evaluate since then."""

    def __iter__(self) -> Iterator[ConnectedActor]:
        return itertools.chain(self.trainers, [self._evaluator] if self._evaluator else [])

    def would_evaluate(self, hello: Hello) -> bool:
        """True if an evaluator is missing, and training has the actors that it needs."""
        vacant = self.wants_evaluator and self._evaluator is None and hello.can_evaluate
        return vacant and bool(self.trainers) and not self._mode.vacancies

    def add(self, hello: Hello, env: EnvSpec, outbox: Outbox) -> ConnectedActor:
        if self._stats.actors >= MAX_CONNECTIONS:
            raise NoPlaceError(f"it already has {MAX_CONNECTIONS:,} actors, which is the limit")
        if hello.envs > MAX_SLOTS:
            raise UsageError(f"An actor can run at most {MAX_SLOTS} envs. Start more actors.")
        evaluates = self.would_evaluate(hello)
        envs, max_envs = self._count_envs(hello, evaluates)
        actor = ConnectedActor(0, hello, outbox, env, envs, max_envs, evaluates)
        # `enroll` may refuse the actor, which must then not use up a number.
        actor.first_seed, actor.number = self._mode.enroll(actor), next(self._numbers)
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
        self._mode.release(actor)
        self._stats.actors -= 1
        self._stats.envs -= actor.envs

    def set_envs(self, actor: ConnectedActor, envs: int, description: str) -> None:
        """Records and logs how an actor has chosen to run its envs."""
        if envs != actor.envs and not 0 < envs <= actor.max_envs:
            raise ProtocolError(f"the actor is not allowed to run {envs} envs")
        self._stats.envs += envs - actor.envs
        actor.envs = envs
        log.info("%s runs %s.", actor, printable(description, 200))

    def shortage(self) -> str:
        """Returns " Waiting for ..." if training lacks actors, and "" if it does not."""
        if missing := len(self._mode.vacancies):
            return f" Waiting for {missing} more of {self._config.actors} actors."
        if self.trainers or not self._single_rank:
            return ""
        return " Waiting for actors to train with." if self._evaluator else " Waiting for actors."

    def find_evaluator(self) -> None:
        """Disconnects a training actor if none evaluates. It reconnects as the evaluator."""
        now, vacant = time.monotonic(), self.wants_evaluator and not self._evaluator
        if not (vacant and self._mode.free_running and len(self.trainers) > 1):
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

    def _count_envs(self, hello: Hello, evaluates: bool) -> tuple[int, int]:
        """Returns an actor's number of envs, and the most that it may choose instead, or 0."""
        config = self._config
        # The config's count is for the config's env. An env of another kind may have its own.
        other_env = not same_env_name(hello.own_env, config.env.id or "")
        own_default = default_envs_of(hello.own_env) if other_env else None
        usual = own_default or config.envs_per_actor
        envs = hello.envs or (min(usual, config.eval.episodes) if evaluates else usual)
        fixed = hello.envs or config.envs or own_default or not self._mode.free_running
        if fixed or not hello.can_choose_envs:
            return envs, 0
        return envs, envs if evaluates else MAX_CHOSEN_ENVS
