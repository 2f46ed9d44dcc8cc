"""An actor's group of slots, under either kind of inference. Both end in `_deliver`."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from rollcast_common.data.limits import MAX_UNPLAYED
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, Episodes, Step
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import ProtocolError
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_learner.core.masks import unmask_final_rows
from rollcast_learner.core.screening import screen
from rollcast_learner.core.serials import Serials
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.flow.controller import Account
from rollcast_learner.serving.groups.actor import ActorUsage
from rollcast_learner.serving.groups.outbox import Outbox
from rollcast_learner.serving.policy import EpisodesEnded, ServedPolicy

log = logging.getLogger("rollcast")


@dataclass(frozen=True)
class Seat:
    """Where a group stands in the fleet."""

    actor: str
    actor_number: int
    number: int
    slots: range
    """The slots' numbers across the whole fleet."""
    noise_seed: Sequence[int]
    usage: ActorUsage
    follows: bool = False
    """Whether another group of the same envs sets its pace."""
    any_length: bool = False
    """Whether the actor can change the length of the unrolls that it builds."""


class Group(ABC):
    credit_depth: int

    def __init__(
        self, seat: Seat, policy: ServedPolicy, outbox: Outbox, stats: TrafficStats
    ) -> None:
        self.seat = seat
        self.policy = policy
        self.account = Account(
            len(seat.slots),
            self.credit_depth,
            self._on_credit,
            first_slot=seat.slots.start,
            follows=seat.follows,
            length=policy.offer.unroll_length,
        )
        self._outbox = outbox
        self._stats = stats
        self._warned = False
        self._serials = Serials(len(seat.slots))
        # Episodes arrive ahead of their unroll, and cannot outnumber its rows.
        self._unroll_rows = len(seat.slots) * (policy.offer.unroll_length + 1)
        self._episodes_left: float = self.credit_depth * self._unroll_rows

    def on_episodes(self, episodes: Episodes) -> None:
        unplayed = episodes.lengths.count(0)
        self._episodes_left -= len(episodes.returns) - unplayed + unplayed / MAX_UNPLAYED
        if self._episodes_left < 0:
            raise ProtocolError(f"group {self.seat.number} reported more episodes than steps")
        ended = EpisodesEnded(episodes, self.seat.actor_number, self.policy.offer.name)
        self.policy.report(self.account, ended)

    def close(self) -> None:
        self.policy.close(self.account)

    @abstractmethod
    def _on_credit(self) -> None: ...

    def _deliver(self, unroll: Unroll) -> None:
        # Row 0 is never padding, and versions only rise.
        oldest, newest = int(unroll.version[0].min()), int(unroll.version.max())
        if oldest < self.policy.offer.snapshot.version or newest > self.policy.snapshot.version:
            raise ProtocolError("an unroll names a version of the weights that was never sent")
        self._episodes_left += self._unroll_rows
        if unroll.mask is not None:
            self.policy.report_empty_mask(unroll, self.seat.actor)
            # A replay keeps masks as they are given, and no longer knows which rows were last.
            unroll.mask = unmask_final_rows(unroll.mask, unroll.kind)
        unroll.actor = self.seat.actor
        sound, lost, culprit = screen(self._serials.stamp(unroll))
        self._stats.invalid_steps += lost
        self.seat.usage.invalid_steps += lost
        self.seat.usage.steps += int(np.count_nonzero(unroll.kind[1:] > FIRST))
        self.seat.usage.invalid_streak = 0 if sound else self.seat.usage.invalid_streak + 1
        if culprit and not self._warned:
            self._warned = True
            log.warning(
                "%s sent NaN, infinite or huge numbers in %s. Such unrolls are not trained on.",
                self.seat.actor,
                culprit,
            )
        self.policy.deliver(self.account, sound, oldest, newest)


class LocalGroup(Group):
    """The actor runs the policy, and is sent its credit."""

    # Enough to cover a long round trip. It is the pool that bounds them.
    credit_depth = 4

    def __init__(
        self, seat: Seat, policy: ServedPolicy, outbox: Outbox, stats: TrafficStats
    ) -> None:
        super().__init__(seat, policy, outbox, stats)
        self.account.on_weights = partial(outbox.newer_weights, policy)
        if seat.any_length:
            self.account.on_length = partial(outbox.unroll_length, seat.number)

    def on_unroll(self, unroll: Unroll) -> None:
        if not self.account.credits:
            raise ProtocolError(f"group {self.seat.number} sent an unroll without credit")
        self._deliver(unroll)

    def _on_credit(self) -> None:
        exploration = self.policy.exploration(self.seat.slots)
        self._outbox.credit(self.seat.number, exploration, self.policy)


class CentralGroup(Group):
    """The learner runs the policy and records the unrolls. Without credit, a step waits here."""

    credit_depth = 1

    def __init__(
        self, seat: Seat, policy: ServedPolicy, outbox: Outbox, stats: TrafficStats
    ) -> None:
        super().__init__(seat, policy, outbox, stats)
        offer = policy.offer
        self._builder = UnrollBuilder(
            offer.contract, offer.unroll_length, len(seat.slots), seat.noise_seed
        )
        self._exploration = policy.exploration(seat.slots)
        self.account.on_length = partial(setattr, self._builder, "length")
        self._unanswered = False
        self._parked = False
        self._since = 0.0

    def close(self) -> None:
        self._stats.abandoned_steps += self._builder.unfinished_steps()
        super().close()

    def on_step(self, step: Step) -> None:
        if self._unanswered:
            raise ProtocolError(f"group {self.seat.number} sent a step before it had its actions")
        self._unanswered = True
        if unroll := self._builder.observe(step):
            self._deliver(unroll)
        self._parked, self._since = True, perf_counter()
        self._ask()

    def _on_credit(self) -> None:
        self._exploration = self.policy.exploration(self.seat.slots)
        self._ask()

    def _ask(self) -> None:
        if self._parked and self.account.credits:
            self._parked, arrived, self._since = False, self._since, perf_counter()
            self.seat.usage.parked += self._since - arrived
            self.policy.batcher.submit(self._builder.inputs(self._exploration), self._answer)

    def _answer(self, outputs: Arrays, version: int) -> None:
        self._builder.record(outputs, version)
        self.seat.usage.served += (seconds := perf_counter() - self._since)
        self._stats.inference_seconds.add(seconds)
        self._unanswered = False
        self._outbox.actions(self.seat.number, self.policy, outputs)
