"""Lets actors join and leave, and routes the training thread's commands to the right part."""

import asyncio
import dataclasses
import math
import time
from functools import partial
from typing import Any

from rollcast_common.envs.code import spec_for_actor
from rollcast_common.envs.lessons import Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import redaction
from rollcast_common.logs import log
from rollcast_common.user_code.callbacks import actor_callbacks
from rollcast_common.wire.handshake import Welcome
from rollcast_learner.core.config.arguments import with_variables
from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving import messages
from rollcast_learner.serving.actors.balancer import RankBalancer
from rollcast_learner.serving.actors.env_check import EnvCheck
from rollcast_learner.serving.actors.monitor import FleetMonitor, Incidents
from rollcast_learner.serving.actors.policies import PolicyRegistry
from rollcast_learner.serving.actors.registry import (
    ActorRegistry,
    LockstepRegistry,
    NoPlaceError,
    SeedSource,
)
from rollcast_learner.serving.config import FleetConfig
from rollcast_learner.serving.groups.actor import ConnectedActor, Hello
from rollcast_learner.serving.groups.evaluation import Evaluator
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.shipping import CodeArchive

DEFAULT_ENV = "CartPole-v1"
# Spare actors ask for a place more often than this, and must also hear that the run is over.
_SPARES_SECONDS = 2


class Fleet:
    def __init__(
        self,
        config: FleetConfig,
        channel: messages.Channel,
        stats: RunStats,
        seeds: SeedSource,
        archive: CodeArchive | None = None,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.config = config
        self.traffic = stats.traffic
        self.archive = archive
        registry = LockstepRegistry if (lockstep := config.sync) else ActorRegistry
        self.actors = registry(config, seeds, stats, rank, ranks)
        self.policies = PolicyRegistry(config, channel, stats.traffic, lockstep)
        self.env_check = EnvCheck(config, self.actors, stats)
        self.evaluator = Evaluator(channel, stats.fleet)
        self.incidents = Incidents(stats.fleet)
        self._monitor = FleetMonitor(self.actors, stats)
        self._balancer = RankBalancer(rank)
        self._seeds = seeds
        self._callbacks = actor_callbacks(config.callbacks)
        self._lesson: Lesson | None = None
        self._pool: messages.SetOpponents | None = None
        self.add_results = channel.add_results
        self._last_turned_away = -math.inf
        self._goodbye: tuple[bool, str] | None = None

    def handle(self, command: messages.Command) -> None:
        match command:
            case messages.PublishWeights(policy):
                self.policies.flows[policy].publish(command)
            case messages.Resize(policy, sizes, learner_keeps_up):
                self.policies.flows[policy].resize(sizes, learner_keeps_up)
            case messages.AddPolicy(spec):
                self.policies.add(spec)
            case messages.RejectPolicy(name, error):
                self.policies.answer(name, error)
            case messages.SetLesson(lesson):
                self._set_lesson(lesson)
            case messages.SetOpponents():
                self._pool = command
                for actor in self.actors:
                    self._send_pool(actor)
            case messages.StartEvaluation():
                self.evaluator.start(command)
            case messages.WantEvaluator():
                self.actors.wants_evaluator = True
            case messages.SetRankLoads(loads):
                self._balancer.set_loads(loads)
            case messages.SetEnvCode(code, rank):
                self.env_check.adopt(code, rank)
            case messages.ActorDied(name, cause, restarted):
                self.incidents.died(name, cause, restarted)

    def join(self, hello: Hello, outbox: Outbox) -> tuple[ConnectedActor, Welcome] | None:
        """Welcomes an actor, or sends it away and returns None. A refusal is a `UsageError`."""
        hello = self.env_check.check_name(hello, self.policies.env)
        stays = self._goodbye or self.actors.would_evaluate(hello)
        if not stays and (address := self._balancer.redirect_newcomer(len(self.actors.trainers))):
            outbox.redirect(address)
            return None
        env = self.policies.env or self._provisional_env(hello)
        try:
            actor = self.actors.add(hello, env, outbox)
        except NoPlaceError as reason:
            self._last_turned_away = time.monotonic()
            outbox.goodbye(*self._goodbye or (False, str(reason)))
            return None
        welcome = self._welcome(actor)
        role = ", to evaluate" * actor.evaluates
        size = "" if actor.max_envs else f" with {actor.envs} envs"
        log.info("%s joined%s%s.%s", actor, size, role, self.actors.shortage())
        outbox.welcome(welcome)
        if lesson := self.config.fixed_lesson() if actor.evaluates else self._lesson:
            outbox.lesson(lesson)
        self._send_pool(actor)
        if self._goodbye:
            outbox.goodbye(*self._goodbye)
        return actor, welcome

    def leave(self, actor: ConnectedActor) -> None:
        self.actors.remove(actor)
        if not self._goodbye:
            log.info("%s left.%s", actor, self.actors.shortage())

    def tick(self) -> None:
        """Does what depends on time. The server calls it a few times a second."""
        trainers = self.actors.trainers
        self.actors.find_evaluator()
        for actor, address in zip(reversed(trainers), self._balancer.rebalance(), strict=False):
            log.info("%s is sent to %s, which has fewer actors.", actor, address)
            actor.outbox.redirect(address)
        self._monitor.tick(central=self.policies.likely_inference == "central")
        silent = {account for flow in self.policies.flows.values() for account in flow.tick()}
        for actor in trainers if silent and len(trainers) > 1 else ():
            if late := silent.intersection(actor.accounts):
                self.actors.warn_of_silence(actor, timed=any(each.step_seconds for each in late))

    def status(self) -> dict[str, Any]:
        return {
            "ranks": [load._asdict() for load in self._balancer.loads],
            "actors": [actor.describe() for actor in sorted(self.actors, key=lambda a: a.number)],
        }

    async def say_goodbye(self, finished: bool, reason: str) -> None:
        self._goodbye = finished, reason
        for actor in self.actors:
            actor.outbox.goodbye(finished, reason)
        if finished and time.monotonic() - self._last_turned_away < _SPARES_SECONDS:
            await asyncio.sleep(_SPARES_SECONDS)

    def _set_lesson(self, lesson: Lesson) -> None:
        if flow := next(iter(self.policies.flows.values()), None):
            flow.between_rounds(partial(self._send_lesson, lesson))
        else:
            self._send_lesson(lesson)

    def _send_lesson(self, lesson: Lesson) -> None:
        self._lesson = lesson
        for actor in self.actors.trainers:  # An evaluator always plays the last lesson.
            actor.outbox.lesson(lesson)

    def _send_pool(self, actor: ConnectedActor) -> None:
        if self._pool and (self_play := self.config.self_play):
            shares = {self_play.anchor: 1.0} if actor.evaluates else self._pool.shares
            actor.outbox.opponents(shares, self._pool.encoded)

    def _welcome(self, actor: ConnectedActor) -> Welcome:
        config, hello, free_running = self.config, actor.hello, self.actors.free_running
        env = dataclasses.replace(actor.env, callbacks=[] if actor.evaluates else self._callbacks)
        env = spec_for_actor(
            with_variables(config.with_policies(env)), hello.own_env, config.mixed_envs
        )
        one_group = free_running and self._monitor.crowded
        return Welcome(
            actor_id=actor.number,
            incarnation=self._seeds.incarnation,
            env=self.archive.relocate(env) if self.archive and not hello.own_env else env,
            envs=actor.envs,
            first_seed=actor.first_seed,
            first_env_index=actor.env_indices.start,
            env_index_step=actor.env_indices.step,
            likely_inference=self.policies.likely_inference,
            evaluates=actor.evaluates,
            run_id=self._seeds.run_id,
            shipment=self.archive.shipment if self.archive else None,
            renders=actor.evaluates and bool(config.eval.video_every_steps),
            group_size=config.wire.envs_per_message or (actor.max_envs or actor.envs) * one_group,
            most_envs=actor.max_envs,
            free_running=free_running,
            compress=hello.remote if config.wire.compress is None else config.wire.compress,
            secrets=tuple(redaction.known_in(env)),
        )

    def _provisional_env(self, hello: Hello) -> EnvSpec:
        """Returns the env for a learner that names none. It is final once an actor has built it."""
        name = hello.own_env or next((actor.env.id for actor in self.actors), None)
        if not name:
            log.info(
                "Neither the learner nor its first actor names an env: training %s.", DEFAULT_ENV
            )
        spec = self.config.env.model_copy(update={"id": name or DEFAULT_ENV}).spec()
        assert spec
        return spec
