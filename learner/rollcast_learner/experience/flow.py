"""Flow control: who may collect, and when a batch may be trained on.

A credit lets one group collect one unroll. Credit comes from a pool of whole batches, and returns
to it when training on the data begins, so a slow learner slows its actors and no backlog grows.

Data collected under version v has a deadline: it must be trained on by update v + max_lag. The pool
is never larger than what can be trained in that time, and the trainer waits for a straggler
rather than let its deadline pass. Only the data of an actor whose credit expired can be too late.

Groups whose agents share envs can only collect together. If each waited for its turn, two actors
could each hold what the other lacks. So only one group of such a party draws on a pool. The others
follow it: they wait only while their trainer is at work and has its next batch.
"""

import heapq
import itertools
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from rollcast_common.unrolls import Unroll
from rollcast_learner.config.section import Count, Positive, Section

# A group is taken for silent after this many times its longest recent unroll.
_PATIENCE = 4
# Data from far away comes in bursts, so one spare batch does not show that the pool is too large.
_SPARE_UPDATES = 3


class FlowConfig(Section):
    """Bounds on how far the actors may run ahead of the learner."""

    max_lag: Annotated[int, Field(ge=0)] = 4
    """The most updates between collecting a step and training on it. At 0, the two take turns."""
    max_queue_bytes: Count = 2 << 30
    """The most experience that is being collected or waits to be trained on."""
    credit_seconds: Positive = 5.0
    """The least time that the learner waits for a silent actor's unroll."""
    overlap: bool = False
    """With `sync`: collect the next round during each update, which is faster, at a lag of 1."""


@dataclass(slots=True)
class Credit:
    deadline: int
    expired: bool = False


@dataclass(eq=False)
class Account:
    """One group's standing with the pool."""

    columns: int
    depth: int
    """The most credits that it may hold. More than one hide the network's round trip."""
    on_credit: Callable[[], None]
    credits: deque[Credit] = field(default_factory=deque)
    busy_since: float = 0.0
    pace: float = 0.0
    first_slot: int = 0
    follows: bool = False
    """Whether another group of the same envs sets its pace."""


class Flow:
    """Versions here are counts of updates: update n trains the weights of version n."""

    def __init__(
        self,
        config: FlowConfig,
        batch_columns: int,
        column_bytes: int,
        version: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config = config
        self._batch = batch_columns
        self._clock = clock
        fitting = config.max_queue_bytes // (batch_columns * column_bytes)
        self.max_batches = max(1, min(config.max_lag, fitting))
        self._pool_batches = 1
        self._spare_streak = 0
        self.version = version
        self._next_update = version
        self._queue: list[tuple[int, int, Unroll]] = []
        self._arrivals = itertools.count()
        self._queued: Counter[int] = Counter()  # columns, by deadline
        self._promised: Counter[int] = Counter()  # columns of unexpired credit, by deadline
        self._accounts: set[Account] = set()
        self._silent: set[Account] = set()
        # Those waiting for a first credit, and for more. Unlike a dict's, their heads are cheap.
        self._idle: OrderedDict[Account, None] = OrderedDict()
        self._with_room: OrderedDict[Account, None] = OrderedDict()
        self._followers: OrderedDict[Account, None] = OrderedDict()
        self.connected_columns = 0
        self.stale_steps = 0

    @property
    def training(self) -> bool:
        return self._next_update > self.version

    @property
    def _taken_ahead(self) -> bool:
        return self._next_update > self.version + 1

    @property
    def queued_columns(self) -> int:
        return self._queued.total()

    @property
    def any_heard_from(self) -> bool:
        return len(self._accounts) > len(self._silent)

    def open(self, account: Account) -> None:
        self._accounts.add(account)
        self.connected_columns += account.columns
        self._line_up(account)

    def close(self, account: Account) -> None:
        self._accounts.remove(account)
        self._silent.discard(account)
        self.connected_columns -= account.columns
        for line in (self._idle, self._with_room, self._followers):
            line.pop(account, None)
        for credit in account.credits:
            self._withdraw(credit, account)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        """Spend a credit on an unroll that was made under versions `oldest` to `newest`."""
        credit = account.credits.popleft()
        self._silent.discard(account)
        self._withdraw(credit, account)
        if account.follows:
            turn = self._next_update + self.queued_columns // self._batch
            credit.deadline = turn + self._config.max_lag
        if unroll is not None:
            self._enqueue(max(credit.deadline, oldest + self._config.max_lag), unroll)
        now = self._clock()
        account.pace = max(now - account.busy_since, 0.8 * account.pace)
        account.busy_since = now
        # A credit in hand is begun only now, with weights at least as new as the last ones.
        for credit in account.credits:
            self._withdraw(credit, account)
            credit.deadline = max(credit.deadline, newest + self._config.max_lag)
            self._promise(credit, account)
        self._line_up(account)

    def take(self) -> list[Unroll] | None:
        """The next batch, if one is ready. One may be taken ahead, while another is trained on."""
        if self._taken_ahead:
            return None
        while self._queue and self._queue[0][0] < self._next_update:
            self.stale_steps += int(self._dequeue(self._batch).transitions().sum())
        if self.queued_columns < self._batch or self._must_wait():
            return None
        batch, missing = [], self._batch
        while missing:
            batch.append(self._dequeue(missing))
            missing -= batch[-1].columns
        self._next_update += 1
        return batch

    def finish(self) -> None:
        """The update is done, and its weights are what credit from now on is spent with."""
        self.version += 1
        spare = self.training and self.queued_columns >= self._batch
        self._spare_streak = self._spare_streak + 1 if spare else 0
        if not self.training:
            self._pool_batches = min(self.max_batches, self._pool_batches + 1)
        elif self._spare_streak == _SPARE_UPDATES:
            # With a whole batch to spare, more credit would only add lag.
            self._pool_batches, self._spare_streak = max(1, self._pool_batches - 1), 0

    def skip(self) -> None:
        """An update was made on other learners' batches alone."""
        self.version += 1
        self._next_update += 1

    def grant(self, just_published: bool = False) -> None:
        """Hand out what the pool has left, in turn.

        Second credits are not urgent. During an update they wait for its weights, which saves
        each actor a message.
        """
        if self._followers and not (
            self._taken_ahead or (self.training and self.queued_columns >= self._batch)
        ):
            while self._followers:
                self._lend(next(iter(self._followers)), self.version)
        held = self._promised.total() + self.queued_columns
        deadline = self.version + self._config.max_lag
        batches = self._pool_batches - self._taken_ahead
        limit = min(batches, deadline - self._next_update + 1) * self._batch
        seconds_too = just_published or not self.training
        while limit > 0 and (line := self._idle or (seconds_too and self._with_room)):
            account = next(iter(line))
            last_update = self._next_update + (held + account.columns - 1) // self._batch
            # Groups need not add up to a batch, so the one that completes it may overdraw. If that
            # would make it late, it does so only once there are no newer weights to wait for.
            may_overdraw = held < self._batch and (last_update <= deadline or not self.training)
            if held + account.columns > limit and not may_overdraw:
                return
            held += account.columns
            self._lend(account, max(deadline, last_update))

    def expire(self) -> list[Account]:
        """Take back the credit of silent groups, and return them. They may still deliver."""
        now, silent = self._clock(), []
        for account in self._accounts:
            patience = max(self._config.credit_seconds, _PATIENCE * account.pace)
            if (
                account.credits
                and not account.credits[0].expired
                and now - account.busy_since > patience
            ):
                silent += [] if account.follows else [account]
                self._silent.add(account)
                self._with_room.pop(account, None)
                for credit in account.credits:
                    self._withdraw(credit, account)
                    credit.expired = True
        return silent

    def _must_wait(self) -> bool:
        """Whether data still being collected would miss its deadline if a batch were taken now."""
        promised = queued = 0
        for deadline in sorted(self._promised.keys() | self._queued.keys()):
            promised += self._promised[deadline]
            queued += self._queued[deadline]
            if queued >= self._batch:
                return False
            if (
                deadline >= self._next_update
                and promised > (deadline - self._next_update) * self._batch
            ):
                return True
        return False

    def _lend(self, account: Account, deadline: int) -> None:
        if not account.credits:
            account.busy_since = self._clock()
        account.credits.append(credit := Credit(deadline))
        self._promise(credit, account)
        self._line_up(account)
        account.on_credit()

    def _line_up(self, account: Account) -> None:
        for line in (self._idle, self._with_room, self._followers):
            line.pop(account, None)
        if len(account.credits) < account.depth:
            in_turn = self._with_room if account.credits else self._idle
            (self._followers if account.follows else in_turn)[account] = None

    def _promise(self, credit: Credit, account: Account) -> None:
        credit.expired = False
        if not account.follows:
            self._promised[credit.deadline] += account.columns

    def _withdraw(self, credit: Credit, account: Account) -> None:
        if not (credit.expired or account.follows):
            _subtract(self._promised, credit.deadline, account.columns)

    def _enqueue(self, deadline: int, unroll: Unroll) -> None:
        heapq.heappush(self._queue, (deadline, next(self._arrivals), unroll))
        self._queued[deadline] += unroll.columns

    def _dequeue(self, most: int) -> Unroll:
        """Up to `most` columns of the unroll that is due first."""
        deadline, arrival, unroll = heapq.heappop(self._queue)
        if unroll.columns > most:
            heapq.heappush(self._queue, (deadline, arrival, unroll.select(slice(most, None))))
            unroll = unroll.select(slice(most))
        _subtract(self._queued, deadline, unroll.columns)
        return unroll


def _subtract(columns: Counter[int], deadline: int, count: int) -> None:
    columns[deadline] -= count
    if not columns[deadline]:
        del columns[deadline]
