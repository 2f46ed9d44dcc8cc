"""The optimizer, against torch's own Adam."""

import copy

import pytest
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
    assert optimizer.steps == 4


@pytest.mark.parametrize("max_grad_norm", [0.5, None])
@pytest.mark.parametrize("factor", [float("nan"), float("inf")])
def test_this_torchs_adam_still_skips_a_step_when_given_found_inf(factor, max_grad_norm):
    """`found_inf` is meant for torch's own GradScaler. If it goes, mask the step in `minimize`."""
    model, rows = torch.nn.Linear(3, 1), torch.ones(5, 3)
    optimizer = Optimizer(model, max_grad_norm)
    optimizer.minimize(model(rows).sum(), 0.01)
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    optimizer.minimize(model(rows).sum() * factor, 0.01)
    torch.testing.assert_close([model.state_dict(), optimizer.state_dict()], before, rtol=0, atol=0)
