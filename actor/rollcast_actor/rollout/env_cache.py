"""Keeps an actor's envs, and their episodes under way, from one stream to the next."""

from functools import partial

from rollcast_actor.envs.faults import EnvError, RestartPolicy, resetting
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.pool.process_batch import ProcessOptions
from rollcast_actor.pool.profiling import CostMonitor
from rollcast_actor.pool.sizing import PoolSizer, Stepping
from rollcast_actor.rollout.collector import RunningBatch
from rollcast_actor.rollout.inference import Session
from rollcast_actor.rollout.learner_code import ShippedCode, choose_env
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import LearnerClient
from rollcast_common.data.contract import Inference
from rollcast_common.envs.code import imported_code
from rollcast_common.envs.lessons import CurrentLesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, CallbackRunner
from rollcast_common.wire.handshake import Welcome

# Each batch opens a group for each of its agent types, and the learner allows `MAX_GROUPS`.
_MAX_BATCHES = 128


class EnvCache:
    """Holds the pool. For each stream, call `build` and then `start_episodes`."""

    def __init__(
        self, options: ActorOptions, curriculum: CurrentLesson, restarts: RestartPolicy
    ) -> None:
        self.count = options.envs
        """The number of envs to ask the learner for."""
        self._options = options
        self._curriculum = curriculum
        self._restarts = restarts
        self._shipped = ShippedCode(options.cache_dir)
        self._pool: EnvPool | None = None
        self._sizer: PoolSizer | None = None
        self._sizing_terms: tuple[int, int, bool] | None = None
        """What the Welcome said of the number and the stepping of the pool's envs."""
        self._built_spec: EnvSpec | None = None
        """An env that this actor has built before, so a failure to build it may be temporary."""
        self._vector_waits: bool | None = None
        self._can_render = True
        self._widened = False
        """True once the actor has asked for more envs, to hide a round trip. It asks only once."""
        self._running: list[RunningBatch] = []
        self._run_id = ""
        self._callbacks: CallbackRunner | None = None

    def build(self, client: LearnerClient) -> EnvPool | None:
        """Returns the pool for this stream, or None if the actor should say Hello again."""
        pool, welcome = self._pool_for(client), client.welcome
        try:
            if not self._sizer:
                self._sizer = PoolSizer(pool, welcome.most_envs, self._options.threads)
                if welcome.free_running:
                    self._sizer.measure(welcome.first_seed)
            self._sizer.build(partial(self._batch_count, pool, welcome, welcome.likely_inference))
        except (UsageError, EnvError) as error:
            if self._widened and self.count:
                log.warning(
                    "%d envs cannot be built, so this actor runs fewer: %s", self.count, error
                )
                self.count = None
                return None
            if not (pool.render and isinstance(error, UsageError)):
                raise
            self._can_render = False  # The evaluations go on, without videos.
            return None
        if pool.count != welcome.envs and pool.count > welcome.most_envs:
            # The env has its own size, for which the learner must give seeds and room.
            self.count = pool.count
            return None
        stepping = self._sizer.stepping
        if welcome.most_envs or (stepping and stepping.processes):
            why = "the env sets that number itself" if pool.fixed_size else "that is the default"
            chosen = stepping or Stepping(pool.count, pool.processes, why)
            log.info("This actor runs %s.", chosen)
            client.report_stepping(pool.count, str(chosen))
        return pool

    def widen(self, round_trip: float) -> bool:
        """Returns True if the next stream should ask for more envs, each of which waits so long."""
        count = self._sizer and not self._widened and self._sizer.count_for_round_trip(round_trip)
        if count:
            message = "A round trip takes %.0f ms, so this actor runs %d envs to keep busy."
            log.info(message, 1e3 * round_trip, count)
            self.count, self._widened = count, True
        return bool(count)

    def monitor(self, welcome: Welcome) -> CostMonitor | None:
        """Returns a monitor of training's steps, if their cost could still move the envs."""
        return self._sizer.monitor() if self._sizer and welcome.free_running else None

    def resize(self) -> None:
        """Gives the next stream the envs that the monitor has asked for."""
        assert self._sizer
        self._running = []
        self._sizer.apply()

    def start_episodes(
        self, pool: EnvPool, session: Session
    ) -> tuple[list[RunningBatch], Inference]:
        """Resumes the last stream's episodes if that is possible, and otherwise begins new ones."""
        welcome = session.client.welcome
        batches = pool.batches(self._batch_count(pool, welcome, welcome.likely_inference))
        resuming = welcome.run_id == self._run_id and [r.envs for r in self._running] == batches
        if not resuming:
            self._reset(pool, welcome, welcome.likely_inference)
        session.client.code = imported_code(pool.spec)
        assigned = [session.assignment(group) for envs in batches for group in envs.groups]
        inference: Inference = "local" if all(a.graph for a in assigned) else "central"
        redivided = pool.batches(self._batch_count(pool, welcome, inference)) is not batches
        # Recurrent state was made under weights that may be lost, and must fit the learner's.
        if redivided or not self._running or (resuming and any(a.contract.state for a in assigned)):
            self._reset(pool, welcome, inference)
        elif resuming:
            for batch in self._running:
                batch.resume()
        running = self._running
        if welcome.evaluates:  # An evaluation resets the envs, so there is nothing to resume.
            self._running = []
        return running, inference

    def close(self) -> None:
        """Closes the envs, so that the next stream gets new ones."""
        pool, self._pool, self._sizer, self._running = self._pool, None, None, []
        self._vector_waits = None
        if pool:
            self._built_spec = pool.spec if pool.known_good else None
            pool.close()

    def _pool_for(self, client: LearnerClient) -> EnvPool:
        options, welcome = self._options, client.welcome
        spec = choose_env(welcome.env, options, shipped=bool(welcome.shipment))
        HEARTBEAT.env_id = spec.id
        shipment = welcome.shipment if options.trust_learner and not options.env else None
        if shipment != self._shipped.current:
            self.close()
            self._callbacks = None
            self._shipped.use(shipment, client.fetch)
        render = welcome.renders and self._can_render
        curriculum = self._curriculum if self._curriculum.lesson else None
        lockstep = _in_lockstep(welcome)
        sizing_terms = welcome.envs, welcome.most_envs, lockstep
        if pool := self._pool:
            as_asked = pool.count == welcome.envs and not (welcome.most_envs or pool.processes)
            same = (pool.spec, pool.render, pool.curriculum) == (spec, render, curriculum)
            same = same and pool.fits_indices(welcome.env_indices)
            if not (same and (sizing_terms == self._sizing_terms or as_asked)):
                self.close()
            elif sizing_terms != self._sizing_terms:
                self._sizer = PoolSizer(pool, 0, options.threads)
        self._sizing_terms = sizing_terms
        self._pool = self._pool or EnvPool(
            spec,
            welcome.envs,
            options.threads,
            render=render,
            first_seed=welcome.first_seed,
            indices=welcome.env_indices,
            restarts=self._restarts,
            known_good=spec == self._built_spec,
            curriculum=curriculum,
            process_options=ProcessOptions(lockstep, options.hang_seconds),
        )
        return self._pool

    def _batch_count(self, pool: EnvPool, welcome: Welcome, inference: Inference | None) -> int:
        """Under central inference there are two batches, so one steps while the other waits."""
        if welcome.evaluates:
            return 1
        if welcome.group_size:
            return min(-(-pool.count // welcome.group_size), _MAX_BATCHES)
        if inference != "central" or (pool.processes and not _in_lockstep(welcome)):
            return 1
        if not (welcome.free_running and self._sizer and pool.has_vector_form()):
            return 2
        if self._vector_waits is None:
            self._running = []  # The trial ends any episodes that are under way.
            self._vector_waits = self._sizer.vector_waits(welcome.first_seed)
        # Each half of a vector env that waits would wait as long as the whole.
        return 1 if self._vector_waits else 2

    def _reset(self, pool: EnvPool, welcome: Welcome, inference: Inference | None) -> None:
        self._running, seed = [], welcome.first_seed
        spec, make_recorder = pool.spec, None
        # The metrics of envs in other processes are recorded there.
        if (spec.metrics or spec.callbacks) and not (welcome.evaluates or pool.processes):
            if self._callbacks is None or self._callbacks.entries != spec.callbacks:
                self._callbacks = CallbackRunner(spec.callbacks, ACTOR_HOOKS)
            make_recorder = partial(MetricsRecorder, keys=spec.metrics, callbacks=self._callbacks)
        for envs in pool.batches(self._batch_count(pool, welcome, inference)):
            with resetting(spec.id):
                self._running.append(RunningBatch(envs, seed, make_recorder))
            seed += envs.count
        self._run_id = welcome.run_id


def _in_lockstep(welcome: Welcome) -> bool:
    """True if a step must wait for all of a batch's envs."""
    return welcome.evaluates or not welcome.free_running
