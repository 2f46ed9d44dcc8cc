"""The pool of credit, which decides who may collect and when a batch may be trained on.

The pool holds a number of whole batches. Credit returns to it when training on the data begins, so
a slow learner slows its actors and no backlog grows.

By default nobody waits for a straggler, and nothing is dropped. A group that is far slower than the
rest collects outside the pool, and its unrolls are trained on whenever they come.

With `flow.max_lag`, data collected under version v has a deadline: it must be trained on by update
v + max_lag. The pool is never larger than what can be trained in that time, and the trainer waits
for a straggler rather than let its deadline pass. Only the data of an actor whose credit expired
can be too late.

Groups whose agents share envs can only collect together. If each waited for its turn, two actors
could each hold what the other lacks. So only one of these groups draws on a pool. The others
follow it: they wait only while their trainer is at work and has its next batch.
"""

import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable

from rollcast_learner.serving.config import FlowConfig
from rollcast_learner.serving.flow.controller import Account, Credit
from rollcast_learner.serving.messages import Supply

# A group is taken for silent after this many times its longest recent unroll.
_PATIENCE = 4
# Data from far away comes in bursts, so one spare batch does not show that the pool is too large.
_SPARE_UPDATES = 3
# A group that is this many times slower than is typical collects outside the pool.
_STRAGGLER = 2.5
_STRAGGLER_CREDITS = 2


class CreditPool:
    """Sizes are in rows. A version is a count of updates, so update n trains version n."""

    def __init__(
        self,
        config: FlowConfig,
        row_bytes: float,
        version: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Call `resize` first. Groups are told a new length in `adapt_to_speeds`."""
        self._config = config
        self.strict = config.max_lag is not None
        self._row_bytes = row_bytes
        self._clock = clock
        self.batch_size = self.unroll_length = self._lag = self.max_batches = 1
        self._pool_batches = 1
        self._spare_streak = 0
        self.learner_keeps_up = False
        """True if the learner has time for all that the groups can collect."""
        self.version = self.next_update = version
        self.queued: Counter[int] = Counter()
        """The rows that wait to be trained on, by deadline."""
        self._promised: Counter[int] = Counter()
        """The rows that are being collected on the pool's credit, by deadline."""
        self.accounts: set[Account] = set()
        self._silent: set[Account] = set()
        # Groups wait in line for a first credit, for a further one, or outside the pool. Unlike
        # a dict, an OrderedDict finds its first key at once after many deletions.
        self._idle: OrderedDict[Account, None] = OrderedDict()
        self._with_room: OrderedDict[Account, None] = OrderedDict()
        self._outside: OrderedDict[Account, None] = OrderedDict()

    @property
    def training(self) -> bool:
        return self.next_update > self.version

    @property
    def taken_ahead(self) -> bool:
        return self.next_update > self.version + 1

    @property
    def queued_rows(self) -> int:
        return self.queued.total()

    @property
    def any_active(self) -> bool:
        return len(self.accounts) > len(self._silent)

    def resize(self, batch_size: int, unroll_length: int, lag: int) -> None:
        self.batch_size, self.unroll_length, self._lag = batch_size, unroll_length, lag
        fitting = int(self._config.max_queue_bytes / (batch_size * self._row_bytes))
        self.max_batches = max(1, min(lag, fitting))
        self._pool_batches = min(self._pool_batches, self.max_batches)

    def open(self, account: Account) -> None:
        self.accounts.add(account)
        account.width, account.length = account.columns, account.length or self.unroll_length
        self._requeue(account)

    def close(self, account: Account) -> None:
        self.accounts.remove(account)
        self._silent.discard(account)
        for line in (self._idle, self._with_room, self._outside):
            line.pop(account, None)
        for credit in account.credits:
            self._withdraw(credit)

    def spend(self, account: Account, length: int, columns: int, oldest: int, newest: int) -> int:
        """Spends a credit on an unroll of versions `oldest` to `newest`. Returns its deadline."""
        credit, now = account.credits.popleft(), self._clock()
        self._silent.discard(account)
        self._withdraw(credit)
        if account.follows:
            credit.deadline = self.next_update + self.queued_rows // self.batch_size + self._lag
        deadline = max(credit.deadline, oldest + self._lag)
        if columns:
            self.queued[deadline] += columns * length
            seconds = max(1e-9, (now - account.busy_since) / length)
            share = 0.25 if account.step_seconds else 1
            account.step_seconds += share * (seconds - account.step_seconds)
            account.width += share * (columns - account.width)
            account.slowest_step = max(seconds, 0.8 * account.slowest_step)
        account.busy_since = now
        # A credit in hand is begun only now, with weights at least as new as the last ones.
        for credit in account.credits:
            self._withdraw(credit)
            credit.deadline, credit.expired = max(credit.deadline, newest + self._lag), False
            self._promise(credit, account)
        self._requeue(account)
        return deadline

    def begin_update(self) -> bool:
        """Returns True, and counts the update as begun, if a batch may be taken now."""
        if self.queued_rows < self.batch_size or (self.strict and self._must_wait()):
            return False
        self.next_update += 1
        return True

    def finish_update(self) -> None:
        """Counts an update as done, and fits the pool's size to how long the trainer waited."""
        self.version += 1
        spare = self.training and self.queued_rows >= self.batch_size
        self._spare_streak = self._spare_streak + 1 if spare else 0
        if not self.training:
            self._pool_batches = min(self.max_batches, self._pool_batches + 1)
        elif self._spare_streak == _SPARE_UPDATES:
            # With a whole batch to spare, more credit would only add lag.
            self._pool_batches, self._spare_streak = max(1, self._pool_batches - 1), 0

    def skip_update(self) -> None:
        """Counts an update that was made on other learners' batches alone."""
        self.version += 1
        self.next_update += 1

    def grant(self, just_published: bool = False) -> None:
        """Grants what the pool has left to the groups, in turn.

        Further credits are not urgent. During an update they wait for its weights, which saves
        each actor a message.
        """
        behind = self.taken_ahead or (self.training and self.queued_rows >= self.batch_size)
        while self._outside and not behind:
            self._lend(next(iter(self._outside)), self.version)
        held = self._promised.total() + self.queued_rows
        deadline = self.version + self._lag
        further_too = just_published or not self.training
        while line := self._idle or (further_too and self._with_room):
            pool = self._size(first_credit=line is self._idle) - self.taken_ahead
            if (limit := min(pool, deadline - self.next_update + 1) * self.batch_size) <= 0:
                return
            account = next(iter(line))
            rows = account.columns * account.length
            last_update = self.next_update + (held + rows - 1) // self.batch_size
            # Groups need not add up to a batch, so the one that completes it may overdraw. If that
            # would make it late, it does so only once there are no newer weights to wait for.
            in_time = last_update <= deadline or not self.training
            if held + rows > limit and not (held < self.batch_size and in_time):
                return
            held += rows
            self._lend(account, max(deadline, last_update))

    def expire(self) -> list[Account]:
        """Takes back the credit of silent groups, which may still deliver. Returns them."""
        now, silent = self._clock(), []
        for account in self.accounts:
            usual = account.slowest_step * max(account.length, self.unroll_length)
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

    def adapt_to_speeds(self, shortest_unroll: int) -> Supply:
        """Fits each group to the others' speed. Returns what they could give.

        A straggler leaves the pool, and gets shorter unrolls, so that its steps come in good time.
        """
        speeds = {account: self._speed(account) for account in self.accounts}
        timed = [(a.width, speed) for a, speed in speeds.items() if a.step_seconds]
        # The typical speed is the envs' mean speed, in which each env counts by its steps.
        total = sum(width * speed for width, speed in timed)
        typical = sum(width * speed**2 for width, speed in timed) / total if total else 0
        envs = 0.0
        for account, speed in speeds.items():
            share = speed / typical if typical else 1
            envs += account.width * (share if account.step_seconds else min(1, share))
            straggles, length = not self.strict and share * _STRAGGLER < 1, self.unroll_length
            longest = max(shortest_unroll, length * share * _PATIENCE)
            while straggles and length > longest:
                length = max(shortest_unroll, length // 2)
            resized = length != account.length and account.on_length is not None
            if resized and account.on_length:
                account.length = length
                account.on_length(length)
            if resized or straggles != account.straggles:
                account.straggles = straggles
                for credit in account.credits:
                    self._withdraw(credit)
                    self._promise(credit, account)
                self._requeue(account)
        fixed = any(account.on_length is None for account in speeds)
        return Supply(sum(account.columns for account in speeds), envs, envs * typical, fixed)

    def _speed(self, account: Account) -> float:
        """Returns the steps per second of one of the group's envs. An overdue unroll lowers it."""
        busy = self._clock() - account.busy_since if account.credits else 0
        seconds = max(account.step_seconds, busy / account.length)
        return 1 / seconds if seconds else math.inf

    def _size(self, first_credit: bool) -> int:
        """Returns the pool's size in batches."""
        if self.strict:
            return self.max_batches if self.learner_keeps_up else self._pool_batches
        # Further credits leave a batch over, for a group that joins.
        most = self.max_batches if first_credit else max(1, self.max_batches - 1)
        # No group is left idle while the trainer has nothing to do.
        starved = first_credit and not self.training
        return most if self.learner_keeps_up or starved else min(most, self._pool_batches)

    def _must_wait(self) -> bool:
        """True if data still being collected would miss its deadline if a batch were taken now."""
        promised = queued = 0
        for deadline in sorted(self._promised.keys() | self.queued.keys()):
            promised += self._promised[deadline]
            queued += self.queued[deadline]
            if queued >= self.batch_size:
                return False
            if (
                deadline >= self.next_update
                and promised > (deadline - self.next_update) * self.batch_size
            ):
                return True
        return False

    def _lend(self, account: Account, deadline: int) -> None:
        if not account.credits:
            account.busy_since = self._clock()
        account.credits.append(credit := Credit(deadline))
        self._promise(credit, account)
        self._requeue(account)
        account.on_credit()

    def _requeue(self, account: Account) -> None:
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

    def _withdraw(self, credit: Credit) -> None:
        if credit.rows:
            subtract(self._promised, credit.deadline, credit.rows)
            credit.rows = 0


def subtract(rows: Counter[int], deadline: int, count: int) -> None:
    """Subtracts without leaving an entry of 0, of which a long run would gather millions."""
    rows[deadline] -= count
    if not rows[deadline]:
        del rows[deadline]
