"""Flow control: who may collect, and when a batch may be trained on.

A credit lets one group collect one unroll. Credit comes from a pool of whole batches, and returns
to it when training on the data begins, so a slow learner slows its actors and no backlog grows.

By default nobody waits for a straggler, and nothing is dropped. A group that is far slower than the
rest collects outside the pool, and its unrolls are trained on whenever they come.

With `flow.max_lag`, data collected under version v has a deadline: it must be trained on by update
v + max_lag. The pool is never larger than what can be trained in that time, and the trainer waits
for a straggler rather than let its deadline pass. Only the data of an actor whose credit expired
can be too late.

Groups whose agents share envs can only collect together. If each waited for its turn, two actors
could each hold what the other lacks. So only one group of such a party draws on a pool. The others
follow it: they wait only while their trainer is at work and has its next batch.
"""

import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import Field, field_validator

from rollcast_common.data.unrolls import Unroll
from rollcast_learner.core.config.section import Count, Positive, Section, is_auto
from rollcast_learner.serving.flow.controller import Account, Credit
from rollcast_learner.serving.flow.supply import Supply, typical_speed
from rollcast_learner.serving.flow.unroll_queue import UnrollQueue, subtract

# A group is taken for silent after this many times its longest recent unroll.
_PATIENCE = 4
# Data from far away comes in bursts, so one spare batch does not show that the pool is too large.
_SPARE_UPDATES = 3
# A group that is this many times slower than is typical collects outside the pool.
_STRAGGLER = 2.5
_STRAGGLER_CREDITS = 2


class FlowConfig(Section):
    """Bounds on how far the actors may run ahead of the learner."""

    max_lag: Annotated[int, Field(ge=0)] | None = None
    """The most updates between collecting a step and training on it, for which the learner waits
    for slow actors. At 0, the two take turns. Default, or `auto`: it follows the fleet, and nobody
    is waited for."""
    max_queue_bytes: Count = 2 << 30
    """The most experience that is being collected or waits to be trained on."""
    credit_seconds: Positive = 5.0
    """The least time after which an actor that sends no unroll is taken to be silent."""
    overlap: bool = False
    """With `sync`: collect the next round during each update, which is faster, at a lag of 1."""

    @field_validator("max_lag", mode="before")
    @classmethod
    def _read_auto(cls, value: Any) -> Any:
        return None if is_auto(value) else value


class Flow:
    """Sizes here are in rows, and versions are counts of updates: update n trains version n."""

    def __init__(
        self,
        config: FlowConfig,
        row_bytes: float,
        version: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Call `resize` before anything else. Groups learn of a new length in `survey`."""
        self._config = config
        self._strict = config.max_lag is not None
        self._row_bytes = row_bytes
        self._clock = clock
        self._batch = self._length = self._lag = self.max_batches = 1
        self._pool_batches = 1
        self._spare_streak = 0
        self.learner_keeps_up = False
        """Whether the learner has time for all that the groups can collect."""
        self.version = self._next_update = version
        self._queue = UnrollQueue()
        self._promised: Counter[int] = Counter()  # rows of the pool's credit, by deadline
        self._accounts: set[Account] = set()
        self._silent: set[Account] = set()
        # Those waiting for a first credit, and for more. Unlike a dict's, their heads are cheap.
        self._idle: OrderedDict[Account, None] = OrderedDict()
        self._with_room: OrderedDict[Account, None] = OrderedDict()
        self._outside: OrderedDict[Account, None] = OrderedDict()
        self.connected_columns = 0
        self.stale_steps = 0

    @property
    def training(self) -> bool:
        return self._next_update > self.version

    @property
    def _taken_ahead(self) -> bool:
        return self._next_update > self.version + 1

    @property
    def queued_rows(self) -> int:
        return self._queue.rows.total()

    @property
    def accounts(self) -> Collection[Account]:
        return self._accounts

    @property
    def any_heard_from(self) -> bool:
        return len(self._accounts) > len(self._silent)

    def resize(self, batch_size: int, unroll_length: int, lag: int) -> None:
        self._batch, self._length, self._lag = batch_size, unroll_length, lag
        fitting = int(self._config.max_queue_bytes / (batch_size * self._row_bytes))
        self.max_batches = max(1, min(lag, fitting))
        self._pool_batches = min(self._pool_batches, self.max_batches)

    def open(self, account: Account) -> None:
        self._accounts.add(account)
        self.connected_columns += account.columns
        account.width, account.length = account.columns, account.length or self._length
        self._line_up(account)

    def close(self, account: Account) -> None:
        self._accounts.remove(account)
        self._silent.discard(account)
        self.connected_columns -= account.columns
        for line in (self._idle, self._with_room, self._outside):
            line.pop(account, None)
        for credit in account.credits:
            self._withdraw(credit)

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        """Spend a credit on an unroll that was made under versions `oldest` to `newest`."""
        credit, now = account.credits.popleft(), self._clock()
        self._silent.discard(account)
        self._withdraw(credit)
        if account.follows:
            credit.deadline = self._next_update + self.queued_rows // self._batch + self._lag
        if unroll is not None:
            self._queue.add(max(credit.deadline, oldest + self._lag), unroll)
            seconds = max(1e-9, (now - account.busy_since) / unroll.length)
            share = 0.25 if account.step_seconds else 1
            account.step_seconds += share * (seconds - account.step_seconds)
            account.width += share * (unroll.columns - account.width)
            account.slowest_step = max(seconds, 0.8 * account.slowest_step)
        account.busy_since = now
        # A credit in hand is begun only now, with weights at least as new as the last ones.
        for credit in account.credits:
            self._withdraw(credit)
            credit.deadline, credit.expired = max(credit.deadline, newest + self._lag), False
            self._promise(credit, account)
        self._line_up(account)

    def take(self) -> list[Unroll] | None:
        """The next batch, if one is ready. One may be taken ahead, while another is trained on."""
        if self._taken_ahead:
            return None
        if self._strict:
            self.stale_steps += self._queue.drop_before(self._next_update)
        if self.queued_rows < self._batch or (self._strict and self._must_wait()):
            return None
        self._next_update += 1
        return self._queue.take(self._batch, in_order=self._strict)

    def finish(self) -> None:
        """The update is done, and its weights are what credit from now on is spent with."""
        self.version += 1
        spare = self.training and self.queued_rows >= self._batch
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
        behind = self._taken_ahead or (self.training and self.queued_rows >= self._batch)
        while self._outside and not behind:
            self._lend(next(iter(self._outside)), self.version)
        held = self._promised.total() + self.queued_rows
        deadline = self.version + self._lag
        seconds_too = just_published or not self.training
        while line := self._idle or (seconds_too and self._with_room):
            pool = self._pool(first_credit=line is self._idle) - self._taken_ahead
            if (limit := min(pool, deadline - self._next_update + 1) * self._batch) <= 0:
                return
            account = next(iter(line))
            rows = account.columns * account.length
            last_update = self._next_update + (held + rows - 1) // self._batch
            # Groups need not add up to a batch, so the one that completes it may overdraw. If that
            # would make it late, it does so only once there are no newer weights to wait for.
            in_time = last_update <= deadline or not self.training
            if held + rows > limit and not (held < self._batch and in_time):
                return
            held += rows
            self._lend(account, max(deadline, last_update))

    def expire(self) -> list[Account]:
        """Take back the credit of silent groups, and return them. They may still deliver."""
        now, silent = self._clock(), []
        for account in self._accounts:
            usual = account.slowest_step * max(account.length, self._length)
            if (
                account.credits
                and not account.credits[0].expired
                and now - account.busy_since > max(self._config.credit_seconds, _PATIENCE * usual)
            ):
                silent += [] if account.follows else [account]
                self._silent.add(account)
                self._with_room.pop(account, None)
                for credit in account.credits:
                    self._withdraw(credit)
                    credit.expired = True
        return silent

    def survey(self, shortest_unroll: int) -> Supply:
        """Measure the groups, and fit each to the others' speed. Returns what they could give.

        A straggler leaves the pool, and gets shorter unrolls, so that its steps come in good time.
        """
        speeds = {account: self._speed(account) for account in self._accounts}
        timed = [(a.width, speed) for a, speed in speeds.items() if a.step_seconds]
        typical = typical_speed(timed)
        envs = 0.0
        for account, speed in speeds.items():
            share = speed / typical if typical else 1
            envs += account.width * (share if account.step_seconds else min(1, share))
            straggles, length = not self._strict and share * _STRAGGLER < 1, self._length
            while straggles and length > max(shortest_unroll, self._length * share * _PATIENCE):
                length = max(shortest_unroll, length // 2)
            resized = length != account.length and account.on_length is not None
            if resized and account.on_length:
                account.length = length
                account.on_length(length)
            if resized or straggles != account.straggles:
                account.straggles = straggles
                self._promise_anew(account)
                self._line_up(account)
        fixed = any(account.on_length is None for account in speeds)
        return Supply(self.connected_columns, envs, envs * typical, fixed)

    def _speed(self, account: Account) -> float:
        """Steps per second of one of its envs. An unroll that is overdue shows it to be lower."""
        busy = self._clock() - account.busy_since if account.credits else 0
        seconds = max(account.step_seconds, busy / account.length)
        return 1 / seconds if seconds else math.inf

    def _pool(self, first_credit: bool) -> int:
        """Its size in batches. Without `flow.max_lag`, no group idles while the trainer does."""
        if self._strict:
            return self.max_batches if self.learner_keeps_up else self._pool_batches
        # Further credits leave a batch over, for a group that joins.
        most = self.max_batches if first_credit else max(1, self.max_batches - 1)
        starved = first_credit and not self.training
        return most if self.learner_keeps_up or starved else min(most, self._pool_batches)

    def _must_wait(self) -> bool:
        """Whether data still being collected would miss its deadline if a batch were taken now."""
        promised = queued = 0
        for deadline in sorted(self._promised.keys() | self._queue.rows.keys()):
            promised += self._promised[deadline]
            queued += self._queue.rows[deadline]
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
        for line in (self._idle, self._with_room, self._outside):
            line.pop(account, None)
        depth = min(account.depth, _STRAGGLER_CREDITS) if account.straggles else account.depth
        if len(account.credits) < depth:
            in_turn = self._with_room if account.credits else self._idle
            (self._outside if account.follows or account.straggles else in_turn)[account] = None

    def _promise(self, credit: Credit, account: Account) -> None:
        if not (credit.expired or account.follows or account.straggles):
            credit.rows = account.columns * account.length
            self._promised[credit.deadline] += credit.rows

    def _promise_anew(self, account: Account) -> None:
        for credit in account.credits:
            self._withdraw(credit)
            self._promise(credit, account)

    def _withdraw(self, credit: Credit) -> None:
        if credit.rows:
            subtract(self._promised, credit.deadline, credit.rows)
            credit.rows = 0
