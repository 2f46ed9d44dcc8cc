"""All connected actors, and what they are offered."""

import asyncio
import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import TypeAlias

from rollcast_common.data.contract import Inference, Snapshot
from rollcast_common.data.limits import MAX_METRIC_NAME, MAX_POLICIES
from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.envs.code import EnvCode, same_env_name
from rollcast_common.envs.lessons import Lesson
from rollcast_common.envs.policy_mapping import DEFAULT_POLICY
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, printable, redaction
from rollcast_common.user_code.callbacks import actor_callbacks
from rollcast_common.wire.handshake import Welcome
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.bottleneck import Verdict, find_bottleneck
from rollcast_learner.core.config.arguments import with_variables
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.actors.balancer import RankBalancer
from rollcast_learner.serving.actors.env_check import EnvCheck
from rollcast_learner.serving.actors.incidents import Incidents
from rollcast_learner.serving.actors.registry import ActorRegistry, Applicant, Member, SentOnError
from rollcast_learner.serving.flow.asynchronous import FreeRunning
from rollcast_learner.serving.flow.lockstep import Lockstep
from rollcast_learner.serving.flow.supply import Supply
from rollcast_learner.serving.frozen import Frozen
from rollcast_learner.serving.groups.actor import LoadMeter
from rollcast_learner.serving.groups.evaluation import Evaluator, Order
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.groups.training import Group
from rollcast_learner.serving.policy import EpisodesEnded, PolicySpec, ServedPolicy
from rollcast_learner.serving.shipping.archive import CodeArchive
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.sizing.sizes import Sizes

log = logging.getLogger("rollcast")

DEFAULT_ENV = "CartPole-v1"
# Spare actors ask for a place more often than this, and must hear that the run is over too.
_SPARES_SECONDS = 2
_VERDICT_SECONDS = 1
_QUIET_SHARE = 0.8

MakeOffer: TypeAlias = Callable[[str, Spaces, EnvSpec], Future[None]]
"""Asks the training side for the policy of this name, for these spaces of this env. The future is
done once the policy has been given to `Fleet.serve`."""


class Fleet:
    def __init__(
        self,
        config: Config,
        starts: SeedAllocator,
        stats: RunStats,
        make_offer: MakeOffer,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.config = config
        self.stats = stats
        self.roster = ActorRegistry(config, starts, stats.fleet, stats.evaluation, rank, ranks)
        self.spreading = RankBalancer(rank)
        self.incidents = Incidents(stats.fleet)
        self.parcel = CodeArchive.for_run(config)
        self.policies: dict[str, ServedPolicy] = {}
        """Replaced whole, so that any thread may read it."""
        self.episodes: deque[EpisodesEnded] = deque()
        """For the training thread to take."""
        self._starts = starts
        self._make_offer = make_offer
        self._env = config.env.spec()
        self.env_check = EnvCheck(config, stats.fleet, stats.training, self.roster)
        self._evaluator: Evaluator | None = None
        self._lesson: Lesson | None = None
        self._turned_away = -math.inf
        self._callbacks = actor_callbacks(config.callbacks)
        self._meter = LoadMeter(config, stats.training)
        self._next_verdict = 0.0
        self._building = asyncio.Lock()
        self._goodbye: tuple[bool, str] | None = None

    def admit(self, applicant: Applicant, outbox: Outbox) -> tuple[Member, Welcome]:
        applicant = self.env_check.screen(applicant, self._env)
        stays = self._goodbye or self.roster.would_evaluate(applicant)
        if not stays and (address := self.spreading.place_for_newcomer(self.roster.trainers)):
            raise SentOnError(address)
        wire, env = self.config.wire, self._env or self._provisional_env(applicant.own_env)
        member = self.roster.add(applicant, env, outbox)
        env = dataclasses.replace(env, callbacks=[] if member.evaluates else self._callbacks)
        env = with_variables(self.config.with_policies(env))
        env = self.env_check.as_named_by(applicant, env)
        welcome = Welcome(
            actor_id=member.number,
            incarnation=self._starts.incarnation,
            env=self.parcel.relocate(env) if self.parcel and not applicant.own_env else env,
            envs=member.envs,
            first_seed=member.first_seed,
            likely_inference=self._likely_inference(),
            evaluates=member.evaluates,
            run_id=self._starts.run_id,
            shipment=self.parcel.shipment if self.parcel else None,
            renders=member.evaluates and bool(self.config.eval.video_every_steps),
            group_size=wire.envs_per_message or (member.most_envs or member.envs) * self._crowded(),
            most_envs=member.most_envs,
            free_running=not self.config.sync,
            compress=applicant.remote if wire.compress is None else wire.compress,
            secrets=tuple(redaction.known_in(env)),
        )
        role = ", to evaluate" * member.evaluates
        size = "" if member.most_envs else f" with {member.envs} envs"
        log.info("%s joined%s%s.%s", member, size, role, self.roster.shortage())
        outbox.welcome(welcome)
        if lesson := self.config.fixed_lesson() if member.evaluates else self._lesson:
            outbox.lesson(lesson)
        if self._goodbye:
            outbox.goodbye(*self._goodbye)
        return member, welcome

    def remove(self, member: Member) -> None:
        self.roster.remove(member)
        if member.evaluates:
            self.set_evaluator(None)
        for group in member.groups.values():
            group.close()
        if not self._goodbye:
            log.info("%s left.%s", member, self.roster.shortage())

    def set_evaluator(self, evaluator: Evaluator | None) -> None:
        self._evaluator = evaluator
        self.stats.fleet.evaluators = int(evaluator is not None)

    def teach(self, lesson: Lesson) -> None:
        """For all training actors, now and when they join. An evaluator plays the last lesson."""
        if isinstance(rounds := next(iter(self.policies.values()), None), Lockstep):
            rounds.between_rounds(partial(self._send_lesson, lesson))
        else:
            self._send_lesson(lesson)

    def _send_lesson(self, lesson: Lesson) -> None:
        self._lesson = lesson
        for member in self.roster:
            if not member.evaluates:
                member.outbox.lesson(lesson)

    def evaluate(self, order: Order) -> None:
        if self._evaluator:
            self._evaluator.begin(order)
        else:
            order.on_done(None)

    async def policy_for(
        self, member: Member, agent_type: str, spaces: Spaces, code: EnvCode
    ) -> ServedPolicy:
        """The policy for agents of this type. The first to ask for it decides its spaces."""
        name = self.config.policy_name(agent_type)
        if named := self._env:
            self.env_check.check(member, named.id, code)
        # The policy is still wanted if this actor leaves while it is being built.
        missing = name not in self.policies
        if missing and (refusal := await asyncio.shield(self._build(name, member, spaces))):
            raise refusal
        check_same_spaces(self.policies[name].offer.contract.spaces, spaces)
        if not named:  # The run has only now adopted an env, which may be another actor's.
            self.env_check.check(member, self.policies[name].offer.env.id, code)
        return self.policies[name]

    def serve(self, offer: PolicySpec) -> None:
        if offer.name not in self.policies:
            self._env = offer.env
            kind = Lockstep if self.config.sync else FreeRunning
            parts = (
                self.stats.traffic,
                lambda ended: self.episodes.append(self.env_check.sort(ended)),
            )
            policy = Frozen(offer, *parts) if offer.frozen else kind(offer, self.config, *parts)
            self.policies = self.policies | {offer.name: policy}

    def publish(self, name: str, snapshot: Snapshot, progress: float, own_batch: bool) -> None:
        self.policies[name].publish(snapshot, progress, own_batch)

    def resize(self, name: str, sizes: Sizes, learner_keeps_up: bool) -> None:
        self.policies[name].resize(sizes, learner_keeps_up)

    def supplies(self) -> dict[str, Supply]:
        """What each policy's groups could collect. Any thread may ask."""
        return {name: policy.supply for name, policy in self.policies.items()}

    def collecting(self) -> list[str]:
        """The policies of which a batch can be expected. Any thread may ask."""
        hopeless = self.stats.fleet.invalid_streak > 0
        return [name for name, p in self.policies.items() if p.collecting and not hopeless]

    def tick(self) -> None:
        """Look after what depends on time."""
        self.roster.fill_vacancy()
        if addresses := self.spreading.moves():
            newest_first = reversed([member for member in self.roster if not member.evaluates])
            for member, address in zip(newest_first, addresses, strict=False):
                log.info("%s is sent to %s, which has fewer actors.", member, address)
                member.outbox.redirect(address)
        if (now := time.monotonic()) >= self._next_verdict:
            self._next_verdict = now + _VERDICT_SECONDS
            trainers = [member for member in self.roster if not member.evaluates]
            self.stats.fleet.invalid_streak = min(
                (m.usage.invalid_streak for m in trainers), default=0
            )
            self.stats.fleet.verdict = self._judge(trainers)
        silent = {account for policy in self.policies.values() for account in policy.expire()}
        for member in self.roster if silent and self.roster.trainers > 1 else ():
            groups = (group for group in member.groups.values() if isinstance(group, Group))
            if late := [group.account for group in groups if group.account in silent]:
                self._name_silent(member, timed=any(account.step_seconds for account in late))

    def turn_away(self, reason: str) -> tuple[bool, str]:
        """The Goodbye for an actor that has no place."""
        self._turned_away = time.monotonic()
        return self._goodbye or (False, reason)

    async def say_goodbye(self, finished: bool, reason: str) -> None:
        self._goodbye = finished, reason
        for member in self.roster:
            member.outbox.goodbye(finished, reason)
        if finished and time.monotonic() - self._turned_away < _SPARES_SECONDS:
            await asyncio.sleep(_SPARES_SECONDS)

    async def _build(self, name: str, member: Member, spaces: Spaces) -> UsageError | None:
        async with self._building:
            if name in self.policies:
                return None
            if objection := _objection(name, self.policies, self.config):
                return UsageError(objection)
            env, own = member.env, member.applicant.own_env
            if own and self.config.mixed_envs and not same_env_name(own, env.id):
                log.warning(
                    "%s has its own --env %s in place of %s. As the first to come, it decides the "
                    "run's spaces. If that is a mistake, start the run again without it.",
                    member,
                    own,
                    env.id,
                )
                env = self._env or EnvSpec(own)
            try:
                await asyncio.wrap_future(self._make_offer(name, spaces, env))
            except UsageError as refusal:
                return refusal
            return None

    def _crowded(self) -> bool:
        """Whether a second group would cost the learner a message, and gain the actor nothing."""
        outlooks = (score.outlook for score in self.stats.training.policies.values())
        room = min((outlook.room for outlook in outlooks if outlook), default=math.inf)
        taking_turns = self.stats.fleet.envs > 2 * room
        return not self.config.sync and (taking_turns or self.stats.fleet.verdict.serving_is_full)

    def _judge(self, trainers: list[Member]) -> Verdict:
        evaluators = int(self.roster.evaluating)
        if shortage := self.roster.shortage().strip():
            self._meter.restart()
            return Verdict("actors", shortage)
        trainers = [member for member in trainers if member.groups]
        if not trainers:
            return Verdict(sentence="Actors are building their envs.")
        outlooks = [
            score.outlook for score in self.stats.training.policies.values() if score.outlook
        ]
        load = self._meter.read(
            [member.usage for member in trainers],
            outlooks,
            central=self._likely_inference() == "central",
            remote=any(member.applicant.remote for member in trainers),
        )
        if not load:
            return Verdict()
        # Rank 0's verdict is the run's, and takes the other ranks' actors to be like its own.
        everybody = load.actors + int(self.stats.training.other_ranks.get("actors", 0))
        return find_bottleneck(
            dataclasses.replace(load, actors=everybody), evaluators, self.stats.fleet.verdict
        )

    def _name_silent(self, member: Member, timed: bool) -> None:
        """An actor that is only slow still sends messages, or has not shown its pace yet."""
        quiet = time.monotonic() - member.usage.heard
        if self.config.sync:
            log.warning("%s is slower than the others, or silent. Rounds wait for it.", member)
        elif timed and quiet > self.config.flow.credit_seconds * _QUIET_SHARE:
            log.warning("%s has fallen silent. Training goes on without it.", member)

    def _provisional_env(self, own_env: str) -> EnvSpec:
        """The env of a learner that names none. It is final only once an actor has built it."""
        earlier = next((member.env.id for member in self.roster), None)
        if not (own_env or earlier):
            log.info(
                "Neither the learner nor its first actor names an env: training %s.", DEFAULT_ENV
            )
        spec = self.config.env.model_copy(update={"id": own_env or earlier or DEFAULT_ENV}).spec()
        assert spec
        return spec

    def _likely_inference(self) -> Inference | None:
        if modes := {policy.offer.inference for policy in self.policies.values()}:
            return "central" if "central" in modes else "local"
        return None if self.config.inference == "auto" else self.config.inference


def _objection(name: str, existing: Collection[str], config: Config) -> str | None:
    """To one more policy."""
    if len(existing) == MAX_POLICIES or name != printable(name, MAX_METRIC_NAME):
        return (
            f"A run has at most {MAX_POLICIES} policies, whose names are at most "
            f"{MAX_METRIC_NAME} printable characters."
        )
    if config.sync and existing:
        return "--sync is for one policy."
    # An env either names all its agent types or none, so this actor has another env.
    unlisted = {name, *existing} - config.policies.keys()
    if DEFAULT_POLICY in unlisted and len(unlisted) > 1:
        return (
            f"The run has the policies {', '.join(existing)}, and none for the agents of "
            f"{name!r}. List theirs under `policies`."
        )
    return None
