"""An actor that evaluates. Nothing that it sees goes near the queue."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import Episodes, Step
from rollcast_common.errors import ProtocolError
from rollcast_common.inference.state import ActingState
from rollcast_common.wire.handshake import EvaluationTask
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.batcher import Batcher
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.groups.training import Seat
from rollcast_learner.serving.policy import ServedPolicy


@dataclass(frozen=True)
class Order:
    """An evaluation that the training side wants."""

    task: EvaluationTask
    snapshots: dict[str, Snapshot]
    on_done: Callable[[Episodes | None], None]
    """Gets None if the evaluator is lost. Must not block."""


class Evaluator:
    def __init__(self, outbox: Outbox, stats: TrafficStats) -> None:
        self.outbox = outbox
        self.order: Order | None = None
        self._stats = stats
        self._groups: list[EvaluatingGroup] = []

    def open(self, seat: Seat, policy: ServedPolicy, central: bool) -> "EvaluatingGroup":
        offer = policy.offer
        # A copy of the policy of its own, whose weights stay as they are for a whole evaluation.
        batcher = next((group.batcher for group in self._groups if group.policy is policy), None)
        if central and not batcher:
            batcher = Batcher(offer.make_policy, policy.snapshot, offer.cheap, self._stats)
        self._groups.append(
            group := EvaluatingGroup(self, seat, policy, batcher if central else None)
        )
        if self.order:
            group.use(self.order)
        return group

    def begin(self, order: Order) -> None:
        self.order = order
        self.outbox.evaluation(order.task)
        for group in self._groups:
            group.use(order)

    def finish(self, episodes: Episodes | None) -> None:
        order, self.order = self.order, None
        if order:
            order.on_done(episodes)


class EvaluatingGroup:
    def __init__(
        self, evaluator: Evaluator, seat: Seat, policy: ServedPolicy, batcher: Batcher | None
    ) -> None:
        self.seat = seat
        self.policy = policy
        self.batcher = batcher
        self._evaluator = evaluator
        self._memory: ActingState
        self._exploration = np.full(len(seat.slots), policy.offer.playing, np.float32)
        self._unanswered = False

    def use(self, order: Order) -> None:
        """A policy whose first agent appears during the evaluation plays as it is."""
        offer, seat = self.policy.offer, self.seat
        snapshot = order.snapshots.setdefault(offer.name, self.policy.snapshot)
        # A policy that samples, as a frozen one does, draws the same noise in every evaluation.
        self._memory = ActingState(
            offer.contract, len(seat.slots), [order.task.first_seed, seat.number]
        )
        if self.batcher:
            self.batcher.snapshot = snapshot
        else:
            self._evaluator.outbox.weights(self.policy, snapshot)

    def on_step(self, step: Step) -> None:
        if not (self.batcher and self._evaluator.order) or self._unanswered:
            raise ProtocolError(f"group {self.seat.number} sent a step that was not asked for")
        self._unanswered = True
        self._memory.observe(step)
        self.batcher.submit(self._memory.inputs(self._exploration), self._answer)

    def on_episodes(self, episodes: Episodes) -> None:
        order = self._evaluator.order
        if not order or len(episodes.returns) != order.task.episodes:
            raise ProtocolError(
                "an evaluator should report exactly the episodes that were asked for"
            )
        self._evaluator.finish(episodes)

    def close(self) -> None:
        if self.batcher:
            self.batcher.close()
        self._evaluator.finish(None)

    def _answer(self, outputs: Arrays, _: int) -> None:
        self._memory.advance(outputs)
        self._unanswered = False
        self._evaluator.outbox.actions(self.seat.number, self.policy, outputs)
