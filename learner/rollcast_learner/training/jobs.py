"""What other threads leave for the training thread to do."""

from dataclasses import dataclass
from typing import Protocol

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.serving.messages import (
    BatchReady,
    Channel,
    EvaluationFinished,
    PolicyRequested,
    RejectPolicy,
    ServingFailed,
    Supply,
)
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.policies import UnfitSpacesError
from rollcast_learner.training.sizing.policy_sizes import Plan

# The longest that the thread sleeps before it looks at its limits and signals again.
_WAKE_SECONDS = 0.1


@dataclass(frozen=True)
class Orders:
    """What holds for the next turn. Among several learners, the leader's count."""

    reason: str | None
    """To stop for. Any learner may have one."""
    save: bool
    progress: float
    lessons: dict[str, int]
    sizes: Plan


class Work(Protocol):
    """The run, as its jobs see it."""

    starts: SeedAllocator

    def offer(self, name: str, spaces: Spaces, env: EnvSpec) -> None:
        """Have the fleet serve it. Raises `UnfitSpacesError` if its actor is to be refused."""

    def update(self, name: str, unrolls: list[Unroll], progress: float | None = None) -> None: ...

    def finish_evaluation(self, played: Episodes | None) -> None: ...


class Jobs:
    """A learner on its own does them as they come."""

    def __init__(self, work: Work, channel: Channel) -> None:
        self._work = work
        self._channel = channel

    def supplies(self) -> dict[str, Supply]:
        """What each policy's actors could collect, on an average rank."""
        return self._channel.supplies()

    def agree(self, orders: Orders) -> Orders:
        return orders

    def take_turn(self, orders: Orders) -> None:
        self.do_next()

    def do_next(self, timeout: float = _WAKE_SECONDS) -> bool:
        """Handles the next event. Returns False if none came in time."""
        match event := self._channel.receive(timeout):
            case BatchReady():
                self._on_batch(event)
            case PolicyRequested():
                self._on_request(event)
            case EvaluationFinished(played):
                self._work.finish_evaluation(played)
            case ServingFailed(error):
                raise error
        return event is not None

    def close(self) -> None:
        pass

    def _on_batch(self, batch: BatchReady) -> None:
        self._work.update(batch.policy, batch.unrolls)

    def _on_request(self, request: PolicyRequested) -> None:
        try:
            self._work.offer(request.name, request.spaces, request.env)
        except UnfitSpacesError as refusal:
            self._channel.send(RejectPolicy(request.name, refusal))
