"""Action distributions under a mask."""

import numpy as np
import pytest
import torch

import odd_envs
from support.harness import TrainerHarness


@pytest.mark.parametrize("name", ["ppo", "impala", "q", "sarsa"])
def test_a_part_with_nothing_to_choose_is_not_trained_and_has_no_entropy(name):
    harness = TrainerHarness(
        odd_envs.NothingToThrow, {"name": name, "unroll_length": 8, "batch_size": 32}
    )
    policy = harness.algorithm.policy
    head = getattr(policy, "network", policy).policy_head
    before = head.weight.detach().clone()
    diagnostics = harness.train(3)
    assert torch.equal(head.weight[2:], before[2:]) and not torch.equal(head.weight, before)
    assert diagnostics.get("entropy", 0) <= np.log(2) + 1e-6
    assert not harness.unroll().action["action/[1]"].any()
