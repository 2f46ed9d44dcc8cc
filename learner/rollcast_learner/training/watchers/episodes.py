"""Takes the training episodes that actors report into the records, the stats and the curricula."""

from collections import deque

from rollcast_learner.core.stats import RunStats
from rollcast_learner.serving.messages import Channel, EpisodesEnded
from rollcast_learner.training.outliers import OutlierFilter
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.run_writer import RunWriter
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.curricula import Curricula


class EpisodeCounter(Watcher):
    """Counts episodes in order. They wait until they are due, and until outliers can be told."""

    def __init__(
        self,
        channel: Channel,
        policies: Policies,
        outliers: OutlierFilter,
        curricula: Curricula,
        writer: RunWriter,
        stats: RunStats,
    ) -> None:
        self._channel = channel
        self._trainers = policies.trainers
        self._outliers = outliers
        self._curricula = curricula
        self._writer = writer
        self._stats = stats
        self._waiting: deque[EpisodesEnded] = deque()

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.stop_reason and self._outliers.stop_waiting():
            self._count()

    def after_turn(self) -> None:
        if self._writer.is_writing:
            self._count()
            self._curricula.advance()

    def _count(self) -> None:
        waiting, stats, envs = self._waiting, self._stats, self._stats.all_envs
        waiting.extend(self._channel.take_episodes())
        while waiting:
            ended, trainer = waiting[0], self._trainers[waiting[0].policy]
            if ended.due > trainer.version:
                return
            scored = self._outliers.for_scores(
                ended.episodes, ended.actor, ended.policy, len(waiting)
            )
            if scored is None:
                return
            if not trainer.frozen:
                self._writer.write_episodes(ended.episodes, ended.actor, ended.policy)
                stats.episodes.add(scored, envs)
            stats.training.policy(ended.policy).episodes.add(scored, envs)
            self._curricula.add_episodes(scored, ended.policy)
            waiting.popleft()
