"""Batch transforms that are written outside the package, on the built-in algorithms."""

import numpy as np
import pytest
import torch

import rollcast
import toy_envs
from support.buffers import add_and_sample
from support.cases import cases
from support.harness import TrainerHarness
from support.paths import EXAMPLES

SHAPE = {"unroll_length": 4, "batch_size": 32}
AFFINE, ADVANTAGE = "toy_transforms:Affine", "toy_transforms:ConstantAdvantage"


def transformed_batch(harness):
    (batch,) = add_and_sample(harness.trainer.buffer, [harness.unroll()])
    return harness.trainer.transform(batch, 0)


def test_transforms_run_in_their_order_and_leave_the_policys_inputs_alone():
    transforms = [{AFFINE: {"plus": 1}}, {AFFINE: {"times": 3}}]
    batch = transformed_batch(TrainerHarness(toy_envs.Constant, SHAPE | {"transforms": transforms}))
    assert (batch.reward == 6).all() and (batch.rows.reward[1:] == 1).all()


@cases(
    "algo",
    {
        "ppo": {"name": "ppo", "epochs": 2},
        "q": {"name": "q"},
        "replay": {"name": "q", "replay": {"warmup": 0}},
        "episodes": {"name": "a3c", "whole_episodes": True},
        "own algorithm": {"name": f"{EXAMPLES}/reinforce.py:Reinforce"},
    },
)
def test_a_transform_that_changes_nothing_leaves_training_as_it_is(algo):
    states = []
    for transforms in ([], [AFFINE]):
        harness = TrainerHarness(toy_envs.Match, SHAPE | algo | {"transforms": transforms})
        harness.train(6)
        states.append(harness.trainer.get_state().tensors)
    assert states[0]["optimizer.steps"] > 0
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", ["ppo", "q"])
def test_the_algorithm_learns_from_the_changed_rewards(name):
    algo = {"name": name, "gamma": 0, "lr": 0.01, "transforms": [{AFFINE: {"times": -1}}]}
    harness = TrainerHarness(toy_envs.Match, SHAPE | algo)
    harness.train(30)
    assert harness.greedy_return() == 0


@cases(("share", "expected"), {"added": (None, 9), "a quarter": (0.25, 2.75)})
def test_advantages_are_added_or_replace_a_share(share, expected):
    algo = {"name": "a3c", "gamma": 0, "normalize_rewards": False}
    algo |= {"transforms": [{ADVANTAGE: {"share": share}}]}
    harness = TrainerHarness(toy_envs.Constant, SHAPE | algo)
    algorithm, batch = harness.algorithm, transformed_batch(harness)
    torch.nn.init.zeros_(algorithm.policy.value_head.weight)
    estimate = algorithm.estimate(batch, algorithm.predict(batch.rows), torch.zeros(4, 8))
    assert (estimate.targets == 1).all()
    assert (estimate.advantages == expected).all()
    assert (estimate.weighted_advantages == expected).all()


def test_the_example_pays_more_for_what_it_has_not_seen():
    algo = {"lr": 0, "epochs": 1, "transforms": [{f"{EXAMPLES}/rnd.py:RND": {"lr": 0.01}}]}
    harness = TrainerHarness(toy_envs.Match, SHAPE | algo)
    first = harness.train(1)["rnd_error"]
    assert harness.train(60)["rnd_error"] < first / 20
    unroll = harness.unroll()
    unroll.observation["observation"][:, 0] = 2
    (batch,) = add_and_sample(harness.trainer.buffer, [unroll])
    bonus = harness.trainer.transform(batch, 0).reward - batch.reward
    assert bonus[:, 0][batch.valid[:, 0]].min() > 3 * bonus[:, 1:].max()


@cases(
    ("algo", "message"),
    {
        "no transform": ({"transforms": ["toy_envs:Match"]}, "subclass of rollcast.BatchTransform"),
        "abstract": ({"transforms": ["rollcast:BatchTransform"]}, "should define forward"),
        "typo": ({"transforms": [{AFFINE: {"tims": 2}}]}, "unexpected keyword argument 'tims'"),
        "no result": ({"transforms": ["toy_transforms:Forgetful"]}, "should return a batch"),
        "advantages for q": ({"name": "q", "transforms": [ADVANTAGE]}, "change the rewards"),
    },
)
def test_mistakes_are_refused_with_the_fix(algo, message):
    with pytest.raises(rollcast.UsageError, match=message):
        TrainerHarness(toy_envs.Match, SHAPE | algo).train(1)
