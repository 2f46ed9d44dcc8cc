"""Builds the parts of a run and connects them, once for the leader and once for a follower."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata

from rollcast_common.data.spaces import Spaces, check_same_spaces
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.logs import log
from rollcast_common.wire.channel import join_address
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.app.config.offline import offline_policies, recorded_spaces
from rollcast_learner.app.config.root import Config
from rollcast_learner.app.trained import load_opponent
from rollcast_learner.core.stats import RunStats
from rollcast_learner.demonstrations.dataset import can_stand_for
from rollcast_learner.reporting.metrics import describe_run
from rollcast_learner.reporting.prometheus import MetricsServer
from rollcast_learner.reporting.summary import Summary
from rollcast_learner.reporting.terminal import Terminal
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.messages import PolicyRequested
from rollcast_learner.serving.rpc.server import Access, Server
from rollcast_learner.serving.shipping import CodeArchive
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.coordinator import Coordinator, RankSync
from rollcast_learner.training.loop import TrainingLoop
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.publisher import Publisher
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watchers.best_weights import BestWeights
from rollcast_learner.training.watchers.callbacks import Callbacks
from rollcast_learner.training.watchers.curricula import Curricula
from rollcast_learner.training.watchers.evaluation import EvaluationScheduler
from rollcast_learner.training.watchers.offline import OfflineUpdates
from rollcast_learner.training.watchers.progress import ProgressTracker
from rollcast_learner.training.watchers.records import Checkpointer, EpisodeCounter, Reporter
from rollcast_learner.training.watchers.relay import FollowerRelay, LeaderRelay
from rollcast_learner.training.watchers.self_play import OpponentPublisher, SelfPlay
from rollcast_learner.training.watchers.sizing import PolicySizes
from rollcast_learner.training.watchers.stopping import StopConditions
from rollcast_learner.training.watchers.tracking import Tracking


@dataclass
class Run(ABC):
    """The parts that every rank has: a fleet of actors, the policies, and the training loop."""

    launch: Launch
    ranks: RankGroup
    server: Server
    address: str
    """Where actors on other machines find the server."""
    terminal: Terminal
    stats: RunStats
    local_actors: bool
    interrupted: Callable[[], bool]

    def __post_init__(self) -> None:
        config, ranks, stats = self.launch.config, self.ranks, self.stats
        channel = self.server.channel
        assert config.seed is not None
        stats.info |= {"env": config.env.id or "", "algo": config.algo.name, "version": _version()}
        stats.training.lists_policies = bool(config.policies)
        self._seeds = seeds = SeedAllocator(config.seed, ranks.rank, ranks.size)
        coordinator = (
            RankSync(channel, ranks, seeds, stats.fleet, config.flow.max_lag, self.address)
            if ranks.size > 1
            else Coordinator(channel)
        )
        self._policies = policies = Policies(config, stats, seeds, self.local_actors, ranks)
        policies.interrupted = self.interrupted
        self._outliers = OutlierFilter(config, stats)
        publisher = Publisher(policies, self._outliers, channel.send, stats.training)
        self._store = RunPolicyStore(policies, publisher)
        self._curricula = Curricula(config, stats, seeds, channel.send)
        self._progress = ProgressTracker(config, stats.training, ranks)
        sizes = PolicySizes(config, stats, ranks, coordinator)
        self._opponents = OpponentPublisher(ranks, channel)
        watchers = [self._progress, self._curricula, sizes, self._store, self._opponents]
        watchers += [] if config.needs_actors else [OfflineUpdates(channel, policies)]
        self.loop = TrainingLoop(coordinator, policies, publisher, watchers, stats.training)
        archive = CodeArchive.for_run(config, secret=config.tls.key)
        self._fleet = Fleet(config, channel, stats, seeds, archive, ranks.rank, ranks.size)

    @abstractmethod
    def start(self, spaces: dict[str, Spaces], access: Access) -> None:
        """Resumes if asked to, builds the policies of the agent types in `spaces`, and serves."""

    @abstractmethod
    def close(self) -> None: ...

    def finish(self, reason: str, explanation: str | None = None) -> Summary:
        """Returns once all is stored. Only a run that is over for good has an `explanation`."""
        trainer = next(iter(self._policies.trainers.values()), None)
        training = self.stats.training
        return Summary(
            **self.stats.all_policies.totals(),
            best_eval_return=self.stats.evaluation.best_return,
            seconds=training.seconds,
            lessons=training.lessons,
            rating=self.stats.games.rating,
            policies={name: policy.totals() for name, policy in training.named_policies.items()},
            steps_per_second=self._progress.overall_steps_per_second(),
            inference=trainer.plan.inference if trainer else None,
            stop_reason=reason,
            weights_sha256=self._policies.weights_sha256(),
            run_dir=None,
        )

    def conclude(self, reason: str) -> None:  # noqa: B027
        """Does what may take long, once the run is stored and its actors have been let go."""

    def _restore(self, resumed: Checkpoint | None) -> None:
        self._store.start(resumed)
        if resumed:
            self._curricula.resume(resumed.run.get("curricula", {}), resumed.config.get("lesson"))

    def _build_offline_policies(self) -> None:
        """Builds the policies of a run that has no actor to ask for them, unless it has any."""
        config = self.launch.config
        if not (config.needs_actors or self._policies.trainers):
            for name in offline_policies(config):
                self._policies.trainer_for(name, recorded_spaces(config.for_policy(name)))

    def _serve(self) -> None:
        self._curricula.start()
        self.server.start(self._fleet, partial(describe_run, self.stats))


class LeaderRun(Run):
    """The only learner, or rank 0 of several. It keeps the records, evaluates, and decides."""

    def __post_init__(self) -> None:
        super().__post_init__()
        config, policies, stats = self.launch.config, self._policies, self.stats
        self._writer = RunWriter(config, policies, stats, self._seeds, self.terminal)
        self._callbacks = Callbacks(policies, self._store, self._writer, stats)
        self._tracking = None
        if config.tracker:
            every = config.report_seconds
            self._tracking = Tracking(config.tracker, every, self._writer, stats.training)
        self._self_play = None
        if config.self_play:
            parts = policies, self._opponents, self._writer, stats
            self._self_play = SelfPlay(config.self_play, *parts)
        self._metrics = MetricsServer(stats, config.host, config.metrics_port)

    def start(self, spaces: dict[str, Spaces], access: Access) -> None:
        resumed = self._writer.open(self.launch.resume, self.launch.force)
        if resumed and not self.launch.config.needs_actors:
            _adopt_env_spaces(resumed, self.launch.config, spaces)
        self._restore(self.ranks.broadcast_checkpoint(resumed))
        for agent_type, own in spaces.items():
            trainer = self._policies.trainer_for(self.launch.config.policy_name(agent_type), own)
            check_same_spaces(trainer.spaces, own)
        self._build_offline_policies()
        if self._self_play:
            self._self_play.start(resumed, load_opponent)
        self._callbacks.restore(resumed)
        if self._tracking:
            self._tracking.restore(resumed)
        # Nothing has been written so far, as the checkpoint, the model and the env might not fit.
        self._writer.begin(resumed, self.launch.force)
        if not self.launch.config.needs_actors:
            name, trainer = next(iter(self._policies.trainers.items()))
            self._writer.on_policy(PolicyRequested(name, trainer.spaces, EnvSpec("bc")), trainer)
        self.ranks.broadcast(self._seeds.to_json() | {"used": self._seeds.used})
        self._add_watchers()
        self._metrics.ready = True
        self._serve()
        self._announce(access)
        self._callbacks.start()

    def finish(self, reason: str, explanation: str | None = None) -> Summary:
        if self._policies.is_consistent:
            self._reporter.report()
            self._checkpointer.save()
            self._best_weights.report()
        summary = replace(super().finish(reason), run_dir=self._writer.location)
        self._writer.finish(summary)
        if reason != "failed":
            self._writer.announce(None, explanation)
        return summary

    def conclude(self, reason: str) -> None:
        try:
            self._callbacks.end(reason)
        finally:
            if self._tracking:
                self._tracking.finish(reason)

    def close(self) -> None:
        with closing(self._metrics):
            if self._tracking:
                self._tracking.close()
            self._writer.close()

    def _add_watchers(self) -> None:
        """The loop calls them in the order of this list."""
        config, channel, stats = self.launch.config, self.server.channel, self.stats
        policies, outliers, writer = self._policies, self._outliers, self._writer
        self._checkpointer = Checkpointer(
            config.checkpoint,
            writer,
            policies,
            self._curricula,
            self._store,
            stats,
            self._callbacks,
            self._self_play,
        )
        if self._self_play:
            self._self_play.capture = partial(self._checkpointer.capture, with_data=False)
        self._reporter = Reporter(config.report_seconds, writer, policies, stats.training)
        self._best_weights = BestWeights(policies, writer, self._checkpointer, stats)
        relay = LeaderRelay(policies, channel, self._checkpointer, stats.training)
        records = writer, self._checkpointer, self._reporter
        self.evaluations = EvaluationScheduler(
            config, channel, policies, outliers, *records, self._callbacks, stats
        )
        self.loop.watchers = [
            writer,
            *self.loop.watchers,
            *([relay] if self.ranks.size > 1 else []),
            EpisodeCounter(channel, policies, outliers, self._curricula, writer, stats),
            self._self_play or self._best_weights,
            self._checkpointer,
            self.evaluations,
            self._callbacks,
            StopConditions(config, stats, self.local_actors),
            self._reporter,
            *([self._tracking] if self._tracking else []),
        ]

    def _announce(self, access: Access) -> None:
        config = self.launch.config
        self._writer.announce(self.address)
        bound = join_address(config.host, self.server.port)
        log.info("Listening on %s. Metrics are at %s", bound, self._metrics.url)
        if access.exposed and not access.tls:
            log.info(
                "Traffic is not encrypted. On a network that you do not trust, give --tls-cert."
            )
        if access.generated:
            command = access.actor_command(self.address) + " --trust-learner" * bool(config.ship)
            self.terminal.show(f"Actors need this token, which is shown only here:\n  {command}")
        if config.needs_actors and not self.local_actors:
            log.info("Waiting for actors.")


class FollowerRun(Run):
    """Any rank but 0. It trains on its own actors' batches, and leaves the rest to the leader."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._relay = FollowerRelay(self._policies, self.server.channel, self.stats)
        self.loop.watchers = [*self.loop.watchers, self._relay]
        log.addHandler(self._relay)

    def start(self, spaces: dict[str, Spaces], access: Access) -> None:
        if resumed := self.ranks.broadcast_checkpoint(None):
            self.stats.set_state(resumed.run["stats"])
        self._restore(resumed)
        self._build_offline_policies()
        self._seeds.adopt(self.ranks.broadcast(None))
        self._serve()
        log.info("Taking its share of the actors at %s.", self.address)

    def close(self) -> None:
        log.removeHandler(self._relay)


def _adopt_env_spaces(resumed: Checkpoint, config: Config, spaces: dict[str, Spaces]) -> None:
    """Gives each policy that has only known a dataset's spaces those of the env, if they fit."""
    for agent_type, own in spaces.items():
        state = resumed.policies.get(name := config.policy_name(agent_type))
        if state and can_stand_for(state.spaces, own):
            resumed.policies[name] = replace(state, spaces=own)


def _version() -> str:
    try:
        return metadata.version("rollcast")
    except metadata.PackageNotFoundError:  # It runs from a checkout that is not installed.
        return ""
