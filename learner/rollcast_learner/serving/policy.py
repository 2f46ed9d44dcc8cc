"""One policy as its actors see it: its weights, and the way to its trainer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rollcast_common.data.contract import Contract, Inference, OnnxGraph, PolicyRunner, Snapshot
from rollcast_common.data.spaces import Array
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll, column_bytes
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.wire.handshake import Assignment
from rollcast_learner.core.masks import fully_masked_action
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.batcher import Batcher
from rollcast_learner.serving.flow.controller import Account
from rollcast_learner.serving.flow.supply import Supply
from rollcast_learner.training.sizing.sizes import Sizes

log = logging.getLogger("rollcast")


@dataclass(frozen=True)
class PolicySpec:
    """All that the training side hands over for a policy to be served."""

    name: str
    env: EnvSpec
    contract: Contract
    unroll_length: int
    """The longest that the run will ask for."""
    shortest_unroll: int
    sizes: Sizes
    """Those to begin with."""
    inference: Inference
    graph: OnnxGraph | None
    make_policy: Callable[[], PolicyRunner]
    """Makes a copy of the policy, for central inference."""
    cheap: bool
    """Whether a batch of such a copy is quick enough to run on the event loop."""
    row_seconds: float | None
    """What a step costs on a CPU core, if an actor that is far away may run the policy itself."""
    snapshot: Snapshot
    progress: float
    """The share of the run that was done when that snapshot was taken."""
    exploration: Callable[[range, float], Array]
    frozen: bool
    playing: float
    """Its exploration in an evaluation."""
    on_batch: Callable[[list[Unroll]], None]
    """Must not block. At most two batches are handed over and not yet published."""

    @property
    def resizable(self) -> bool:
        return self.shortest_unroll < self.unroll_length


class EpisodesEnded(NamedTuple):
    """Training episodes, for the run's records."""

    episodes: Episodes
    actor: int
    policy: str
    due: int = 0
    """They count once the policy has reached this version."""


class ServedPolicy(ABC):
    """A subclass decides when groups may collect, and what makes a batch."""

    def __init__(
        self,
        offer: PolicySpec,
        stats: TrafficStats,
        on_episodes: Callable[[EpisodesEnded], None],
        apart: bool = False,
    ) -> None:
        self.offer = offer
        self.snapshot = offer.snapshot
        """The weights to act with."""
        self.batcher = Batcher(offer.make_policy, offer.snapshot, offer.cheap, stats, apart)
        self.column_bytes = column_bytes(offer.contract, offer.unroll_length)
        self.weight_bytes = sum(spec.nbytes for spec in offer.graph.weights) if offer.graph else 0
        self.supply = Supply()
        """Replaced whole, so that any thread may read it."""
        self._progress = offer.progress
        self._stats = stats
        self._on_episodes = on_episodes
        self._reported_empty_mask = False

    def assignment(self, inference: Inference) -> Assignment:
        offer = self.offer
        graph = offer.graph if inference == "local" else None
        return Assignment(
            offer.name, inference, offer.unroll_length, offer.contract, graph, offer.playing
        )

    @property
    def collecting(self) -> bool:
        """Whether a batch can be expected. Any thread may ask."""
        return False

    def resize(self, sizes: Sizes, learner_keeps_up: bool) -> None:  # noqa: B027
        """Collect with new sizes, where they can change."""

    def exploration(self, slots: range) -> Array:
        return self.offer.exploration(slots, self._progress)

    def report_empty_mask(self, unroll: Unroll, actor: str) -> None:
        """Logs the first mask that leaves a part of the action with nothing to choose."""
        if unroll.mask is None or self._reported_empty_mask:
            return
        if part := fully_masked_action(self.offer.contract.spaces, unroll.mask, unroll.kind):
            self._reported_empty_mask = True
            log.warning(
                "%s sent an action mask that forbids every choice of %s. At such steps that part "
                "takes its first choice, and is not trained. If the episode is over there, end it.",
                actor,
                part,
            )

    @abstractmethod
    def open(self, account: Account) -> None: ...

    @abstractmethod
    def close(self, account: Account) -> None: ...

    @abstractmethod
    def report(self, account: Account, ended: EpisodesEnded) -> None: ...

    @abstractmethod
    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        """Spend a credit on an unroll that was made under versions `oldest` to `newest`."""

    @abstractmethod
    def publish(self, snapshot: Snapshot, progress: float, own_batch: bool = True) -> None:
        """The trainer is done with a batch, or with an update on other learners' batches alone."""

    @abstractmethod
    def expire(self) -> list[Account]:
        """The groups that have just been silent for too long."""

    def _count_queued(self, rows: int, most_rows: int) -> None:
        size = rows * self.column_bytes // self.offer.unroll_length
        self._stats.queues[self.offer.name] = size, rows / most_rows

    def _serve(self, snapshot: Snapshot, progress: float) -> None:
        self.snapshot = self.batcher.snapshot = snapshot
        self._progress = progress
