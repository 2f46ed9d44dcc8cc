"""The optimizer, against torch's own Adam."""

import copy

import pytest
import torch

from rollcast_learner.core.optimizer import Optimizer, orthogonalize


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


@pytest.mark.parametrize("shape", [(64, 6), (16, 40)], ids=["tall", "wide"])
def test_orthogonalizing_evens_out_the_singular_values_and_keeps_the_directions(shape):
    torch.manual_seed(0)
    left, values, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(0, -1.3, len(values)) * 1e-4 @ right
    inner = left.T @ orthogonalize(matrix) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < inner.diag().min() <= inner.diag().max() < 1.25


def test_muon_takes_only_the_named_weights_and_skips_a_gradient_that_is_not_finite():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Linear(16, 1))
    plain, start, rows = copy.deepcopy(ours), ours[0].weight.detach().clone(), torch.randn(5, 3)
    optimizer, adam = Optimizer(ours, 0.5, [ours[0].weight]), Optimizer(plain, 0.5)
    optimizer.minimize(ours(rows).square().mean(), 0.01)
    adam.minimize(plain(rows).square().mean(), torch.tensor(0.01))
    expected = start - 0.01 * 0.4 * 16**0.5 * orthogonalize(plain[0].weight.grad)
    torch.testing.assert_close(ours[0].weight, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(ours[1].state_dict(), plain[1].state_dict())

    before = copy.deepcopy([ours.state_dict(), optimizer.state_dict()])
    optimizer.minimize(ours(rows).sum() * float("nan"), 0.01)
    torch.testing.assert_close([ours.state_dict(), optimizer.state_dict()], before, rtol=0, atol=0)


def test_weight_decay_shrinks_only_muons_weights_and_only_in_a_step_that_is_taken():
    model = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Linear(16, 1))
    expected = copy.deepcopy(model.state_dict())
    expected["0.weight"] *= 1 - 0.5 * 0.1
    optimizer = Optimizer(model, 0.5, [model[0].weight], muon_weight_decay=0.5)
    for factor in (0, float("nan")):
        optimizer.minimize(model(torch.ones(3)).sum() * factor, 0.1)
        torch.testing.assert_close(model.state_dict(), expected)


def test_without_a_gradient_weight_decay_leaves_a_third_of_the_weights():
    layer = torch.nn.Linear(3, 16)
    first, optimizer = layer.weight.norm().item(), Optimizer(layer, 0.5, [layer.weight], 0.5)
    for _ in range(100):
        optimizer.minimize(layer(torch.ones(3)).sum() * 0, 0.1)
    assert 0.31 < layer.weight.norm() / first < 0.34
