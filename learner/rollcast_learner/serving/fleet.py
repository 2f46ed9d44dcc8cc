"""All connected actors, and what they are offered."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeAlias

from rollcast_common.acting import Inference
from rollcast_common.handshake import EnvSpec, Welcome
from rollcast_common.spaces import Spaces, check_same
from rollcast_common.steps import Episodes
from rollcast_learner.checkpoints.starts import Starts
from rollcast_learner.config.run import Config
from rollcast_learner.reporting.stats import Stats
from rollcast_learner.serving.evaluator import Evaluator, Order
from rollcast_learner.serving.groups import Group
from rollcast_learner.serving.outbox import Outbox
from rollcast_learner.serving.policy import Offer, ServedPolicy

log = logging.getLogger("rollcast")

DEFAULT_ENV = "CartPole-v1"
DEFAULT_POLICY = "default"

MakeOffer: TypeAlias = Callable[[str, Spaces, EnvSpec], Future[Offer]]
"""Asks the training side for the policy of this name, for these spaces of this env."""


@dataclass(eq=False)
class Member:
    """One connected actor."""

    name: str
    welcome: Welcome
    outbox: Outbox
    own_env: str
    groups: dict[int, Group | Evaluator] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"Actor {self.welcome.actor_id} ({self.name})"


class Fleet:
    def __init__(self, config: Config, starts: Starts, stats: Stats, make_offer: MakeOffer) -> None:
        self.stats = stats
        self.policies: dict[str, ServedPolicy] = {}
        self.episodes: deque[tuple[Episodes, int, str]] = deque()
        """Episodes, their actor and their policy, for the training thread to take."""
        self.last_failure = ""
        self._config = config
        self._starts = starts
        self._make_offer = make_offer
        self._env = config.env.spec()
        self._members: dict[Member, None] = {}
        self._actor_ids = itertools.count(1)
        self._slots_seated = 0
        self._evaluator: Evaluator | None = None
        self._offers: dict[str, asyncio.Future[Offer]] = {}
        self._goodbye: tuple[bool, str] | None = None

    def admit(
        self, name: str, own_env: str, envs: int, can_evaluate: bool, outbox: Outbox
    ) -> Member:
        """With evaluation on, the first actor trains and the next evaluates."""
        config, roles = self._config, {member.welcome.evaluates for member in self._members}
        evaluates = can_evaluate and config.eval.enabled and roles == {False}
        envs = envs or (min(config.envs, config.eval.episodes) if evaluates else config.envs)
        welcome = Welcome(
            next(self._actor_ids),
            self._starts.incarnation,
            self._env or self._provisional_env(own_env),
            envs,
            self._starts.take_seeds(envs),
            self._likely_inference(),
            evaluates,
        )
        member = Member(name, welcome, outbox, own_env)
        self._members[member] = None
        self._count()
        log.info("%s joined with %d envs%s.", member, envs, ", to evaluate" * evaluates)
        outbox.welcome(welcome)
        if self._goodbye:
            outbox.goodbye(*self._goodbye)
        return member

    def remove(self, member: Member) -> None:
        del self._members[member]
        for group in member.groups.values():
            group.close()
        if self._evaluator in member.groups.values():
            self._evaluator = None
        self._count()
        if not self._goodbye:
            training = any(not other.welcome.evaluates for other in self._members)
            waiting = (
                " Waiting for actors to train with." if self._members else " Waiting for actors."
            )
            log.info("%s left.%s", member, "" if training else waiting)

    def add_evaluator(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._count()

    def evaluate(self, order: Order) -> None:
        if self._evaluator:
            self._evaluator.begin(order)
        else:
            order.on_done(None)

    def seat(self, slots: int) -> range:
        """Numbers for a new group's slots."""
        self._slots_seated += slots
        return range(self._slots_seated - slots, self._slots_seated)

    async def policy_for(self, member: Member, spaces: Spaces) -> ServedPolicy:
        """The policy for agents with these spaces. The first to ask for it decides its spaces."""
        name, env = DEFAULT_POLICY, member.welcome.env
        if name not in self.policies and member.own_env not in ("", env.id):
            log.warning(
                "%s runs %s, not %s, and its spaces become the run's.",
                member,
                member.own_env,
                env.id,
            )
            env = EnvSpec(member.own_env)
        if name not in self._offers:
            self._offers[name] = asyncio.wrap_future(self._make_offer(name, spaces, env))
        # The policy is still wanted if this actor leaves while it is being built.
        offer = await asyncio.shield(self._offers[name])
        if name not in self.policies:
            self._env = offer.env
            self.policies[name] = ServedPolicy(offer, self._config.flow, self.stats)
        check_same(offer.contract.spaces, spaces)
        return self.policies[name]

    def report_failure(self, member: Member, message: str) -> None:
        same, self.last_failure = message == self.last_failure, message
        log.error("%s failed%s", member, " in the same way." if same else f": {message}")

    def expire_credit(self) -> None:
        silent = {account for policy in self.policies.values() for account in policy.expire()}
        trainers = [m for m in self._members if not m.welcome.evaluates] if silent else []
        if len(trainers) > 1:
            for member in trainers:
                if any(
                    isinstance(g, Group) and g.account in silent for g in member.groups.values()
                ):
                    log.warning(
                        "%s is slow or silent. Training goes on without waiting for it.", member
                    )

    def say_goodbye(self, finished: bool, reason: str) -> None:
        self._goodbye = finished, reason
        for member in self._members:
            member.outbox.goodbye(finished, reason)

    def _provisional_env(self, own_env: str) -> EnvSpec:
        """The env of a learner that names none. It is final only once an actor has built it."""
        earlier = next((member.welcome.env.id for member in self._members), None)
        if not (own_env or earlier):
            log.info(
                "Neither the learner nor its first actor names an env: training %s.", DEFAULT_ENV
            )
        spec = self._config.env.model_copy(update={"id": own_env or earlier or DEFAULT_ENV}).spec()
        assert spec
        return spec

    def _likely_inference(self) -> Inference | None:
        if policy := self.policies.get(DEFAULT_POLICY):
            return policy.offer.inference
        return None if self._config.inference == "auto" else self._config.inference

    def _count(self) -> None:
        self.stats.actors = len(self._members)
        self.stats.evaluators = int(self._evaluator is not None)
        self.stats.envs = sum(member.welcome.envs for member in self._members)
