"""The training thread: takes batches from the serving side, and gives it weights back."""

import logging
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from rollcast_common.errors import RollcastError
from rollcast_common.handshake import EnvSpec
from rollcast_common.spaces import Spaces, check_same
from rollcast_common.store import explaining, locate
from rollcast_common.unrolls import Unroll
from rollcast_learner import limits
from rollcast_learner.checkpoints.bucket import BucketDirectory
from rollcast_learner.checkpoints.directory import LOG_FILE, RunDirectory
from rollcast_learner.checkpoints.format import Checkpoint
from rollcast_learner.checkpoints.starts import Starts
from rollcast_learner.config.run import Config
from rollcast_learner.curricula import Curricula
from rollcast_learner.evaluations import Evaluations
from rollcast_learner.history import History, restore
from rollcast_learner.jobs import Jobs, Orders
from rollcast_learner.policies import Policies, fit_rounds
from rollcast_learner.ranks import checkpoints as among_ranks
from rollcast_learner.ranks.meetings import Meetings
from rollcast_learner.ranks.ranks import Ranks
from rollcast_learner.reporting.callbacks import Callbacks
from rollcast_learner.reporting.stats import Stats
from rollcast_learner.reporting.summary import Summary, summarize, write_summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.fleet import Fleet
from rollcast_learner.serving.policy import Offer
from rollcast_learner.serving.server import Server
from rollcast_learner.serving.spreading import Load
from rollcast_learner.trainer import Intake

log = logging.getLogger("rollcast")

_HOPELESS_UNROLLS = 200


def _version() -> str:
    try:
        return metadata.version("rollcast")
    except metadata.PackageNotFoundError:  # Run from a checkout that is not installed.
        return ""


class Run:
    """Every method runs on the training thread, but for those that say otherwise."""

    def __init__(
        self,
        config: Config,
        stats: Stats,
        server: Server,
        terminal: Terminal,
        local_actors: bool,
        ranks: Ranks,
    ) -> None:
        assert config.seed is not None
        self._ranks = ranks
        self.starts = Starts(config.seed, ranks.rank, ranks.size)
        self._config = config = fit_rounds(config)
        self._stats = stats
        stats.info |= {"env": config.env.id or "", "algo": config.algo.name, "version": _version()}
        stats.lists_policies = bool(config.policies)
        self._server = server
        self._terminal = terminal
        self._local_actors = local_actors
        self._policies = Policies(config, stats, self.starts, local_actors, ranks)
        self._trainers = self._policies.trainers
        self._callbacks = Callbacks(
            config.callbacks * ranks.leads, stats, self._refresh_diagnostics
        )
        self._pace = limits.Pace(config, stats)
        self._jobs = Meetings(self, server, ranks) if ranks.size > 1 else Jobs(self)
        self._run_dir: RunDirectory | None = None
        self._history: History | None = None
        self._evaluations: Evaluations | None = None
        self._address: str | None = None
        self._sat_out: set[str] = set()
        """The policies whose latest update was made on other learners' batches alone."""
        self._training = True
        self._updating = False
        """Stays true if an update fails halfway, when the weights are not to be saved."""
        self.fleet = Fleet(
            config, self.starts, stats, self._jobs.ask_for_policy, ranks.rank, ranks.size
        )
        self._curricula = Curricula(
            config,
            stats,
            self.starts,
            lambda lesson: server.call(partial(self.fleet.teach, lesson)),
        )

    def open(self, resume: bool, force: bool, spaces: dict[str, Spaces]) -> None:
        """Take the run directory. If it is to be named for an env that is unknown yet, wait.

        Nothing is written until the checkpoint, the model and the `spaces` that are known, by agent
        type, fit together.
        """
        config, stats = self._config, self._stats
        self._run_dir, resumed = self._take_directory(resume, force), None
        if self._run_dir and resume:
            with explaining(f"Cannot read {self._run_dir.location}"):
                resumed = restore(self._run_dir, config, stats, self.starts)
        resumed = among_ranks.hand_down(self._ranks, resumed)
        if resumed and not self._ranks.leads:
            stats.set_state(resumed.run["stats"])
        self._policies.start_from(resumed)
        if resumed:
            self._curricula.resume(resumed.run.get("curricula", {}), resumed.config.get("lesson"))
        for agent_type, own in spaces.items():
            check_same(self._policies.trainer_for(config.policy_name(agent_type), own).spaces, own)
        if self._run_dir:
            if force:
                self._run_dir.clear()
            self._start_history(self._run_dir, resumed)
        leader = self._ranks.hand_down(self.starts.to_json() | {"used": self.starts.used})
        if not self._ranks.leads:
            self.starts.follow(leader)
        self._curricula.start()

    def meet_ranks(self, address: str) -> None:
        """Learn where the other learners are, if there are any, before an actor is let in."""
        self.fleet.spreading.address = address
        if self._ranks.size > 1:
            self.fleet.spreading.learn([Load(a, 0) for a in self._ranks.exchange(address)])

    def announce(self, address: str | None, finished: str | None = None) -> None:
        """Say in the run directory where the learner listens, or why the run is over."""
        self._address = address
        if self._run_dir:
            self._run_dir.announce(address, finished)

    def train(self, should_stop: Callable[[], bool]) -> str:
        """Work until a limit is reached or `should_stop` says so. Returns the stop reason."""
        stats, next_report = self._stats, time.monotonic() + self._config.report_seconds
        while True:
            orders = self._jobs.agree(self._orders(should_stop))
            self._curricula.follow(orders.lessons)
            if orders.save:
                self._save()
            if orders.reason:
                break
            # A learner on its own waits for a better actor.
            if self._local_actors and stats.invalid_streak >= _HOPELESS_UNROLLS:
                raise RollcastError(
                    f"The last {stats.invalid_streak} unrolls of each actor held NaN, infinite or "
                    "huge numbers, so there is nothing to train on. Try `rollcast check-env`."
                )
            if self._history and self._trainers and self._evaluations:
                self._evaluations.start_if_due(self._history)
            self._raise_failures()
            self._jobs.take_turn(orders)
            self._take_episodes()
            self._pace.refresh()
            if self._ranks.leads:
                self._curricula.advance()
            if self._history and self._trainers and (now := time.monotonic()) >= next_report:
                next_report = now + self._config.report_seconds
                self._report(self._history)
        self._training = False
        self._policies.confer()
        if self._ranks.size > 1 and self._ranks.leads and self._trainers:
            log.info("All %d ranks hold the same weights.", self._ranks.size)
        evaluations, history = self._evaluations, self._history
        limited = orders.reason not in ("stop_at", "interrupted")
        if limited and evaluations and history and evaluations.behind:
            history.save(self._policies.states())
            evaluations.catch_up(history, self._local_actors, should_stop, self._do_next_job)
        return orders.reason

    def finish(self, reason: str) -> Summary:
        """Write the last records, and return once they are safe."""
        history, run_dir, stats = self._history, self._run_dir, self._stats
        if history and self._trainers and not self._updating:
            self._report(history)
            history.save(self._policies.states())
        trainer = next(iter(self._trainers.values()), None)
        place = run_dir and run_dir.location
        summary = summarize(
            stats,
            steps_per_second=self._pace.overall_steps_per_second(),
            inference=trainer.plan.inference if trainer else None,
            stop_reason=reason,
            weights_sha256=self._policies.weights_sha256(),
            run_dir=place if isinstance(place, Path | None) else str(place),
        )
        if history and run_dir:
            history.close()
            with explaining(f"Cannot write to {run_dir.location}"):
                write_summary(summary, run_dir.path)
            run_dir.settle()
        return summary

    def close(self) -> None:
        self._jobs.close()
        if self._run_dir:
            self._run_dir.close()

    def offer(self, name: str, spaces: Spaces, env: EnvSpec) -> Offer:
        def on_batch(unrolls: list[Unroll]) -> None:
            self._trainers[name].prefetch(unrolls)
            self._jobs.add_batch(name, unrolls)

        offer = self._policies.offer(name, spaces, env, on_batch)
        if self._history is None and self._ranks.leads:
            self._run_dir = RunDirectory.for_env(env.id, self._stats)
            self._start_history(self._run_dir, None)
            self.announce(self._address)
        if self._history and self._run_dir and offer.contract.spaces == spaces:
            with explaining(f"Cannot write to {self._run_dir.location}"):
                self._history.write_config(self._policies.config, self._policies.settled)
        self._server.call(partial(self.fleet.serve, offer))
        return offer

    def update(self, name: str, unrolls: list[Unroll], progress: float | None = None) -> None:
        """Among several learners, `progress` is the leader's, and there may be no unrolls."""
        if not self._training:
            return
        config, stats, trainer = self._config, self._stats, self._trainers[name]
        self._updating = True
        stats.set_training(True)
        if progress is None:
            progress = limits.progress(config, stats)
        intake = vars(trainer.train(unrolls, progress))
        (self._sat_out.discard if unrolls else self._sat_out.add)(name)
        self._pace.count(name, [Intake(**each) for each in self._ranks.exchange(intake)])
        snapshot, progress = trainer.snapshot(), limits.progress(config, stats)
        self._server.call(partial(self.fleet.publish, name, snapshot, progress, bool(unrolls)))
        self._updating = False
        self._callbacks.call("on_update")
        stats.set_training(False)

    def _take_directory(self, resume: bool, force: bool) -> RunDirectory | None:
        config, stats = self._config, self._stats
        if not (self._ranks.leads and (config.run_dir or config.env.id)):
            return None
        if not config.run_dir:
            return RunDirectory.for_env(config.env.id or "", stats)
        place = locate(config.run_dir)
        if isinstance(place, Path):
            self._run_dir = RunDirectory(place, stats)
        else:
            self._run_dir = BucketDirectory(place, config.storage, stats)
        self._run_dir.check(resume, force)
        return self._run_dir

    def _orders(self, should_stop: Callable[[], bool]) -> Orders:
        config, stats, history = self._config, self._stats, self._history
        reason = limits.stop_reason(config, stats) if self._ranks.leads else None
        return Orders(
            reason or ("interrupted" if should_stop() else None),
            bool(history and self._trainers and history.interval.due()),
            limits.progress(config, stats),
            stats.lessons,
        )

    def _save(self) -> None:
        self._policies.confer()
        if self._history:
            self._history.save(self._policies.states())

    def _raise_failures(self) -> None:
        if self._server.error:
            raise self._server.error
        if self._run_dir:
            self._run_dir.raise_if_lost()

    def _do_next_job(self) -> None:
        self._raise_failures()
        self._jobs.do_next()

    def _take_episodes(self) -> None:
        waiting = self.fleet.episodes
        while self._history and waiting:
            episodes, actor, policy, due = waiting[0]
            if due > self._trainers[policy].version:
                return
            if not self._config.is_frozen(policy):
                self._history.add_episodes(episodes, actor, policy)
            self._stats.of(policy).add_episodes(episodes)
            self._curricula.add_episodes(episodes, policy)
            waiting.popleft()

    def _refresh_diagnostics(self) -> None:
        for name, trainer in self._trainers.items():
            self._stats.of(name).diagnostics = (
                {} if name in self._sat_out else trainer.diagnostics()
            )

    def _report(self, history: History) -> None:
        self._refresh_diagnostics()
        self._policies.warn_of_unused()
        history.records.write_metrics()
        self._terminal.report_progress()

    def _start_history(self, run_dir: RunDirectory, resumed: Checkpoint | None) -> None:
        config = self._policies.config
        with explaining(f"Cannot write to {run_dir.location}"):
            self._history = History(
                run_dir, config, self._stats, self.starts, self._curricula, resumed
            )
            self._terminal.transcript.keep_in(run_dir.path / LOG_FILE)
        run_dir.begin()
        self._stats.info |= {"run": run_dir.location.name or str(run_dir.location)}
        if config.eval.enabled:
            self._evaluations = Evaluations(
                config,
                self._trainers,
                self._stats,
                self.starts,
                send=lambda order: self._server.call(partial(self.fleet.evaluate, order)),
                post=self._jobs.post,
                on_result=partial(self._callbacks.call, "on_evaluation"),
            )
        log.info("The run directory is %s.", run_dir.location)
