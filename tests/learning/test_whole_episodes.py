"""Algorithms learn from batches of whole episodes."""

import numpy as np

import toy_envs
from support.cases import cases
from support.harness import TrainerHarness


@cases(
    ("algo", "model"),
    {
        "impala": ({"name": "impala", "lr": 0.01}, {}),
        # More minibatches than some batches have columns.
        "ppo with gru": (
            {"minibatches": 8, "epochs": 1, "lr": 0.005},
            {"recurrent": "gru", "recurrent_size": 8},
        ),
    },
)
def test_it_learns_from_episodes_that_are_longer_than_an_unroll(algo, model):
    shape = {"unroll_length": 4, "batch_size": 32, "gamma": 0.5, "whole_episodes": True}
    harness = TrainerHarness(toy_envs.Match, algo | shape, model)
    assert harness.train(50)["whole_share"] == 1
    assert np.mean(harness.envs.episodes.take().returns[-20:]) > 8.5
