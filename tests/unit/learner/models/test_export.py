"""The exported graph acts as the torch module does."""

import pytest
import torch

import toy_envs
from rollcast_learner.models.acting import TorchPolicy, example_inputs
from support.harness import CPU, AlgorithmHarness


@pytest.mark.parametrize("env", [toy_envs.Match, toy_envs.MatchQuantity, toy_envs.MatchImage])
def test_the_graph_follows_new_weights_at_any_batch_size(env):
    harness = AlgorithmHarness(env)
    reference = TorchPolicy(harness.module, CPU)
    for rows in (1, 5, 1):
        harness.train(1)
        inputs = example_inputs(harness.module.contract, rows)
        for policy in (harness.policy, reference):
            policy.load(harness.module.copy_weights())
        torch.testing.assert_close(
            harness.policy.act(inputs), reference.act(inputs), atol=1e-4, rtol=1e-4
        )
