"""Runs evaluations on the evaluating actor. None of its steps are trained on."""

import numpy as np

from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.errors import ProtocolError
from rollcast_common.inference.builder import ActingState
from rollcast_learner.core.stats import FleetStats
from rollcast_learner.serving.batcher import Batcher
from rollcast_learner.serving.groups.actor import GroupSpec
from rollcast_learner.serving.messages import Channel, EvaluationFinished, StartEvaluation
from rollcast_learner.serving.policy import ServedPolicy


class Evaluator:
    """Holds the groups of whichever actor evaluates, and the evaluation that is under way."""

    def __init__(self, channel: Channel, stats: FleetStats) -> None:
        self.current: StartEvaluation | None = None
        self._channel = channel
        self.stats = stats
        self.groups: list[EvaluationGroup] = []

    def start(self, evaluation: StartEvaluation) -> None:
        self.current = StartEvaluation(evaluation.task, evaluation.snapshots.copy())
        if not self.groups:
            self.finish(None)
            return
        self.groups[0].spec.actor.outbox.evaluation(evaluation.task)
        for group in self.groups:
            group.start(self.current)

    def finish(self, episodes: Episodes | None) -> None:
        if self.current:
            self.current = None
            self._channel.emit(EvaluationFinished(episodes))


class EvaluationGroup:
    def __init__(
        self, spec: GroupSpec, policy: ServedPolicy, central: bool, evaluator: Evaluator
    ) -> None:
        self.spec = spec
        self.policy = policy
        # The policy gets a copy of its own, whose weights stay as they are for a whole evaluation.
        shared = next((each.batcher for each in evaluator.groups if each.policy is policy), None)
        self.batcher: Batcher | None = (shared or policy.new_batcher()) if central else None
        self._evaluator = evaluator
        self._state: ActingState
        self._exploration = np.full(len(spec.slots), policy.spec.evaluation_exploration, np.float32)
        self._unanswered = False
        evaluator.groups.append(self)
        evaluator.stats.evaluators = 1
        if evaluator.current:
            self.start(evaluator.current)

    def start(self, evaluation: StartEvaluation) -> None:
        # A policy whose first agent appears during the evaluation plays with its current weights.
        snapshot = evaluation.snapshots.setdefault(self.policy.spec.name, self.policy.snapshot)
        # A policy that samples, as a frozen one does, draws the same noise in every evaluation.
        seed = [evaluation.task.first_seed, self.spec.number]
        self._state = ActingState(self.policy.spec.contract, len(self.spec.slots), seed)
        if self.batcher:
            self.batcher.snapshot = snapshot
        else:
            self.spec.actor.outbox.weights(self.policy, snapshot)

    def on_step(self, step: Step) -> None:
        if not (self.batcher and self._evaluator.current) or self._unanswered:
            raise ProtocolError(f"group {self.spec.number} sent a step that was not asked for")
        self._unanswered = True
        self._state.observe(step)
        self.batcher.submit(self._state.inputs(self._exploration), self._answer)

    def on_episodes(self, episodes: Episodes) -> None:
        current = self._evaluator.current
        if not current or len(episodes.returns) != current.task.episodes:
            raise ProtocolError(
                "an evaluator should report exactly the episodes that were asked for"
            )
        self._evaluator.finish(episodes)

    def close(self) -> None:
        if self.batcher:
            self.batcher.close()
        self._evaluator.groups.remove(self)
        self._evaluator.stats.evaluators = 0
        self._evaluator.finish(None)

    def _answer(self, outputs: Arrays, _: int) -> None:
        self._state.advance(outputs)
        self._unanswered = False
        self.spec.actor.outbox.actions(self.spec.number, self.policy, outputs)
