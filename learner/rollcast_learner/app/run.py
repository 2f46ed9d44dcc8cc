"""Builds the parts of a run and connects them, once for the leader and once for a follower."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.wire.channel import join_address
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.prometheus import MetricsServer
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.rpc.server import Access, Server
from rollcast_learner.serving.shipping import CodeArchive
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.coordinator import Coordinator
from rollcast_learner.training.loop import TrainingLoop
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.publisher import Publisher
from rollcast_learner.training.rank_sync import RankSync
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import Watcher
from rollcast_learner.training.watchers.callbacks import Callbacks
from rollcast_learner.training.watchers.curricula import Curricula
from rollcast_learner.training.watchers.episodes import EpisodeCounter
from rollcast_learner.training.watchers.evaluation import EvaluationRecorder, EvaluationScheduler
from rollcast_learner.training.watchers.progress import ProgressTracker
from rollcast_learner.training.watchers.records import Checkpointer, DirectoryStarter, Reporter
from rollcast_learner.training.watchers.relay import FollowerRelay, LeaderRelay
from rollcast_learner.training.watchers.sizing import PolicySizes
from rollcast_learner.training.watchers.stopping import StopConditions

log = logging.getLogger("rollcast")


class Run(ABC):
    """The parts that every rank has: a fleet of actors, the policies, and the training loop."""

    def __init__(
        self,
        launch: Launch,
        ranks: RankGroup,
        server: Server,
        terminal: Terminal,
        stats: RunStats,
        local_actors: bool,
    ) -> None:
        config, channel = launch.config, server.channel
        assert config.seed is not None
        self._launch, self._config, self._ranks = launch, config, ranks
        self._local_actors = local_actors
        self._server, self._terminal, self._stats = server, terminal, stats
        stats.info |= {"env": config.env.id or "", "algo": config.algo.name, "version": _version()}
        stats.training.lists_policies = bool(config.policies)

        self._seeds = seeds = SeedAllocator(config.seed, ranks.rank, ranks.size)
        self._coordinator = (
            RankSync(channel, ranks, seeds, stats.fleet, config.flow.max_lag)
            if ranks.size > 1
            else Coordinator(channel)
        )
        self._policies = Policies(config, stats, seeds, local_actors, ranks)
        self._outliers = OutlierFilter(config, stats)
        self._publisher = Publisher(self._policies, self._outliers, channel.send, stats.training)
        self._store = RunPolicyStore(config, self._policies, self._publisher, ranks)
        self._curricula = Curricula(config, stats, seeds, channel.send)
        self._progress = ProgressTracker(config, stats.training, ranks)
        sizes = PolicySizes(config, stats, ranks, self._coordinator, channel)
        self._shared_watchers = [self._progress, self._curricula, sizes, self._store]
        archive = CodeArchive.for_run(config, secret=config.tls.key)
        self.fleet = Fleet(config, channel, stats, seeds, archive, ranks.rank, ranks.size)
        self._build_own_parts()

    @abstractmethod
    def open(self, spaces: dict[str, Spaces], address: str) -> None:
        """Resumes, if that is asked for, and builds the policies of the agent types in `spaces`."""

    @abstractmethod
    def announce(self, address: str, access: Access) -> None:
        """Makes it known that the server listens at this public address."""

    def train(self, interrupted: Callable[[], bool]) -> str:
        """Runs the training loop, and returns the reason why it stopped."""
        parts = self._coordinator, self._policies, self._publisher
        return TrainingLoop(*parts, self._watchers(), self._stats.training).run(interrupted)

    @abstractmethod
    def finish(self, reason: str, explanation: str | None = None) -> Summary:
        """Returns once all is stored. Only a run that is over for good has an `explanation`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _build_own_parts(self) -> None: ...

    @abstractmethod
    def _watchers(self) -> list[Watcher]:
        """Returns the watchers of the loop, in the order in which they are called."""

    def _restore(self, resumed: Checkpoint | None) -> None:
        self._store.start(resumed)
        if resumed:
            self._curricula.resume(resumed.run.get("curricula", {}), resumed.config.get("lesson"))

    def _summarize(self, reason: str, run_dir: Path | str | None) -> Summary:
        trainer = next(iter(self._policies.trainers.values()), None)
        training = self._stats.training
        return Summary(
            **self._stats.all_policies.totals(),
            best_eval_return=self._stats.evaluation.best_return,
            seconds=training.seconds,
            lessons=training.lessons,
            policies={name: policy.totals() for name, policy in training.named_policies.items()},
            steps_per_second=self._progress.overall_steps_per_second(),
            inference=trainer.plan.inference if trainer else None,
            stop_reason=reason,
            weights_sha256=self._policies.weights_sha256(),
            run_dir=run_dir,
        )


class LeaderRun(Run):
    """The only learner, or rank 0 of several. It keeps the records, evaluates, and decides."""

    def _build_own_parts(self) -> None:
        config, policies, stats = self._config, self._policies, self._stats
        self._writer = writer = RunWriter(config, config, stats, self._seeds, self._terminal)
        self._callbacks = Callbacks(config.callbacks, policies, self._store, stats)
        self._checkpointer = Checkpointer(writer, policies, self._curricula, self._store)
        self._reporter = Reporter(config, config.report_seconds, writer, policies, stats.training)
        self._metrics = MetricsServer(stats, config.host, config.metrics_port)

    def _watchers(self) -> list[Watcher]:
        config, channel, stats = self._config, self._server.channel, self._stats
        policies, outliers, writer = self._policies, self._outliers, self._writer
        relay = LeaderRelay(policies, self._ranks, channel, stats.training)
        recorder = EvaluationRecorder(config, outliers, writer, self._callbacks, stats)
        records = writer, self._checkpointer, self._reporter, recorder
        return [
            DirectoryStarter(writer, policies),
            *self._shared_watchers,
            *([relay] if self._ranks.size > 1 else []),
            EpisodeCounter(channel, policies, outliers, self._curricula, writer, stats),
            self._checkpointer,
            EvaluationScheduler(config, channel, policies, *records, stats, self._local_actors),
            self._callbacks,
            StopConditions(config, stats, self._local_actors),
            self._reporter,
        ]

    def open(self, spaces: dict[str, Spaces], address: str) -> None:
        resumed = self._writer.open(self._launch.resume, self._launch.force)
        self._restore(self._ranks.broadcast_checkpoint(resumed))
        for agent_type, own in spaces.items():
            trainer = self._policies.trainer_for(self._config.policy_name(agent_type), own)
            check_same_spaces(trainer.spaces, own)
        # Nothing has been written so far, as the checkpoint, the model and the env might not fit.
        self._writer.begin(self._policies.resolved_config(), resumed)
        self._ranks.broadcast(self._seeds.to_json() | {"used": self._seeds.used})
        self._curricula.start()
        self._metrics.ready = True
        self._coordinator.share_address(address)

    def announce(self, address: str, access: Access) -> None:
        self._writer.announce(address)
        bound = join_address(self._config.host, self._server.port)
        log.info("Listening on %s. Metrics are at %s", bound, self._metrics.url)
        if access.exposed and not access.tls:
            log.info(
                "Traffic is not encrypted. On a network that you do not trust, give --tls-cert."
            )
        if access.generated:
            command = access.actor_command(address) + " --trust-learner" * bool(self._config.ship)
            self._terminal.show(f"Actors need this token, which is shown only here:\n  {command}")
        if not self._local_actors:
            log.info("Waiting for actors.")

    def finish(self, reason: str, explanation: str | None = None) -> Summary:
        if self._policies.is_consistent:
            self._reporter.report()
            self._checkpointer.save()
        self._writer.finish(summary := self._summarize(reason, self._writer.location))
        if reason != "failed":
            self._writer.announce(None, explanation)
        return summary

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._metrics.close()


class FollowerRun(Run):
    """Any rank but 0. It trains on its own actors' batches, and leaves the rest to the leader."""

    def _build_own_parts(self) -> None:
        self._relay = FollowerRelay(self._policies, self._ranks, self._server.channel, self._stats)
        log.addHandler(self._relay)

    def _watchers(self) -> list[Watcher]:
        return [*self._shared_watchers, self._relay]

    def open(self, spaces: dict[str, Spaces], address: str) -> None:
        if resumed := self._ranks.broadcast_checkpoint(None):
            self._stats.set_state(resumed.run["stats"])
        self._restore(resumed)
        self._seeds.adopt(self._ranks.broadcast(None))
        self._curricula.start()
        self._coordinator.share_address(address)

    def announce(self, address: str, access: Access) -> None:
        log.info("Taking its share of the actors at %s.", address)

    def finish(self, reason: str, explanation: str | None = None) -> Summary:
        return self._summarize(reason, None)

    def close(self) -> None:
        log.removeHandler(self._relay)


def _version() -> str:
    try:
        return metadata.version("rollcast")
    except metadata.PackageNotFoundError:  # It runs from a checkout that is not installed.
        return ""
