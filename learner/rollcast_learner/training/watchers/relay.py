"""Brings to the leader what the followers have for the run directory, which it alone writes."""

import logging
from collections import Counter, deque
from dataclasses import dataclass

from rollcast_common.data.games import Results
from rollcast_common.data.steps import Episodes
from rollcast_common.logs import log
from rollcast_learner.core.stats import RunStats, TrainingStats
from rollcast_learner.reporting.metrics import additive_metrics
from rollcast_learner.serving.messages import Channel, EpisodesEnded
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.watcher import TurnPlan, Watcher
from rollcast_learner.training.watchers.records import Checkpointer

_MAX_LINES = 1000


class FollowerRelay(Watcher, logging.Handler):
    """Sends metrics, episodes and log lines at each turn, and experience before each checkpoint."""

    def __init__(self, policies: Policies, channel: Channel, stats: RunStats) -> None:
        super().__init__(logging.INFO)
        self._policies = policies
        self._channel = channel
        self._stats = stats
        self._lines: deque[tuple[int, str]] = deque(maxlen=_MAX_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append((record.levelno, record.getMessage()))

    def propose(self, plan: TurnPlan) -> None:
        episodes = [
            (e.episodes.to_json(), e.actor, e.policy) for e in self._channel.take_episodes()
        ]
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        metrics, results = additive_metrics(self._stats), self._channel.take_results()
        plan.reports = [
            {"metrics": metrics, "episodes": episodes, "results": results, "log": lines}
        ]

    def before_turn(self, plan: TurnPlan) -> None:
        if plan.save or plan.stop_reason:
            for trainer in self._policies.trainers.values():
                self._policies.ranks.send_arrays(trainer.get_data(), 0)
            _undo_drift(self._policies)


@dataclass
class LeaderRelay(Watcher):
    """Receives what each `FollowerRelay` sends."""

    policies: Policies
    channel: Channel
    checkpointer: Checkpointer
    stats: TrainingStats

    def before_turn(self, plan: TurnPlan) -> None:
        policies, ranks, metrics = self.policies, self.policies.ranks, Counter[str]()
        for rank, report in enumerate(plan.reports, 1):
            metrics.update(report["metrics"])
            for episodes, actor, policy in report["episodes"]:
                self.channel.add_episodes(EpisodesEnded(Episodes(**episodes), actor, policy))
            for results in report["results"]:
                self.channel.add_results(Results(*results))
            for level, line in report["log"]:
                log.log(level, "Rank %d: %s", rank, line)
        self.stats.other_ranks = dict(metrics)
        if plan.save or plan.stop_reason:
            for name in policies.trainers:
                shards = [ranks.receive_arrays(rank) for rank in range(1, ranks.size)]
                self.checkpointer.take_follower_data(name, shards)
            if _undo_drift(policies):
                log.warning(
                    "The ranks' weights have drifted apart, and all take rank 0's. The model or "
                    "the algorithm keeps something of its own batches, as batch normalisation "
                    "does."
                )
        if plan.stop_reason and policies.trainers:
            log.info("All %d ranks hold the same weights.", ranks.size)


def _undo_drift(policies: Policies) -> bool:
    """Gives all ranks the leader's weights if any rank has others. Returns True if one had."""
    if len(set(policies.ranks.all_gather(policies.weights_sha256()))) == 1:
        return False
    for trainer in policies.trainers.values():
        policies.ranks.broadcast_module(trainer.algorithm)
    return True
