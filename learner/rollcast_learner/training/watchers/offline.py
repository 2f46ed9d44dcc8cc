"""Keeps the updates coming in a run that has no actors to send batches."""

from dataclasses import dataclass

from rollcast_learner.serving.messages import BatchReady, Channel
from rollcast_learner.training.policies import Policies
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher


@dataclass
class OfflineUpdates(Watcher):
    """Has one empty batch waiting at all times, behind whatever else has happened."""

    channel: Channel
    policies: Policies
    _waiting: BatchReady | None = None

    def propose(self, plan: TurnPlan) -> None:
        if not self._waiting:
            trained = {
                name: t.updates for name, t in self.policies.trainers.items() if not t.frozen
            }
            self._waiting = BatchReady(min(trained, key=trained.__getitem__), [])
            self.channel.emit(self._waiting)

    def on_update(self, batch: BatchReady, trainer: Trainer) -> None:
        if batch is self._waiting:
            self._waiting = None
