"""The optimizer, against torch's own Adam."""

import copy

import torch

from rollcast_learner.core.optimizer import Optimizer


def test_the_optimizer_is_adam_with_clipping():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 1))
    theirs = copy.deepcopy(ours)
    optimizer, reference = (
        Optimizer(ours, 0.5),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    for scale in (10, 0.01, 3, 0.1):
        rows = torch.randn(5, 3)
        norm = optimizer.minimize(scale * ours(rows).square().mean(), 0.01)
        reference.zero_grad()
        (scale * theirs(rows).square().mean()).backward()
        torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        reference.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())

    for bad in (float("nan"), float("inf")):
        optimizer.minimize(ours(rows).sum() * bad, 0.01)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert optimizer.steps == 4
