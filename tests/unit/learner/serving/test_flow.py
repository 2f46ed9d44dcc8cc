"""Flow control, under simulated fleets and a clock that the test turns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import MID
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.config import FlowConfig
from rollcast_learner.serving.flow.asynchronous import UnrollQueue
from rollcast_learner.serving.flow.controller import Account
from rollcast_learner.serving.flow.credit import CreditPool
from support.strategies import box_leaf, choice_leaf

CONTRACT = Contract(Spaces((box_leaf("observation"),), (choice_leaf("action", 2),)))
COLUMN_BYTES = 100


class Simulation:
    """Each group takes its own number of ticks for an unroll, and the trainer for an update."""

    def __init__(self, groups, batch, update_ticks, depth=2, **config):
        self.now, self.batch, self.update_ticks = 0, batch, update_ticks
        config = FlowConfig(**{"max_lag": 4} | config)
        self.pool = CreditPool(config, COLUMN_BYTES, clock=lambda: self.now)
        self.pool.resize(batch, 1, 4 if config.max_lag is None else config.max_lag)
        self.stats = TrafficStats()
        self.queue = UnrollQueue(self.pool, self.stats)
        self.ticks = {Account(columns, depth, lambda: None): ticks for columns, ticks in groups}
        self.delivered = dict.fromkeys(self.ticks, 0)
        self.working, self.frozen, self.silent, self.lags = {}, set(), [], []
        self.most_queued = self.update_ends = 0
        for account in self.ticks:
            self.pool.open(account)

    def run(self, ticks):
        pool = self.pool
        for self.now in range(self.now + 1, self.now + ticks + 1):  # noqa: B020
            if published := pool.training and self.now >= self.update_ends:
                pool.finish_update()
                self.update_ends = self.now + self.update_ticks
            self.advance(published)
            for account in [a for a in self.ticks if a not in self.frozen]:
                if account in self.working and self.now >= self.working[account][0]:
                    self.deliver(account, self.working.pop(account)[1])
                if account.credits and account not in self.working:
                    self.working[account] = self.now + self.ticks[account], pool.version
            self.silent += pool.expire()
            self.supply = pool.adapt_to_speeds(1)
        return self

    def deliver(self, account, version):
        unroll = Unroll.zeros(CONTRACT, 1, account.columns)
        unroll.kind[:], unroll.version[:] = MID, version
        self.queue.add(account, unroll, version, version)
        self.delivered[account] += account.columns
        self.most_queued = max(self.most_queued, self.pool.queued_rows)
        self.advance(False)

    def advance(self, published):
        if not self.pool.training:
            self.update_ends = self.now + self.update_ticks
        while batch := self.queue.take():
            versions = np.concatenate([unroll.version[0] for unroll in batch])
            assert len(versions) == self.batch
            self.lags.append(len(self.lags) - versions.min())
        self.pool.grant(published)


fleets = st.lists(st.tuples(st.integers(1, 8), st.integers(1, 12)), min_size=1, max_size=10)


@given(fleets, st.integers(8, 20), st.integers(1, 20), st.integers(1, 2), st.integers(1, 4))
def test_lag_is_bounded_with_nothing_dropped(groups, batch, update_ticks, depth, max_lag):
    run = Simulation(groups, batch, update_ticks, depth, max_lag=max_lag, credit_seconds=1e3).run(
        900
    )
    assert len(run.lags) >= 3
    assert max(run.lags) <= max_lag
    assert run.stats.stale_steps == 0
    assert run.most_queued < max_lag * batch + 8
    assert all(run.delivered.values())
    assert sum(run.delivered.values()) == len(run.lags) * batch + run.pool.queued_rows


def test_at_lag_0_collecting_and_training_take_turns():
    run = Simulation([(4, 1), (4, 3)], 8, 2, max_lag=0).run(100)
    assert len(run.lags) > 10
    assert set(run.lags) == {0}


def test_a_slow_learner_gets_fresh_data_and_no_backlog():
    run = Simulation([(4, 1)] * 10, 8, 10).run(1000)
    assert set(run.lags[5:]) == {1}
    assert run.most_queued <= 16
    assert max(run.delivered.values()) - min(run.delivered.values()) <= 4


def test_a_fast_learner_keeps_every_actor_busy():
    run = Simulation([(4, 10)] * 4, 8, 1, credit_seconds=1e3).run(1000)
    assert min(run.delivered.values()) >= 4 * 97


def test_the_byte_limit_shrinks_the_pool():
    run = Simulation([(8, 4)] * 8, 8, 1, max_queue_bytes=2 * 8 * COLUMN_BYTES).run(200)
    assert sum(len(account.credits) for account in run.ticks) <= 2
    assert run.most_queued <= 16


def test_a_group_larger_than_the_pool_is_still_trained_on():
    run = Simulation([(80, 1)], 8, 1).run(200)
    assert len(run.lags) > 100
    assert run.stats.stale_steps == 0


def test_a_frozen_group_is_passed_over_and_its_late_data_dropped():
    run = Simulation([(8, 1), (8, 1)], 8, 1).run(20)
    frozen = next(iter(run.working))
    run.frozen.add(frozen)
    before = len(run.lags)
    run.run(60)
    assert run.silent == [frozen]
    assert len(run.lags) > before + 20

    run.frozen.clear()
    before = run.delivered[frozen]
    run.run(60)
    assert run.stats.stale_steps == 8
    assert max(run.lags) <= 4
    assert run.delivered[frozen] > before + 80


def test_a_slow_group_is_waited_for_once_its_pace_is_known():
    run = Simulation([(4, 1), (4, 30)], 8, 1).run(1000)
    assert len(run.silent) == 1
    assert run.stats.stale_steps == 4
    assert min(run.delivered.values()) > 100


@given(st.integers(1, 20), st.integers(1, 12))
def test_followers_are_neither_waited_for_nor_dropped_and_leave_no_backlog(update_ticks, ticks):
    run = Simulation([], 8, update_ticks)
    stalled, *busy = followers = [Account(4, 1, lambda: None, follows=True) for _ in range(4)]
    for account in followers:
        run.ticks[account], run.delivered[account] = ticks, 0
        run.pool.open(account)
    run.frozen.add(stalled)
    run.run(400)
    assert len(run.lags) >= 400 // (ticks + update_ticks + 1) - 1
    assert run.stats.stale_steps == 0 and not run.silent
    assert run.most_queued < 8 + 4 * len(busy)


def test_credit_returns_at_once_when_a_group_leaves():
    run = Simulation([(8, 1000), (8, 1)], 8, 1, credit_seconds=1e3).run(5)
    assert not run.lags
    leaver = next(iter(run.ticks))
    run.pool.close(leaver)
    run.frozen.add(leaver)
    assert run.run(5).lags


@pytest.mark.parametrize("keeps_up", [True, False])
@pytest.mark.parametrize("slowdown", [3, 10, 100])
def test_by_default_a_slow_group_only_adds_to_the_others(slowdown, keeps_up):
    def collect(groups):
        run = Simulation(groups, 12, 2, depth=4, max_lag=None, credit_seconds=1e6)
        run.pool.learner_keeps_up = keeps_up
        return run.run(5000)

    alone, joined = collect([(4, 10)] * 3), collect([(4, 10)] * 3 + [(4, 10 * slowdown)])
    *fast, slow = joined.delivered.values()
    assert sum(fast) >= 0.99 * sum(alone.delivered.values())
    assert slow >= 4 * (5000 // (10 * slowdown + 1) - 1)
    assert sum(fast) + slow == len(joined.lags) * 12 + joined.pool.queued_rows
    assert 12 <= joined.supply.envs < 12 + 8 / slowdown


@pytest.mark.parametrize("keeps_up", [True, False])
def test_a_newcomer_collects_at_once_although_a_slow_group_came_first(keeps_up):
    run = Simulation([(8, 1000)], 8, 1, depth=4, max_lag=None, credit_seconds=1e6)
    run.pool.learner_keeps_up = keeps_up
    run.run(2).pool.open(newcomer := Account(2, 4, lambda: None))
    run.pool.grant()
    assert newcomer.credits


def test_groups_are_told_a_new_length_and_a_straggler_a_shorter_one():
    now, told = 0, {}
    pool = CreditPool(FlowConfig(), COLUMN_BYTES, clock=lambda: now)
    pool.resize(512, 64, 4)
    fast, slow = accounts = [Account(4, 1, lambda: None) for _ in range(2)]
    for account in accounts:
        account.on_length = lambda length, account=account: told.update({account: length})
        pool.open(account)
    pool.grant()
    pool.resize(512, 32, 4)
    assert not pool.adapt_to_speeds(8).fixed_length and told == {fast: 32, slow: 32}
    now = 1
    UnrollQueue(pool, TrafficStats()).add(fast, Unroll.zeros(CONTRACT, 32, 4), 0, 0)
    now = 100
    assert pool.adapt_to_speeds(8).envs == pytest.approx(4, rel=0.02) and told == {
        fast: 32,
        slow: 8,
    }
    pool.open(Account(4, 1, lambda: None))
    assert pool.adapt_to_speeds(8).fixed_length


@given(st.lists(st.tuples(st.sampled_from([1, 8, 20, 64]), st.integers(1, 40)), min_size=1))
def test_unrolls_of_any_lengths_make_batches_no_larger_than_asked_for(unrolls):
    pool, trained = CreditPool(FlowConfig(), COLUMN_BYTES), 0
    pool.resize(256, 8, 4)
    queue = UnrollQueue(pool, TrafficStats())
    pool.open(account := Account(40, 1, lambda: None, follows=True))
    for length, columns in unrolls:
        pool.grant()
        unroll = Unroll.zeros(CONTRACT, length, columns)
        unroll.kind[:] = MID
        queue.add(account, unroll, 0, 0)
        while batch := queue.take():
            joined = concatenate(batch)
            assert joined.length * joined.columns <= 256
            trained += joined.transitions().sum()
            pool.finish_update()
    assert pool.queued_rows < 256
    assert trained + pool.queued_rows == sum(length * columns for length, columns in unrolls)


def test_no_update_is_made_on_a_stragglers_short_unrolls_alone():
    pool, batches = CreditPool(FlowConfig(), COLUMN_BYTES), []
    pool.resize(1024, 64, 4)
    queue = UnrollQueue(pool, TrafficStats())
    pool.open(account := Account(16, 1, lambda: None, follows=True))
    for length in (8, 64, 64):
        pool.grant()
        unroll = Unroll.zeros(CONTRACT, length, 16)
        unroll.kind[:] = MID
        queue.add(account, unroll, 0, 0)
        while batch := queue.take():
            batches.append(concatenate(batch))
            pool.finish_update()
    assert {(batch.length, batch.columns) for batch in batches} == {(64, 16)}
    assert [batch.transitions().sum() for batch in batches] == [576, 576, 1024]
