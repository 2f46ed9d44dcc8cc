"""A trainer notices that its weights or its gradients have diverged."""

import numpy as np
import pytest

from outlier_envs import Cue
from rollcast_learner.training.divergence import DivergedError
from support.harness import TrainerHarness

QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "lr": 5e-3}


@pytest.mark.parametrize("name", ["ppo", "impala", "q"])
def test_large_but_finite_weights_are_a_divergence(name):
    no_brake = {"max_kl": None} if name == "impala" else {}
    with pytest.raises(DivergedError, match="one update took the largest weight"):
        TrainerHarness(Cue, QUICK | no_brake | {"name": name, "lr": 100}).train(1)


def test_gradients_that_stay_nan_are_a_divergence():
    harness = TrainerHarness(Cue, QUICK | {"name": "impala"})
    hook = harness.algorithm.policy.value_head.bias.register_hook(lambda grad: grad * np.nan)
    harness.train(9)
    assert harness.trainer.may_be_diverging
    hook.remove()
    harness.train(1)
    assert not harness.trainer.may_be_diverging
    harness.algorithm.policy.value_head.bias.register_hook(lambda grad: grad * np.nan)
    with pytest.raises(DivergedError, match="last 10 updates were NaN"):
        harness.train(10)
