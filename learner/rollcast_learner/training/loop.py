"""The training loop: receive unrolls, add them to the buffer, sample, transform, update, publish.

Whatever else happens on the training thread is done by a `Watcher`, which never calls the loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.core.stats import TrainingStats
from rollcast_learner.serving import messages
from rollcast_learner.training.coordinator import Coordinator
from rollcast_learner.training.policies import Policies, UnfitSpacesError
from rollcast_learner.training.publisher import Publisher
from rollcast_learner.training.trainer import Trainer
from rollcast_learner.training.watcher import TurnPlan, Watcher


def train_on(trainer: Trainer, unrolls: list[Unroll], progress: float) -> None:
    """Makes one update from fresh unrolls. With replay, that is any number of gradient steps."""
    # Where the update can be replayed as a graph, something stands in for the algorithm.
    buffer, algorithm = trainer.buffer, trainer.gpu or trainer.graphed or trainer.algorithm
    with trainer.updating(unrolls, progress) as fresh:
        buffer.add(fresh, trainer.version)
        for batch in buffer.sample():
            batch = trainer.transform(batch, progress)
            trainer.record(algorithm.update(batch, progress))
            if batch.keys is not None:
                buffer.update_priorities(batch.keys, trainer.priorities())


@dataclass
class TrainingLoop:
    """Works in turns. Each begins with a plan that all ranks share, and handles what has come."""

    coordinator: Coordinator
    policies: Policies
    publisher: Publisher
    watchers: Sequence[Watcher]
    stats: TrainingStats

    def run(self, interrupted: Callable[[], bool]) -> str:
        """Trains until a watcher or `interrupted` ends the run, and returns the stop reason."""
        while not (plan := self._begin_turn(interrupted())).stop_reason:
            for event in self.coordinator.receive(plan):
                if isinstance(event, messages.BatchReady):
                    self._update(event, plan.progress)
                else:
                    self._handle(event)
            for watcher in self.watchers:
                watcher.after_turn()
        # The final weights may yet be evaluated. Batches that still arrive are dropped.
        while not interrupted() and any(watcher.wind_down() for watcher in self.watchers):
            for event in self.coordinator.receive_after_training():
                self._handle(event)
        return plan.stop_reason

    def _begin_turn(self, interrupted: bool) -> TurnPlan:
        plan = TurnPlan(stop_reason="interrupted" if interrupted else None)
        for watcher in self.watchers:
            watcher.propose(plan)
        plan = self.coordinator.agree(plan)
        for watcher in self.watchers:
            watcher.before_turn(plan)
        return plan

    def _update(self, batch: messages.BatchReady, progress: float) -> None:
        trainer = self.policies.trainers[batch.policy]
        self.stats.set_training(True)
        with self.policies.changing_weights():
            train_on(trainer, batch.unrolls, progress)
            for watcher in self.watchers:
                watcher.on_update(batch, trainer)
            self.publisher.publish(batch.policy, own_batch=bool(batch.unrolls))
        for watcher in self.watchers:
            watcher.on_publish()
        self.stats.set_training(False)

    def _handle(self, event: messages.Event) -> None:
        match event:
            case messages.PolicyRequested():
                try:
                    trainer = self.policies.trainer_for_actor(event)
                except UnfitSpacesError as refusal:
                    self.coordinator.reject(event, refusal)
                    return
                for watcher in self.watchers:
                    watcher.on_policy(event, trainer)
                self.publisher.add_policy(event.name, event.env)
            case messages.EvaluationFinished(episodes):
                for watcher in self.watchers:
                    watcher.on_evaluation(episodes)
            case messages.ServingFailed(error):
                raise error
