"""An actor's life: connect, build envs, collect, and connect again if the learner goes."""

import logging
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial

from rollcast_actor.client import Client, Disconnected, Finished
from rollcast_actor.dialer import Dialer
from rollcast_actor.envs.build import EnvPool
from rollcast_actor.envs.repairs import EnvError, Repairs
from rollcast_actor.loops import run_evaluations, run_training
from rollcast_actor.observer import Observer
from rollcast_actor.options import ActorOptions
from rollcast_actor.posts import Lineup
from rollcast_actor.pulse import PULSE
from rollcast_actor.running import Running
from rollcast_actor.shipped import Shipped
from rollcast_common import references
from rollcast_common.acting import Inference
from rollcast_common.callbacks import ACTOR_HOOKS, Hooks, parse_callback
from rollcast_common.errors import FinalError, RollcastError, UsageError, blamed_on
from rollcast_common.handshake import EnvSpec, Welcome
from rollcast_common.lessons import Syllabus
from rollcast_common.patience import backoff
from rollcast_common.throttle import Throttle
from rollcast_common.unity import is_unity, with_env
from rollcast_common.wrappers import parse_wrappers

log = logging.getLogger("rollcast.actor")

# Each takes a group for each of its agent types, and the learner allows `MAX_GROUPS`.
_MOST_PARTS = 128


class Actor:
    def __init__(self, options: ActorOptions) -> None:
        self.ending = False
        """Whether the actor is already on its way out."""
        self._options = options
        self._syllabus = Syllabus()
        self._dialer = Dialer(options, self._syllabus)
        self._repairs = Repairs(options.restarts)
        self._throttle = Throttle(log)
        self._shipped = Shipped(options.cache_dir)
        self._envs = options.envs
        self._pool: EnvPool | None = None
        self._good: EnvSpec | None = None
        """An env that this actor has built, so a failure to build it again may pass."""
        self._running: list[Running] = []
        self._run_id = ""
        self._hooks: Hooks | None = None
        self._can_render = True

    def run(self, on_finished: Callable[[], None]) -> None:
        """Work until the run is finished. Raises `RollcastError` if the actor cannot go on."""
        redirect = None
        try:
            while True:
                with closing(self._dialer.dial(self._envs, redirect)) as client:
                    redirect = self._serve(client)
                time.sleep(backoff(1, first=0.2, most=0.2))
        except Finished as finished:
            self.ending = True
            on_finished()
            log.info("The run is finished: %s.", finished)
        finally:
            self._close_envs()

    def _serve(self, client: Client) -> str | None:
        """Work for one stream. Returns the address of the next, if the learner names one."""
        log.info("Connected to %s as actor %d.", client.address, client.welcome.actor_id)
        self._repairs.tell = partial(self._tell, client)
        try:
            try:
                self._collect(client, client.welcome)
            except EnvError as error:
                # A new stream makes the learner drop the cut unrolls, and brings fresh seeds.
                self._close_envs()
                if client.productive:
                    self._repairs.clear()
                self._repairs.count("all", error)
                client.hang_up()
        except Disconnected as lost:
            log.info("Lost the learner at %s: %s.", client.address, str(lost).rstrip("."))
            return lost.address
        except Finished:
            raise
        except Exception as error:
            self.ending = True
            ours = isinstance(error, RollcastError)
            client.report_failure(str(error) if ours else traceback.format_exc())
            client.hang_up()
            raise
        return None

    def _tell(self, client: Client, failure: str) -> None:
        client.report_failure(failure, recovered=True)
        if self._options.log_level == "INFO":  # Otherwise the learner prints to the same screen.
            self._throttle.warn(failure.splitlines()[-1], f"{failure}\nThe env is rebuilt.")

    def _collect(self, client: Client, welcome: Welcome) -> None:
        pool = self._pool_for(client, welcome)
        if not self._build(pool, welcome):
            return
        lineup = Lineup(client, self._options.threads)
        inference = self._take_up_episodes(pool, lineup)
        running = self._running
        if welcome.evaluates:
            self._running = []
        doing = "Evaluating on" if welcome.evaluates else "Stepping"
        log.info("%s %d x %s with %s inference.", doing, pool.count, pool.spec.id, inference)
        # A value that does not fit its space is a bug, which no rebuild would mend.
        summary = f"{pool.spec.id} failed in actor {welcome.actor_id}"
        with blamed_on(summary, EnvError, bad_value=FinalError):
            if welcome.evaluates:
                run_evaluations(lineup, running[0].envs, pool.spec)
            run_training(lineup, running)

    def _build(self, pool: EnvPool, welcome: Welcome) -> bool:
        """False if the actor should say Hello again, with what it has found out."""
        try:
            pool.groups(_parts(welcome, welcome.likely_inference))
        except UsageError:
            if not pool.render:
                raise
            self._can_render = False  # That should cost the videos, and not the evaluations.
            return False
        if pool.count != welcome.envs:
            # The env has its own size, for which the learner must give seeds and room.
            self._envs = pool.count
        return pool.count == welcome.envs

    def _take_up_episodes(self, pool: EnvPool, lineup: Lineup) -> Inference:
        """Go on with those of the last stream if that can be done, and else begin new ones."""
        welcome = lineup.client.welcome
        groups = pool.groups(_parts(welcome, welcome.likely_inference))
        midway = welcome.run_id == self._run_id and [r.envs for r in self._running] == groups
        if not midway:
            self._reset(pool, welcome, welcome.likely_inference)
        assigned = [lineup.assignment(squad) for envs in groups for squad in envs.squads]
        inference: Inference = "local" if all(a.graph for a in assigned) else "central"
        regrouped = pool.groups(_parts(welcome, inference)) is not groups
        # Recurrent state was made under weights that may be lost, and must fit the learner's.
        if regrouped or (midway and any(a.contract.state for a in assigned)):
            self._reset(pool, welcome, inference)
        elif midway:
            for group in self._running:
                group.rejoin()
        return inference

    def _reset(self, pool: EnvPool, welcome: Welcome, inference: Inference | None) -> None:
        self._running, seed = [], welcome.first_seed
        spec, observe = pool.spec, None
        if (spec.metrics or spec.callbacks) and not welcome.evaluates:
            if self._hooks is None or self._hooks.entries != spec.callbacks:
                self._hooks = Hooks(spec.callbacks, ACTOR_HOOKS)
            observe = partial(Observer, keys=spec.metrics, hooks=self._hooks)
        for envs in pool.groups(_parts(welcome, inference)):
            with blamed_on(f"{pool.spec.id} could not be reset", EnvError, bad_value=UsageError):
                self._running.append(Running(envs, seed, observe))
            seed += envs.count
        self._run_id = welcome.run_id

    def _pool_for(self, client: Client, welcome: Welcome) -> EnvPool:
        options, spec = self._options, self._choose_env(welcome.env)
        PULSE.name = spec.id
        shipment = welcome.shipment if options.trust_learner and not options.env else None
        if shipment != self._shipped.current:
            self._close_envs()
            self._hooks = None
            self._shipped.use(shipment, client.fetch)
        render = welcome.renders and self._can_render
        syllabus = self._syllabus if self._syllabus.lesson else None
        pool, wanted = self._pool, (spec, welcome.envs, render, syllabus)
        if pool and (pool.spec, pool.count, pool.render, pool.syllabus) != wanted:
            self._close_envs()
        self._pool = self._pool or EnvPool(
            spec,
            welcome.envs,
            options.threads,
            render=render,
            first_seed=welcome.first_seed,
            repairs=self._repairs,
            known_good=spec == self._good,
            syllabus=syllabus,
        )
        return self._pool

    def _close_envs(self) -> None:
        pool, self._pool, self._running = self._pool, None, []
        if pool:
            self._good = pool.spec if pool.known_good else None
            pool.close()

    def _choose_env(self, offered: EnvSpec) -> EnvSpec:
        options = self._options
        if options.env and is_unity(options.env) and is_unity(offered.id):
            # The same scene, where this machine has it.
            offered = with_env(offered, options.env)
        elif options.env and options.env != offered.id:
            # The learner's kwargs and wrappers were meant for another env.
            offered = EnvSpec(options.env, policies=offered.policies, policy_of=offered.policy_of)
        named = [wrapper.name for wrapper in parse_wrappers(offered.wrappers)]
        named += [parse_callback(entry)[0] for entry in offered.callbacks]
        named += [offered.policy_of] if offered.policy_of else []
        code = [
            name for name in named + [offered.id] * (not options.env) if references.names_code(name)
        ]
        if code and not options.trust_learner:
            own = f"with --env {offered.id}, or " if code == [offered.id] else ""
            raise UsageError(
                f"The learner asks for {code[0]!r}, which means running code that it names. "
                f"Start the actor {own}with --trust-learner."
            )
        return offered


def _parts(welcome: Welcome, inference: Inference | None) -> int:
    """Unless the learner has a size in mind: under central inference, one steps while one waits."""
    if welcome.group_size and not welcome.evaluates:
        return min(-(-welcome.envs // welcome.group_size), _MOST_PARTS)
    return 2 if inference == "central" and not welcome.evaluates else 1
