"""V-trace, GAE and the losses, against literal sums from their papers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast_learner.core import losses
from rollcast_learner.core.returns import vtrace
from support.strategies import randoms

lengths = st.integers(1, 20)
lambdas = st.sampled_from([0.0, 0.6, 0.95, 1.0])


def trajectory(length, random):
    """One column with no last rows in it. Terminations show as a discount of 0."""
    return {
        "values": random.normal(size=length + 1),
        "rewards": random.normal(size=length),
        "discounts": 0.9 * (random.random(length) > 0.1),
        "log_ratios": random.normal(size=length) * 1.5,
        "valid": np.ones(length, bool),
    }


def estimate(data, **settings):
    tensors = {name: torch.tensor(array)[:, None] for name, array in data.items()}
    values = tensors.pop("values")
    return [part[:, 0].numpy() for part in vtrace(values[:-1], values[-1], **tensors, **settings)]


@given(lengths, lambdas, randoms)
def test_vtrace_equals_the_papers_sum(length, lambda_, random):
    data = trajectory(length, random)
    value, reward, gamma = data["values"], data["rewards"], data["discounts"]
    ratio = np.exp(data["log_ratios"])
    targets = value.copy()
    for s in range(length):
        for t in range(s, length):
            trace = np.prod([gamma[i] * lambda_ * min(1.3, ratio[i]) for i in range(s, t)])
            targets[s] += (
                trace * min(3.7, ratio[t]) * (reward[t] + gamma[t] * value[t + 1] - value[t])
            )
    q = reward + gamma * (lambda_ * targets[1:] + (1 - lambda_) * value[1:])
    expected = [targets[:-1], q - value[:-1], np.minimum(2.2, ratio) * (q - value[:-1])]

    actual = estimate(data, lambda_=lambda_, clip_rho=3.7, clip_c=1.3, clip_advantage_rho=2.2)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@given(lengths, lambdas, randoms)
def test_on_policy_vtrace_is_gae(length, lambda_, random):
    data = trajectory(length, random) | {"log_ratios": np.zeros(length)}
    value, gamma = data["values"], data["discounts"]
    gae = np.zeros(length + 1)
    for t in reversed(range(length)):
        gae[t] = data["rewards"][t] + gamma[t] * (value[t + 1] + lambda_ * gae[t + 1]) - value[t]

    actual = estimate(data, lambda_=lambda_, clip_rho=3.7, clip_advantage_rho=2.2)
    np.testing.assert_allclose(actual, [(value + gae)[:-1], gae[:-1], gae[:-1]], atol=1e-5)


@given(lengths, lengths, lambdas, randoms)
def test_a_truncated_episode_is_blind_to_the_next(first, second, lambda_, random):
    """Row `first` is A's last observation, and B begins after it."""
    a = trajectory(first, random)
    alone = estimate(a, lambda_=lambda_)
    for _ in range(2):
        b = trajectory(second, random)
        gap = {
            "values": [],
            "rewards": [7.0],
            "discounts": [0.9],
            "log_ratios": [0.3],
            "valid": [False],
        }
        both = estimate({k: np.concatenate([a[k], gap[k], b[k]]) for k in a}, lambda_=lambda_)
        np.testing.assert_allclose([part[:first] for part in both], alone, atol=1e-9)
        assert [part[first] for part in both] == [a["values"][-1], 0, 0]


def test_a_ratio_that_overflows_gives_no_nan():
    data = trajectory(4, np.random.default_rng(0)) | {"log_ratios": np.array([0, 1e4, -1e4, 1e4])}
    data["valid"][3] = False
    assert np.isfinite(estimate(data)).all()


def test_the_surrogate_stops_paying_beyond_the_clip():
    ratios, advantages = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.1]), torch.tensor([2.0, 2, -2, -2, 2])
    gains = losses.clipped_surrogate(ratios, advantages, 0.2)
    assert gains.tolist() == pytest.approx([2.4, 1.0, -3.0, -1.6, 2.2])


def test_the_value_clip_takes_the_worse_error():
    values, targets, old = torch.tensor([3.0, -3.0]), torch.tensor([4.0, 4.0]), torch.zeros(2)
    assert losses.value_errors(values, targets, old, None).tolist() == [1, 49]
    assert losses.value_errors(values, targets, old, 1.0).tolist() == [9, 49]


def test_statistics_leave_out_rows_that_are_no_transition():
    weights = losses.mean_weights(torch.tensor([True, False, True]))
    values = torch.tensor([1.0, 100.0, 5.0])
    assert losses.mean(values, weights) == 3
    assert losses.standardize(values, weights)[[0, 2]].tolist() == pytest.approx([-1, 1])
