"""Who is connected, and in what role."""

import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rollcast_common.data.limits import MAX_CONNECTIONS, MAX_SLOTS
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.stepping import MAX_CHOSEN_ENVS
from rollcast_common.envs.unity import is_unity
from rollcast_common.errors import ProtocolError, UsageError, printable
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import EvaluationStats, FleetStats
from rollcast_learner.serving.groups.actor import ActorUsage
from rollcast_learner.serving.groups.evaluation import EvaluatingGroup
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.groups.training import Group
from rollcast_learner.storage.seeds import SeedAllocator

log = logging.getLogger("rollcast")

# How long a lost evaluator has to come back before a training actor is given its role.
_VACANCY_SECONDS = 10


class NoPlaceError(Exception):
    """The actor is not needed now, but may be when another leaves."""


class SentOnError(Exception):
    """The actor belongs with the learner at this address."""


@dataclass(frozen=True)
class Applicant:
    """What an actor's Hello says."""

    name: str
    own_env: str
    envs: int
    can_evaluate: bool
    remote: bool
    """Whether it is on another machine."""
    can_choose_envs: bool = False


@dataclass(eq=False)
class Member:
    """One connected actor."""

    number: int
    applicant: Applicant
    outbox: Outbox
    env: EnvSpec
    envs: int
    first_seed: int
    evaluates: bool
    index: int | None
    """Its place in lockstep rounds."""
    most_envs: int = 0
    """If not 0, it may choose up to this many envs, and has been given that many seeds."""
    groups: dict[int, Group | EvaluatingGroup] = field(default_factory=dict)
    usage: ActorUsage = field(default_factory=ActorUsage)

    def __str__(self) -> str:
        return f"Actor {self.number} ({self.applicant.name})"


class ActorRegistry:
    def __init__(
        self,
        config: Config,
        starts: SeedAllocator,
        stats: FleetStats,
        evaluations: EvaluationStats,
        rank: int,
        ranks: int,
    ) -> None:
        self._config = config
        self._starts = starts
        self._stats = stats
        self._evaluations = evaluations
        self._members: dict[Member, None] = {}
        self._numbers = itertools.count(rank + 1, ranks)
        self.evaluating = config.eval.enabled and rank == 0
        self._alone = ranks == 1
        self._evaluator: Member | None = None
        self._vacant_since: float | None = None
        self._drafts = (0, 0)
        """A count of evaluations, and how many actors were asked since it was reached."""
        self._slots_seated = 0
        self._free_indices = set(range(config.actors or 0) if config.sync else ())
        self._index_seeds: dict[int, int] | None = None

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    @property
    def trainers(self) -> int:
        return len(self._members) - (self._evaluator is not None)

    def add(self, applicant: Applicant, env: EnvSpec, outbox: Outbox) -> Member:
        """The first actor trains, or in lockstep the first N. The next may evaluate."""
        config = self._config
        if len(self._members) >= MAX_CONNECTIONS:
            raise NoPlaceError(f"it already has {MAX_CONNECTIONS:,} actors, which is the limit")
        if applicant.envs > MAX_SLOTS:
            raise UsageError(f"An actor can run at most {MAX_SLOTS} envs. Start more actors.")
        evaluates = self.would_evaluate(applicant)
        # A count that was meant for another env would start that many Unity players.
        unity = is_unity(applicant.own_env) and not is_unity(config.env.id)
        usual = 1 if unity else config.envs_per_actor
        envs = applicant.envs or (min(usual, config.eval.episodes) if evaluates else usual)
        settled = applicant.envs or config.envs or config.sync or unity
        most = (
            0
            if settled or not applicant.can_choose_envs
            else envs
            if evaluates
            else MAX_CHOSEN_ENVS
        )
        if config.sync and not evaluates:
            index, seed = self._take_index(envs)
        else:
            index, seed = None, self._starts.take_seeds(most or envs)
        number = next(self._numbers)
        member = Member(number, applicant, outbox, env, envs, seed, evaluates, index, most)
        self._members[member] = None
        self._evaluator = member if evaluates else self._evaluator
        self._stats.actors += 1
        self._stats.envs += envs
        return member

    def settle(self, member: Member, envs: int, description: str) -> None:
        """Records and logs how an actor has chosen to run its envs."""
        if envs != member.envs and not 0 < envs <= member.most_envs:
            raise ProtocolError(f"the actor has no leave to run {envs} envs")
        self._stats.envs += envs - member.envs
        member.envs = envs
        log.info("%s runs %s.", member, printable(description, 200))

    def would_evaluate(self, applicant: Applicant) -> bool:
        vacant = self.evaluating and self._evaluator is None and applicant.can_evaluate
        return vacant and self.trainers > 0 and not self._free_indices

    def remove(self, member: Member) -> None:
        del self._members[member]
        self._stats.actors -= 1
        self._stats.envs -= member.envs
        if member.index is not None:
            self._free_indices.add(member.index)
        if member is self._evaluator:
            self._evaluator = None

    def seat(self, member: Member, slots: int) -> range:
        """Fleet-wide numbers for a new group's slots."""
        if member.index is None:
            self._slots_seated += slots
            return range(self._slots_seated - slots, self._slots_seated)
        taken = sum(len(group.seat.slots) for group in member.groups.values())
        if taken + slots > member.envs:
            raise UsageError(
                f"With --sync, an actor has one slot for each of its {member.envs} envs."
            )
        first = member.index * member.envs + taken
        return range(first, first + slots)

    def shortage(self) -> str:
        """A sentence, with a leading space, on whom training waits for; empty if on nobody."""
        if self._free_indices:
            return f" Waiting for {len(self._free_indices)} more of {self._config.actors} actors."
        if self.trainers or not self._alone:
            return ""
        return " Waiting for actors to train with." if self._members else " Waiting for actors."

    def fill_vacancy(self) -> None:
        """If nobody evaluates, send a training actor off. It comes back as the evaluator."""
        config, now = self._config, time.monotonic()
        if config.sync or not self.evaluating or self._evaluator or self.trainers < 2:
            self._vacant_since = None
            return
        self._vacant_since = self._vacant_since or now
        able = (member for member in reversed(self._members) if member.applicant.can_evaluate)
        # If it is evaluating that kills actors, they must not all go the same way in a hurry.
        in_vain = self._drafts[1] if self._drafts[0] == self._evaluations.count else 0
        due = now - self._vacant_since > _VACANCY_SECONDS * 10**in_vain
        if due and (member := next(able, None)):
            self._vacant_since, self._drafts = None, (self._evaluations.count, in_vain + 1)
            log.info("%s is asked to evaluate, since nobody does.", member)
            member.outbox.goodbye(False, "it needs this actor to evaluate")

    def _take_index(self, envs: int) -> tuple[int, int]:
        """Actors are alike, so it does not matter which of them arrives first."""
        config = self._config
        if envs != config.envs_per_actor:
            raise UsageError(
                f"With --sync, every actor runs the learner's {config.envs_per_actor} envs, and "
                f"this one has {envs}. Give both the same --envs."
            )
        if not self._free_indices:
            raise NoPlaceError(f"all {config.actors} places of its --sync run are taken")
        if self._index_seeds is None:
            self._index_seeds = {
                i: self._starts.take_seeds(envs) for i in sorted(self._free_indices)
            }
        index = min(self._free_indices)
        self._free_indices.remove(index)
        seed = self._index_seeds.pop(index, None)
        return index, self._starts.take_seeds(envs) if seed is None else seed
