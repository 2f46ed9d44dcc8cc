"""The default flow: groups collect whenever the pool has credit, and their unrolls are queued."""

import heapq
import itertools
import time

from rollcast_common.data.unrolls import Unroll
from rollcast_common.logs import log
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.config import CollectionConfig
from rollcast_learner.serving.flow.controller import Account, FlowController
from rollcast_learner.serving.flow.credit import CreditPool, subtract
from rollcast_learner.serving.messages import Channel, PublishWeights
from rollcast_learner.serving.policy import FlowSizes, ServedPolicy

# With more groups than this, speeds are measured by the clock, and not as each group joins.
_FEW_GROUPS = 64
# Groups in the middle of an unroll get new weights this often in it, within this much traffic.
_PUSHES_PER_UNROLL = 2
_PUSHED_BYTES_PER_SECOND = 50e6
_PUSHES_PER_SECOND = 1000


class AsyncFlow(FlowController):
    def __init__(self, policy: ServedPolicy, channel: Channel, config: CollectionConfig) -> None:
        super().__init__(policy, channel, config)
        row_bytes = policy.column_bytes / policy.spec.unroll_length
        self._pool = CreditPool(config.flow, row_bytes, policy.snapshot.version)
        self._queue = UnrollQueue(self._pool, policy.stats)
        self._warn_of_remainder = config.flow.max_lag == 0
        self._pushed_version = policy.snapshot.version
        self._next_push = 0.0
        self.resize(policy.spec.sizes, learner_keeps_up=False)

    def resize(self, sizes: FlowSizes, learner_keeps_up: bool) -> None:
        self._pool.learner_keeps_up = learner_keeps_up
        self._pool.resize(sizes.batch_size, sizes.unroll_length, sizes.max_lag)
        self._measure()
        self._advance()

    def open(self, account: Account) -> None:
        self._pool.open(account)
        columns = self._pool.batch_size // self._pool.unroll_length
        if self._warn_of_remainder and columns % account.columns:
            self._warn_of_remainder = False
            log.warning(
                f"A batch of {columns} unrolls is no multiple of a group of {account.columns} "
                "envs, so some steps will be trained on late despite flow.max_lag: 0."
            )
        if len(self._pool.accounts) <= _FEW_GROUPS:
            self._measure()
        self._advance()

    def close(self, account: Account) -> None:
        self._pool.close(account)
        self._advance()

    def deliver(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        self._queue.add(account, unroll, oldest, newest)
        self._advance()

    def publish(self, update: PublishWeights) -> None:
        super().publish(update)
        if update.own_batch:
            self._pool.finish_update()
        else:
            self._pool.skip_update()
        self._advance(just_published=True)

    def tick(self) -> list[Account]:
        silent = self._pool.expire()
        self._measure()
        self._advance()
        return silent

    def _advance(self, just_published: bool = False) -> None:
        pool = self._pool
        while batch := self._queue.take():
            self._emit_batch(batch)
        pool.grant(just_published)
        self._push_weights()
        self._record_queue(pool.queued_rows, pool.max_batches * pool.batch_size)
        self._channel.set_supply(self.policy.spec.name, self._supply, pool.any_active)

    def _measure(self) -> None:
        self._supply = self._pool.adapt_to_speeds(self.policy.spec.shortest_unroll)

    def _push_weights(self) -> None:
        """Sends new weights to busy groups, which would otherwise get them only with credit."""
        version, supply, accounts = self.policy.snapshot.version, self._supply, self._pool.accounts
        if version == self._pushed_version or (now := time.monotonic()) < self._next_push:
            return
        rows = supply.envs * self._pool.unroll_length
        self._pushed_version = version
        self._next_push = now + max(
            rows / supply.rows_per_second / _PUSHES_PER_UNROLL if supply.rows_per_second else 0,
            len(accounts) * self.policy.weight_bytes / _PUSHED_BYTES_PER_SECOND,
            len(accounts) / _PUSHES_PER_SECOND,
        )
        for account in accounts:
            if account.credits:
                account.on_weights()


class UnrollQueue:
    """Holds unrolls of any lengths in the order of their deadlines, and cuts batches from them."""

    def __init__(self, pool: CreditPool, stats: TrafficStats) -> None:
        self._pool = pool
        self._stats = stats
        self._heap: list[tuple[int, int, Unroll]] = []
        self._arrivals = itertools.count()

    def add(self, account: Account, unroll: Unroll | None, oldest: int, newest: int) -> None:
        length, columns = (unroll.length, unroll.columns) if unroll else (0, 0)
        deadline = self._pool.spend(account, length, columns, oldest, newest)
        if unroll:
            heapq.heappush(self._heap, (deadline, next(self._arrivals), unroll))

    def take(self) -> list[Unroll] | None:
        """Returns the next batch, if one is ready. One may be taken ahead, during an update."""
        pool, heap = self._pool, self._heap
        if pool.taken_ahead:
            return None
        while pool.strict and heap and heap[0][0] < pool.next_update:
            self._stats.stale_steps += int(self._pop(heap[0][2].columns).transitions().sum())
        return self._cut(pool.batch_size, in_order=pool.strict) if pool.begin_update() else None

    def _cut(self, batch_size: int, in_order: bool) -> list[Unroll]:
        """Returns a batch, whose size counts the padding that its shorter unrolls will get.

        Unless they must be taken `in_order`, a straggler's few short and old unrolls get at most
        half of the columns, so that no update is made on them alone.
        """
        batch: list[Unroll] = []
        full, short_room = (0, 0) if in_order else self._room_for_short_columns(batch_size)
        columns, length, postponed = 0, full, []
        while self._heap:
            length = max(length, own := self._heap[0][2].length)
            if (missing := max(1, batch_size // length) - columns) <= 0:
                break
            if own < full and not short_room:
                postponed.append(heapq.heappop(self._heap))
                continue
            batch.append(self._pop(min(missing, short_room) if own < full else missing))
            short_room -= batch[-1].columns * (own < full)
            columns += batch[-1].columns
        for entry in postponed:
            heapq.heappush(self._heap, entry)
        return batch

    def _room_for_short_columns(self, batch_size: int) -> tuple[int, int]:
        """Returns a length, and how many shorter columns the next batch may have, or (0, 0)."""
        unrolls = [unroll for _, _, unroll in self._heap]
        full = max(unroll.length for unroll in unrolls)
        short = sum(unroll.columns * unroll.length for unroll in unrolls if unroll.length < full)
        if 2 * short >= batch_size:
            return 0, 0
        return full, max(1, batch_size // full // 2)

    def _pop(self, max_columns: int) -> Unroll:
        """Removes and returns up to `max_columns` columns of the unroll that is due first."""
        deadline, arrival, unroll = heapq.heappop(self._heap)
        if unroll.columns > max_columns:
            heapq.heappush(self._heap, (deadline, arrival, unroll.select(slice(max_columns, None))))
            unroll = unroll.select(slice(max_columns))
        subtract(self._pool.queued, deadline, unroll.columns * unroll.length)
        return unroll
