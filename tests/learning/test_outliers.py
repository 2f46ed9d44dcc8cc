"""Tasks are learned in spite of outliers, and rare or growing values are not taken for any."""

from functools import partial

import pytest

from outlier_envs import Cue, Growing, Lottery
from rollcast_learner.core.batch import make_batch
from support.harness import CPU, ClippingHarness

QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "lr": 5e-3}


def state_of(harness):
    return harness.trainer.get_state().tensors


@pytest.mark.parametrize("at", [3, 100])
@pytest.mark.parametrize("bad", [{"observation": 1e6}, {"reward": -1e6}], ids=["seen", "paid"])
def test_it_learns_though_every_env_has_an_outlier(at, bad):
    harness = ClippingHarness(partial(Cue, at=at, everywhere=True, **bad), QUICK)
    harness.train(20)
    assert harness.greedy_return() == 10
    assert state_of(harness)["policy.features.normalizer.variance"][0] < 10
    assert harness.clipper.rewards.known == (0, 1)


def test_observations_that_grow_a_thousandfold_are_learned():
    harness = ClippingHarness(Growing, QUICK)
    harness.train(40)
    assert harness.greedy_return() == 10
    assert state_of(harness)["policy.features.normalizer.variance"][0] > 500**2


def test_a_rare_bonus_is_learned_at_its_real_size():
    harness = ClippingHarness(Lottery, QUICK | {"name": "q", "gamma": 0, "final_epsilon": 1})
    harness.train(100)
    assert harness.clipper.rewards.known == (0, 1e4)
    # Clipped to 101 for good, the bonus would be worth half as much as the sure reward.
    assert (
        harness.algorithm.policy.values(
            make_batch(harness.unroll(), harness.contract, CPU).rows, slice(None)
        )
        .best()
        .float()
        .mean()
        > 0.9
    )
