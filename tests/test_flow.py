"""Flow control, under simulated fleets and a clock that the test turns."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.acting import Contract
from rollcast_common.spaces import Spaces
from rollcast_common.steps import MID
from rollcast_common.unrolls import Unroll
from rollcast_learner.experience.flow import Account, Flow, FlowConfig
from strategies import box_leaf, choice_leaf

CONTRACT = Contract(Spaces((box_leaf("observation"),), (choice_leaf("action", 2),)))
COLUMN_BYTES = 100


class Simulation:
    """Each group takes its own number of ticks for an unroll, and the trainer for an update."""

    def __init__(self, groups, batch, update_ticks, depth=2, **config):
        self.now, self.batch, self.update_ticks = 0, batch, update_ticks
        self.flow = Flow(FlowConfig(**config), batch, COLUMN_BYTES, clock=lambda: self.now)
        self.ticks = {Account(columns, depth, lambda: None): ticks for columns, ticks in groups}
        self.delivered = dict.fromkeys(self.ticks, 0)
        self.working, self.frozen, self.silent, self.lags = {}, set(), [], []
        self.most_queued = self.update_ends = 0
        for account in self.ticks:
            self.flow.open(account)

    def run(self, ticks):
        flow = self.flow
        for self.now in range(self.now + 1, self.now + ticks + 1):  # noqa: B020
            if published := flow.training and self.now >= self.update_ends:
                flow.finish()
                self.update_ends = self.now + self.update_ticks
            self.advance(published)
            for account in [a for a in self.ticks if a not in self.frozen]:
                if account in self.working and self.now >= self.working[account][0]:
                    self.deliver(account, self.working.pop(account)[1])
                if account.credits and account not in self.working:
                    self.working[account] = self.now + self.ticks[account], flow.version
            self.silent += flow.expire()
        return self

    def deliver(self, account, version):
        unroll = Unroll.zeros(CONTRACT, 1, account.columns)
        unroll.kind[:], unroll.version[:] = MID, version
        self.flow.deliver(account, unroll, version, version)
        self.delivered[account] += account.columns
        self.most_queued = max(self.most_queued, self.flow.queued_columns)
        self.advance(False)

    def advance(self, published):
        if not self.flow.training:
            self.update_ends = self.now + self.update_ticks
        while batch := self.flow.take():
            versions = np.concatenate([unroll.version[0] for unroll in batch])
            assert len(versions) == self.batch
            self.lags.append(len(self.lags) - versions.min())
        self.flow.grant(published)


fleets = st.lists(st.tuples(st.integers(1, 8), st.integers(1, 12)), min_size=1, max_size=10)


@given(fleets, st.integers(8, 20), st.integers(1, 20), st.integers(1, 2), st.integers(1, 4))
def test_lag_is_bounded_with_nothing_dropped(groups, batch, update_ticks, depth, max_lag):
    run = Simulation(groups, batch, update_ticks, depth, max_lag=max_lag, credit_seconds=1e3).run(
        900
    )
    assert len(run.lags) >= 3
    assert max(run.lags) <= max_lag
    assert run.flow.stale_steps == 0
    assert run.most_queued < max_lag * batch + 8
    assert all(run.delivered.values())
    assert sum(run.delivered.values()) == len(run.lags) * batch + run.flow.queued_columns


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
    assert run.flow.stale_steps == 0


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
    assert run.flow.stale_steps == 8
    assert max(run.lags) <= 4
    assert run.delivered[frozen] > before + 80


def test_a_slow_group_is_waited_for_once_its_pace_is_known():
    run = Simulation([(4, 1), (4, 30)], 8, 1).run(1000)
    assert len(run.silent) == 1
    assert run.flow.stale_steps == 4
    assert min(run.delivered.values()) > 100


@given(st.integers(1, 20), st.integers(1, 12))
def test_followers_are_neither_waited_for_nor_dropped_and_leave_no_backlog(update_ticks, ticks):
    run = Simulation([], 8, update_ticks)
    stalled, *busy = followers = [Account(4, 1, lambda: None, follows=True) for _ in range(4)]
    for account in followers:
        run.ticks[account], run.delivered[account] = ticks, 0
        run.flow.open(account)
    run.frozen.add(stalled)
    run.run(400)
    assert len(run.lags) >= 400 // (ticks + update_ticks + 1) - 1
    assert run.flow.stale_steps == 0 and not run.silent
    assert run.most_queued < 8 + 4 * len(busy)


def test_credit_returns_at_once_when_a_group_leaves():
    run = Simulation([(8, 1000), (8, 1)], 8, 1, credit_seconds=1e3).run(5)
    assert not run.lags
    leaver = next(iter(run.ticks))
    run.flow.close(leaver)
    run.frozen.add(leaver)
    assert run.run(5).lags
