"""One bad number reaches no statistic and no score."""

from functools import partial

import numpy as np
import pytest
import torch

from outlier_envs import Cue
from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Leaf, LeafKind, Spaces
from rollcast_common.data.steps import MID, PADDING, Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.serials import Serials
from rollcast_learner.core.stats import RunStats
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.training.outlier_clipping import OutlierClipper
from rollcast_learner.training.outliers import OutlierFilter
from support.harness import ClippingHarness, TrainerHarness

QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "lr": 5e-3}
ACTION = Leaf("action", np.dtype(np.int64), (), LeafKind.DISCRETE, (0,), (1,))


class Stream:
    """Unrolls of four envs, with standard normal observations and rewards from 0 to 1."""

    def __init__(self, shape=(3,), dtype=np.float32, stack=0, low=-np.inf, high=np.inf):
        leaf = Leaf("observation", np.dtype(dtype), shape, LeafKind.BOX, (low,), (high,), stack)
        self.spaces = Spaces((leaf,), (ACTION,))
        self.clipper = OutlierClipper(self.spaces, ModelConfig())
        self.serials, self.random = Serials(4), np.random.default_rng(0)

    def unroll(self):
        unroll = Unroll.zeros(Contract(self.spaces), 64, 4)
        unroll.kind[:], unroll.reward[:] = MID, self.random.random(unroll.reward.shape)
        rows = unroll.observation["observation"]
        rows[:] = self.random.standard_normal(rows.shape)
        return self.serials.stamp(unroll)

    def clipped(self, unroll):
        self.clipper.clip([unroll])
        return unroll.observation["observation"]


def state_of(harness):
    return harness.trainer.get_state().tensors


@pytest.mark.parametrize("key", ["observation", "reward"])
@pytest.mark.parametrize(
    "algo",
    [
        {"name": "ppo", "epochs": 2},
        {"name": "ppo", "epochs": 2, "rudder": {"steps": 2}},
        {"name": "q", "replay": {"warmup": 0}},
    ],
    ids=["ppo", "rudder", "replay"],
)
def test_no_statistic_depends_on_the_size_of_an_outlier(key, algo):
    states = []
    for size in (1e4, 1e12):
        harness = ClippingHarness(partial(Cue, at=20, **{key: size}), QUICK | algo)
        harness.train(4)
        states.append(state_of(harness))
    assert all(np.array_equal(states[0][name], states[1][name]) for name in states[0])
    variances = [tensor.max() for name, tensor in states[0].items() if name.endswith("variance")]
    assert max(variances) < 200


def test_a_clean_run_is_unchanged():
    harnesses = [kind(Cue, QUICK) for kind in (TrainerHarness, ClippingHarness)]
    for harness in harnesses:
        torch.manual_seed(0)
        harness.train(5)
    plain, clipped = map(state_of, harnesses)
    assert all(np.array_equal(plain[name], clipped[name]) for name in plain)


def test_one_feature_is_judged_by_its_own_scale(caplog):
    stream = Stream()
    for _ in range(2):
        unroll = stream.unroll()
        rows = unroll.observation["observation"]
        rows *= np.float32([1e-3, 1, 1e6])
        rows[5, 1, 0] = 10
        rows.flags.writeable = False
        clipped = stream.clipped(unroll)
        assert 0.01 < clipped[5, 1, 0] < 0.1
        assert np.count_nonzero(clipped != rows) == 1
    (message,) = caplog.messages
    assert "outlier in observation[0]: 10," in message


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
def test_outliers_are_clipped_in_images_and_in_older_frames(dtype):
    stream = Stream((16, 16), dtype, stack=2)
    unroll = stream.unroll()
    unroll.observation["observation"][3, 0, 4, 4] = 30_000
    unroll.state["history/observation"][1, 0, 4, 4] = 30_000
    clipped = stream.clipped(unroll)
    assert (clipped.dtype, clipped.shape) == (dtype, (65, 4, 16, 16))
    assert 10 < clipped.max() < 150
    assert 10 < unroll.state["history/observation"].max() < 150


def test_padding_and_values_within_declared_bounds_are_no_outliers(caplog):
    offset, bounded = Stream(), Stream(low=-500, high=500)
    unroll = offset.unroll()
    rows = unroll.observation["observation"]
    rows += 1e5
    rows[40:, 2], unroll.kind[40:, 2] = 0, PADDING
    assert offset.clipped(unroll) is rows
    unroll = bounded.unroll()
    unroll.observation["observation"][7, 0] = 500
    assert bounded.clipped(unroll).max() == 500
    assert not caplog.messages


def test_an_outlier_that_returns_now_and_then_stays_clipped():
    stream = Stream()
    for _ in range(50):
        unroll = stream.unroll()
        unroll.observation["observation"][9, 0, 0] = 1e6
        assert stream.clipped(unroll).max() < 150


def test_a_glitch_does_not_pass_for_a_bonus_of_the_same_env():
    stream, largest = Stream(), []
    for reward in (500, 1e12, 500):
        unroll = stream.unroll()
        unroll.reward[9, 0] = reward
        stream.clipped(unroll)
        largest.append(unroll.reward.max())
    assert largest == pytest.approx([101, 1020, 500], rel=0.02)


@pytest.mark.parametrize("episode", [1, 5, 64, 100])
@pytest.mark.parametrize("size", [-5e4, 1e9])
def test_a_large_reward_that_every_env_gets_in_each_episode_counts_from_the_third(episode, size):
    stream = Stream()
    for age in range(8):
        unroll, steps = stream.unroll(), 64 * age + np.arange(65) - 64
        unroll.reward[:] = size * ((steps > 0) & (steps % episode == 0))[:, None]
        paid = unroll.reward.copy()
        stream.clipped(unroll)
        if steps[0] >= 3 * max(episode, 64):
            np.testing.assert_array_equal(unroll.reward, paid)


@pytest.mark.parametrize("hits", [{1: [10], 30: [30]}, {1: [64], 2: [0, 1]}], ids=["twice", "cut"])
def test_a_glitch_that_hits_every_env_twice_or_across_two_unrolls_stays_clipped(hits):
    stream = Stream()
    for age in range(32):
        unroll = stream.unroll()
        unroll.reward[hits.get(age, [])] = 1e9
        stream.clipped(unroll)
        assert unroll.reward.max() < 2000


def judge(sync=True):
    stream, stats = Stream(), RunStats()
    outliers = OutlierFilter(Config(sync=sync, actors=1), stats)
    outliers.add_policy("default", stream.spaces)
    outliers.clip("default", [stream.unroll()])

    def scored(*returns, actor=1):
        result = outliers.for_scores(Episodes([*returns], [10] * len(returns)), actor, "default")
        return result and [None if np.isnan(earned) else earned for earned in result.returns]

    return stream, stats, outliers, scored


def test_a_return_waits_for_its_rewards():
    stream, stats, outliers, scored = judge(sync=False)
    assert scored(5, 300) is None
    unroll = stream.unroll()
    unroll.reward[9, 0] = 295
    outliers.clip("default", [unroll])
    stats.training.updates += 10
    assert scored(5, 300) == [5, None]


def test_returns_that_arrive_together_wait_together():
    _, stats, outliers, _ = judge(sync=False)
    queue = [Episodes([1000.0 * 3**power], [10]) for power in range(12)]
    while queue:
        if outliers.for_scores(queue[0], 1, "default", len(queue)):
            del queue[0]
        else:
            stats.training.updates += 1
    assert stats.training.updates == 2
    assert outliers.for_scores(Episodes([1e12], [10]), 1, "default") is None


def test_a_return_whose_rewards_never_come_does_not_reach_the_last_score():
    _, _, outliers, scored = judge(sync=False)
    assert scored(5) == [5]
    assert scored(300, 6) is None
    assert outliers.stop_waiting()
    assert scored(300, 6) == [None, 6]


def test_returns_count_when_a_wrapper_has_scaled_the_rewards():
    _, _, outliers, scored = judge()
    assert scored(0, 5000, 0, 20_000) == [0, 5000, 0, 20_000]
    assert scored(1e12, 6000) == [None, 6000]
    assert outliers.for_evaluation([9e4, 8e4, 1e12, 9e4], [10] * 4) == [2]


def test_a_resumed_run_knows_its_rare_rewards():
    stream, before, after = Stream(), RunStats(), RunStats()
    before.traffic.reward_ranges = {"default": (0, 1e4)}
    after.set_state(before.get_state())
    outliers = OutlierFilter(Config(), after)
    outliers.add_policy("default", stream.spaces)
    unroll = stream.unroll()
    unroll.reward[9, 0] = 1e4
    outliers.clip("default", [unroll])
    assert unroll.reward.max() == 1e4
