"""The training thread: takes batches from the serving side, and gives it weights back."""

import dataclasses
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib import metadata

from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.callbacks import Callbacks
from rollcast_learner.reporting.summary import Summary, summarize
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.messages import (
    AddPolicy,
    Channel,
    EpisodesEnded,
    PublishWeights,
    Resize,
    SetLesson,
)
from rollcast_learner.serving.shipping.archive import CodeArchive
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training import limits
from rollcast_learner.training.curricula import Curricula
from rollcast_learner.training.evaluation_scheduler import EvaluationScheduler
from rollcast_learner.training.jobs import Jobs, Orders
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.ranks.group import RankGroup
from rollcast_learner.training.ranks.sync import RankSync
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.sizing.policy_sizes import PolicySizes
from rollcast_learner.training.trainer import BatchStats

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
        stats: RunStats,
        channel: Channel,
        terminal: Terminal,
        local_actors: bool,
        ranks: RankGroup,
    ) -> None:
        assert config.seed is not None
        self._ranks = ranks
        self.starts = SeedAllocator(config.seed, ranks.rank, ranks.size)
        self._config = config
        self._stats = stats
        stats.info |= {"env": config.env.id or "", "algo": config.algo.name, "version": _version()}
        stats.training.lists_policies = bool(config.policies)
        self._channel = channel
        self._episodes: deque[EpisodesEnded] = deque()
        self._local_actors = local_actors
        self._policies = Policies(config, stats, self.starts, local_actors, ranks)
        self._callbacks = Callbacks(
            config.callbacks * ranks.is_leader, stats, self._policies.refresh_diagnostics
        )
        self._outliers = OutlierFilter(config, stats)
        self._pace = limits.ProgressTracker(config, stats)
        self._jobs = (
            RankSync(self, channel, ranks, stats, config.flow.max_lag)
            if ranks.size > 1
            else Jobs(self, channel)
        )
        self._training = True
        self._updating = False
        """Stays true if an update fails halfway, when the weights are not to be saved."""
        archive = CodeArchive.for_run(config, secret=config.tls.key)
        self.fleet = Fleet(config, channel, stats, self.starts, archive, ranks.rank, ranks.size)
        self._sizes = PolicySizes(
            config,
            stats.training,
            ranks,
            lambda *new: channel.send(Resize(*new)),
        )
        self._curricula = Curricula(
            config,
            stats,
            self.starts,
            lambda lesson: channel.send(SetLesson(lesson)),
        )
        self.books = RunWriter(config, config, stats, self.starts, terminal)
        self._next_report = time.monotonic() + config.report_seconds
        self._evaluations = EvaluationScheduler(
            self._policies,
            stats,
            self._outliers,
            run_state=self._run_state,
            send=channel.send,
            on_result=partial(self._callbacks.call, "on_evaluation"),
        )

    def open(self, resume: bool, force: bool, spaces: dict[str, Spaces]) -> None:
        """Take the run directory, and go on from its checkpoint if that is asked for.

        Nothing is written until the checkpoint, the model and the `spaces` that are known, by agent
        type, fit together.
        """
        config, ranks = self._config, self._ranks
        resumed = ranks.broadcast_checkpoint(
            self.books.open(resume, force) if ranks.is_leader else None
        )
        if resumed and not ranks.is_leader:
            self._stats.set_state(resumed.run["stats"])
        self._policies.start_from(resumed)
        if resumed:
            self._curricula.resume(resumed.run.get("curricula", {}), resumed.config.get("lesson"))
        for agent_type, own in spaces.items():
            check_same_spaces(
                self._policies.trainer_for(config.policy_name(agent_type), own).spaces, own
            )
        self.books.begin(self._policies.config, resumed)
        leader = ranks.broadcast(self.starts.to_json() | {"used": self.starts.used})
        if not ranks.is_leader:
            self.starts.adopt(leader)
        self._curricula.start()

    def meet_ranks(self, address: str) -> None:
        """Learn where the other learners are, if there are any, before an actor is let in."""
        if isinstance(self._jobs, RankSync):
            self._jobs.share_address(address)

    def train(self, should_stop: Callable[[], bool]) -> str:
        """Work until a limit is reached or `should_stop` says so. Returns the stop reason."""
        self._evaluations.start_counting()
        self._pace.refresh()
        while True:
            orders = self._jobs.agree(self._orders(should_stop))
            self._curricula.follow(orders.lessons)
            self._sizes.apply(orders.sizes)
            if orders.reason and self.owes_evaluation(orders.reason):
                self._report()  # A resume that only evaluates has no losses to report.
            if orders.save:
                self._policies.confer()
                self._save(scheduled=True)
            if orders.reason:
                self._wind_down(orders.reason, should_stop)
                return orders.reason
            self._raise_failures()
            if self.books.is_writing:
                self._evaluations.start_if_due(self.books)
            self._jobs.take_turn(orders)
            self._pace.refresh()
            if self.books.is_writing:
                self._take_episodes()
                self._curricula.advance()
                self._pace.warn_of_endless_episodes()
                self._policies.refuse_if_none_is_trained()
                if self._policies.trainers and (now := time.monotonic()) >= self._next_report:
                    self._next_report = now + self._config.report_seconds
                    self._report(scheduled=True)

    def owes_evaluation(self, reason: str) -> bool:
        """Whether a run that stops for `reason` is yet to have its final weights evaluated."""
        return reason not in ("stop_at", "interrupted") and self._evaluations.behind

    def finish(self, reason: str) -> Summary:
        """Write the last records, and return once they are safe."""
        if not self._updating:
            self._report()
            self._save()
        trainer = next(iter(self._policies.trainers.values()), None)
        summary = summarize(
            self._stats,
            steps_per_second=self._pace.overall_steps_per_second(),
            inference=trainer.plan.inference if trainer else None,
            stop_reason=reason,
            weights_sha256=self._policies.weights_sha256(),
            run_dir=self.books.location,
        )
        self.books.finish(summary)
        return summary

    def close(self) -> None:
        self._jobs.close()
        self.books.close()

    def offer(self, name: str, spaces: Spaces, env: EnvSpec) -> None:
        def prepare_batch(unrolls: list[Unroll]) -> None:
            self._outliers.clip(name, unrolls)
            self._policies.trainers[name].prefetch(unrolls)

        offer = self._policies.offer(name, spaces, env, prepare_batch)
        self._outliers.add_policy(name, offer.contract.spaces)
        if self._ranks.is_leader:
            self.books.begin_for_env(self._policies.config, env.id)
        if offer.contract.spaces == spaces:
            self.books.write_config(self._policies.config, self._policies.settled)
        if not offer.frozen:
            sizes = self._sizes.add(name, self._policies.trainers[name], self._stats.fleet.envs)
            offer = dataclasses.replace(offer, sizes=sizes)
        self._channel.send(AddPolicy(offer))

    def finish_evaluation(self, played: Episodes | None) -> None:
        self._evaluations.finish(played)

    def update(self, name: str, unrolls: list[Unroll], progress: float | None = None) -> None:
        """Among several learners, `progress` is the leader's, and there may be no unrolls."""
        if not self._training:
            return
        config, stats, trainer = self._config, self._stats, self._policies.trainers[name]
        self._updating = True
        stats.training.set_training(True)
        if progress is None:
            progress = limits.progress(config, stats.training)
        intake = vars(trainer.train(unrolls, progress))
        self.books.replace_old_run()
        rows = sum(unroll.columns * unroll.length for unroll in unrolls)
        # A rank without a batch has trained on a blank one, which takes as long.
        self._sizes.record_update(name, rows or trainer.sizes.batch_size, trainer.update_seconds)
        self._pace.count(name, [BatchStats(**each) for each in self._ranks.all_gather(intake)])
        snapshot, progress = trainer.snapshot(), limits.progress(config, stats.training)
        self._channel.send(PublishWeights(name, snapshot, progress, bool(unrolls)))
        self._updating = False
        self._callbacks.call("on_update")
        stats.training.set_training(False)

    def _report(self, scheduled: bool = False) -> None:
        if self.books.is_writing and self._policies.trainers:
            self._policies.refresh_diagnostics()
            self._policies.warn_of_unused()
            self.books.report(scheduled)

    def _save(self, scheduled: bool = False) -> None:
        if self._policies.trainers:
            self.books.save(self._policies.states, self._run_state(), scheduled)

    def _run_state(self) -> dict[str, object]:
        return {"curricula": self._curricula.get_state()}

    def _orders(self, should_stop: Callable[[], bool]) -> Orders:
        config, stats = self._config, self._stats
        reason = limits.stop_reason(config, stats) if self._ranks.is_leader else None
        diverging = any(trainer.may_be_diverging for trainer in self._policies.trainers.values())
        return Orders(
            reason or ("interrupted" if should_stop() else None),
            bool(self._policies.trainers) and self.books.save_is_due and not diverging,
            limits.progress(config, stats.training),
            stats.training.lessons,
            self._sizes.choose(self._jobs.supplies),
        )

    def _wind_down(self, reason: str, should_stop: Callable[[], bool]) -> None:
        """Make no more updates. A run that has reached a limit has its final weights evaluated."""

        def do_next_job() -> None:
            self._raise_failures()
            self._jobs.do_next()

        self._training = False
        self._policies.confer()
        if not self.books.is_writing:
            return
        if self._outliers.stop_waiting():
            self._take_episodes()
        if self._ranks.size > 1 and self._policies.trainers:
            log.info("All %d ranks hold the same weights.", self._ranks.size)
        if self.owes_evaluation(reason):
            self._save()
            self._evaluations.catch_up(self.books, self._local_actors, should_stop, do_next_job)

    def _raise_failures(self) -> None:
        self.books.raise_if_lost()
        # A learner that does not start its own actors waits for a better one.
        if self._local_actors and self._stats.fleet.invalid_streak >= _HOPELESS_UNROLLS:
            raise RollcastError(
                f"The last {self._stats.fleet.invalid_streak} unrolls of each actor held NaN, "
                "infinite or huge numbers, so there is nothing to train on. Try `rollcast "
                "check-env`."
            )

    def _take_episodes(self) -> None:
        waiting, envs = self._episodes, self._stats.all_envs
        waiting.extend(self._channel.take_episodes())
        while waiting:
            ended = waiting[0]
            episodes, actor, policy = ended.episodes, ended.actor, ended.policy
            if ended.due > self._policies.trainers[policy].version:
                return
            if (scored := self._outliers.for_scores(episodes, actor, policy, len(waiting))) is None:
                return
            if not self._config.is_frozen(policy):
                self.books.write_episodes(episodes, actor, policy)
                self._stats.episodes.add(scored, envs)
            self._stats.training.policy(policy).episodes.add(scored, envs)
            self._curricula.add_episodes(scored, policy)
            waiting.popleft()
