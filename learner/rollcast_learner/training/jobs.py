"""What other threads leave for the training thread to do."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.serving.actors.fleet import Fleet
from rollcast_learner.serving.flow.supply import Supply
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

    fleet: Fleet
    starts: SeedAllocator

    def offer(self, name: str, spaces: Spaces, env: EnvSpec) -> None:
        """Have the fleet serve it. Raises `UnfitSpacesError` if its actor is to be refused."""

    def update(self, name: str, unrolls: list[Unroll], progress: float | None = None) -> None: ...


class Jobs:
    """A learner on its own does them as they come."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def post(self, job: Callable[[], None]) -> None:
        """From any thread, as are the next two."""
        self._queue.put(job)

    def add_batch(self, name: str, unrolls: list[Unroll]) -> None:
        self.post(partial(self._work.update, name, unrolls))

    def ask_for_policy(self, name: str, spaces: Spaces, env: EnvSpec) -> Future[None]:
        future: Future[None] = Future()
        self.post(partial(self._offer, future, name, spaces, env))
        return future

    def supplies(self) -> dict[str, Supply]:
        """What each policy's actors could collect, on an average rank."""
        return self._work.fleet.supplies()

    def agree(self, orders: Orders) -> Orders:
        return orders

    def take_turn(self, orders: Orders) -> None:
        self.do_next()

    def do_next(self) -> None:
        """Do the next job, if one comes soon."""
        try:
            job = self._queue.get(timeout=_WAKE_SECONDS)
        except queue.Empty:
            return
        job()

    def close(self) -> None:
        pass

    def _offer(self, future: Future[None], name: str, spaces: Spaces, env: EnvSpec) -> None:
        try:
            self._work.offer(name, spaces, env)
        except UnfitSpacesError as refusal:
            future.set_exception(refusal)
        else:
            future.set_result(None)
