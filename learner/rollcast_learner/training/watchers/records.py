"""Records a run's episodes as they end, and its checkpoints and metrics at intervals."""

import time
from collections import deque
from dataclasses import dataclass, field, replace

from rollcast_common.data.spaces import Arrays
from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats, TrainingStats
from rollcast_learner.reporting.records import is_recorded
from rollcast_learner.serving.messages import Channel, EpisodesEnded
from rollcast_learner.storage.config import CheckpointConfig
from rollcast_learner.storage.format import Checkpoint
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.policy_store import RunPolicyStore
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.callbacks import Callbacks
from rollcast_learner.training.watchers.curricula import Curricula
from rollcast_learner.training.watchers.self_play import SelfPlay

_INTERIM_SHARE = 0.1
_MIN_INTERIM_SECONDS = 5.0
_MAX_SAVING_SHARE = 0.05
# Training pauses while new experience is copied, and the copy takes memory until it is written.
_MAX_UNSAVED_BYTES = 256 << 20


class Interval:
    """Comes due whenever steps, updates or seconds pass a multiple of their interval."""

    def __init__(
        self, stats: TrainingStats, steps: int | None, updates: int | None, seconds: float | None
    ) -> None:
        self._stats = stats
        self._intervals = (steps, updates, seconds)
        self._last = self._position()

    def due(self) -> bool:
        marks = zip(self._intervals, self._position(), self._last, strict=True)
        return any(interval and now // interval > then // interval for interval, now, then in marks)

    def restart(self) -> None:
        self._last = self._position()

    def _position(self) -> tuple[int, int, float]:
        return self._stats.steps, self._stats.updates, self._stats.seconds


@dataclass
class EpisodeCounter(Watcher):
    """Takes the training episodes into the records, the stats and the curricula, in order.

    They wait until they are due, and until it is known which of their returns are outliers.
    """

    channel: Channel
    policies: Policies
    outliers: OutlierFilter
    curricula: Curricula
    writer: RunWriter
    stats: RunStats
    _waiting: deque[EpisodesEnded] = field(default_factory=deque)

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.stop_reason and self.outliers.stop_waiting():
            self._count()

    def after_turn(self) -> None:
        if self.writer.is_writing:
            self._count()
            self.curricula.advance()

    def _count(self) -> None:
        waiting, stats, envs = self._waiting, self.stats, self.stats.all_envs
        waiting.extend(self.channel.take_episodes())
        while waiting:
            ended, trainer = waiting[0], self.policies.trainers[waiting[0].policy]
            if ended.due > trainer.version:
                return
            scored = self.outliers.for_scores(
                ended.episodes, ended.actor, ended.policy, len(waiting)
            )
            if scored is None:
                return
            if not trainer.frozen:
                self.writer.write_episodes(ended.episodes, ended.actor, ended.policy)
                stats.episodes.add(scored, envs, stats.training.steps)
            policy = stats.training.policy(ended.policy)
            policy.episodes.add(scored, envs, policy.steps)
            self.curricula.add_episodes(scored, ended.policy)
            waiting.popleft()


@dataclass
class Checkpointer(Watcher):
    """Follows the config's intervals, and adds interim checkpoints early in a run.

    Those come until `every_seconds` is a small share of the run, so that a kill loses little. The
    intervals count from where the run stands, so a resume must come first.
    """

    config: CheckpointConfig
    writer: RunWriter
    policies: Policies
    curricula: Curricula
    store: RunPolicyStore
    stats: RunStats
    callbacks: Callbacks
    self_play: SelfPlay | None = None

    def __post_init__(self) -> None:
        every, stats = self.config, self.stats.training
        self._follower_data: dict[str, list[Arrays]] = {}
        """The experience that the other ranks last sent for each policy."""
        self._interval = Interval(
            stats, every.every_steps, every.every_updates, every.every_seconds
        )
        self._saved_seconds, self._saved_updates = stats.seconds, stats.updates
        self._saved_position = self._position() if self.writer.resumed_latest else None
        self._copy_seconds = 0.0

    def propose(self, plan: TurnPlan) -> None:
        trainers = self.policies.trainers.values()
        if trainers and self.writer.is_writing and (self._interval.due() or self._interim_is_due()):
            plan.save = not any(trainer.may_be_diverging for trainer in trainers)

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.save and not plan.stop_reason:  # The last save comes after the last report.
            self.save(interim=not (self._interval.due() or plan.save_is_asked_for))
        if not plan.stop_reason:
            self.writer.raise_if_lost()

    def take_follower_data(self, policy: str, shards: list[Arrays]) -> None:
        """Keeps the experience that the other ranks have sent, for the checkpoints to come."""
        if self.writer.is_writing:
            self._follower_data[policy] = [*map(self.writer.checkpoints.segments.take, shards)]

    def save(self, interim: bool = False) -> None:
        """Saves a checkpoint, unless it would be a mere copy that pushes an older one out."""
        if not (self.writer.is_writing and self.policies.trainers):
            return
        if not interim:
            self._interval.restart()
        stats = self.stats.training
        self._saved_seconds, self._saved_updates = stats.seconds, stats.updates
        if self._saved_position != (position := self._position()):
            # An interim checkpoint does not stand in for a regular one of the same state.
            self._saved_position, began = None if interim else position, time.monotonic()
            self.writer.checkpoints.save(self.capture(with_data=True), interim)
            self._copy_seconds = time.monotonic() - began

    def capture(self, with_data: bool) -> Checkpoint:
        """Returns a checkpoint of this moment. Its data is the experience that all ranks keep."""
        trainers = self.policies.trainers
        states = {name: trainer.get_state() for name, trainer in trainers.items()}
        if with_data:
            for name, trainer in trainers.items():
                data = [trainer.get_data(), *self._follower_data.get(name, ())]
                states[name] = replace(states[name], data=data)
            next(iter(states.values())).data[0].update(self.store.get_data())
        run_state = {"curricula": self.curricula.get_state()} | self.store.get_state()
        run_state |= self.callbacks.get_state()
        if self.self_play:
            own, pool = self.self_play.get_state(with_data)
            run_state |= own
            for shard in next(iter(states.values())).data[:1]:
                shard.update(pool)
        return self.writer.make_checkpoint(states, run_state)

    def _interim_is_due(self) -> bool:
        stats, trainers = self.stats.training, self.policies.trainers.values()
        if sum(trainer.buffer.unsaved_bytes for trainer in trainers) > _MAX_UNSAVED_BYTES:
            return stats.updates != self._saved_updates
        cost = self._copy_seconds + self.writer.checkpoints.write_seconds
        gap = max(_MIN_INTERIM_SECONDS, _INTERIM_SHARE * stats.seconds, cost / _MAX_SAVING_SHARE)
        timed, unsaved = self.config.every_seconds is not None, stats.updates != self._saved_updates
        return timed and unsaved and stats.seconds - self._saved_seconds >= gap

    def _position(self) -> tuple[int, int, bool]:
        stats = self.stats
        return stats.training.updates, stats.evaluation.updates, stats.best.is_preferred


@dataclass
class Reporter(Watcher):
    """Writes the metrics at an interval and after early updates, and warns of unused policies."""

    seconds: float
    writer: RunWriter
    policies: Policies
    stats: TrainingStats
    _reported_at: float = field(default_factory=time.monotonic)
    _checked_policies: bool = False
    _updated: bool = False

    def after_turn(self) -> None:
        if time.monotonic() >= self._reported_at + self.seconds:
            self.report(scheduled=True)
        elif self._updated and self.writer.is_writing and is_recorded(self.stats.updates):
            self.policies.refresh_diagnostics()
            self.writer.records.write_update()
        self.writer.terminal.refresh(self._updated)
        self._updated = False

    def on_publish(self) -> None:
        self._updated = True

    def report(self, scheduled: bool = False) -> None:
        """Writes the metrics to the records and the log. A `scheduled` report may be left out."""
        if self.writer.is_writing and self.policies.trainers:
            self._reported_at = time.monotonic()
            self.policies.refresh_diagnostics()
            played = any(policy.episodes.count for policy in self.stats.policies.values())
            if played and not self._checked_policies:
                self._warn_of_unused_policies()
            self.writer.records.write_metrics(scheduled)
            self.writer.terminal.report_progress()

    def _warn_of_unused_policies(self) -> None:
        config, trainers = self.policies.config, self.policies.trainers
        self._checked_policies = True
        named = [*config.policies, *(name for c in config.curricula.values() for name in c.policy)]
        if all(trainer.frozen for trainer in trainers.values()):
            log.warning("Every agent so far has a frozen policy, so nothing is being trained.")
        if unused := [name for name in dict.fromkeys(named) if name and name not in trainers]:
            log.warning("No agent has had the policy %s yet. Check `agents`.", " or ".join(unused))
