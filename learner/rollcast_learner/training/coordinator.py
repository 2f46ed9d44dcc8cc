"""Decides what the training loop handles next, for a learner that works alone."""

from collections.abc import Iterator

from rollcast_common.errors import UsageError
from rollcast_learner.serving.messages import Channel, Event, PolicyRequested, RejectPolicy, Supply
from rollcast_learner.training.watcher import TurnPlan

# The loop sleeps at most this long before it looks at its limits and signals again.
WAKE_SECONDS = 0.1


class Coordinator:
    """Passes on the serving thread's events as they come. `RankSync` does it for several ranks."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def share_address(self, address: str) -> None:
        """Tells the other ranks where this one listens, before any actor is let in."""

    def agree(self, plan: TurnPlan) -> TurnPlan:
        """Returns the plan that holds on all ranks, given this rank's."""
        return plan

    def receive(self, plan: TurnPlan) -> Iterator[Event]:
        """Yields the events of one turn."""
        return self.receive_after_training()

    def receive_after_training(self) -> Iterator[Event]:
        """Yields only events that this rank can handle without the others."""
        if event := self._channel.receive(WAKE_SECONDS):
            yield event

    def reject(self, request: PolicyRequested, error: UsageError) -> None:
        self._channel.send(RejectPolicy(request.name, error))

    def supplies(self) -> dict[str, Supply]:
        """Returns what each policy's actors could collect, on an average rank."""
        return self._channel.supplies()
