"""Update rules, on unrolls that are collected in this process."""

import copy

import numpy as np
import pytest
import torch

import toy_envs
from lab import CPU, Lab
from rollcast_learner.algorithms.optimizer import Optimizer
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.models.export.acting_graph import example_inputs


@pytest.mark.parametrize("name", ["ppo", "impala"])
@pytest.mark.parametrize(
    ("terminated", "truncated", "normalize", "value"),
    [
        (False, True, True, 10),
        (False, True, False, 10),
        # With termination, one value must serve all five steps: V = 1 + 0.9 · 4/5 · V.
        (True, False, False, 1 / 0.28),
        (True, True, True, 1 / 0.28),
    ],
)
@pytest.mark.slow("False-True-True-*-ppo", "True-False-*-impala", "True-True-*-ppo")
def test_only_truncation_bootstraps(name, normalize, terminated, truncated, value):
    lab = Lab(
        lambda: toy_envs.Constant(terminated, truncated),
        name,
        {"normalize_observations": False},
        gamma=0.9,
        max_grad_norm=None,  # Clipping would weigh batches unequally, and so shift the mean.
        gae_lambda=0,
        lr={"start": 0.03, "end": 1e-4, "shape": "exponential"},
        normalize_rewards=normalize,
        **({"epochs": 1} if name == "ppo" else {}),
    )
    lab.train(400)
    assert lab.value() == pytest.approx(value, rel=0.02)


@pytest.mark.parametrize("env", [toy_envs.Match, toy_envs.MatchQuantity, toy_envs.MatchImage])
def test_the_learner_recomputes_the_actors_log_probabilities(env):
    lab = Lab(env)
    lab.train(2)
    batch = lab.collect()
    recomputed = lab.module.predict(batch.rows).log_prob
    torch.testing.assert_close(recomputed, batch.rows.extras["extra/log_prob"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "env", "settings", "updates"),
    [
        ("ppo", toy_envs.Match, {}, 20),
        (
            "ppo",
            toy_envs.Match,
            {"minibatches": 3, "kl_penalty": 0.2, "value_clip": 0.2, "entropy": 0.01},
            20,
        ),
        ("ppo", toy_envs.MatchQuantity, {"lr": 0.01}, 80),
        ("ppo", toy_envs.MatchImage, {"lr": 3e-4, "epochs": 2}, 20),
        ("impala", toy_envs.Match, {}, 120),
        ("impala", toy_envs.MatchQuantity, {"lr": 0.01}, 300),
    ],
)
@pytest.mark.slow("impala-MatchQuantity-*")
def test_it_learns_to_match_a_cue(name, env, settings, updates):
    lab = Lab(env, name, gamma=0.5, **settings)
    diagnostics = lab.train(updates)
    assert lab.mean_return() > 8.5
    assert all(torch.as_tensor(value).isfinite() for value in diagnostics.values())


@pytest.mark.parametrize("reward", [1e-3, 1e6])
def test_the_scale_of_rewards_and_observations_is_no_matter(reward):
    lab = Lab(lambda: toy_envs.Match(offset=1000, reward=reward), "impala", gamma=0.5)
    lab.train(200)
    assert lab.mean_return() > 8.5 * reward
    assert lab.module.features.normalizer.count == 200 * 16 * 16


def test_rows_that_are_no_transition_teach_nothing():
    lab = Lab(toy_envs.Match, entropy=0.1, kl_penalty=0.1, model={"normalize_observations": False})
    batch, twin = (
        lab.collect(),
        Lab(toy_envs.Match, entropy=0.1, kl_penalty=0.1, model={"normalize_observations": False}),
    )
    spoiled, void = copy.deepcopy(batch), ~batch.valid
    assert void.any()
    spoiled.reward[void] = 1e6
    spoiled.rows.action["action"][void] ^= 1
    spoiled.rows.extras["extra/log_prob"][void] = -500
    lab.algorithm.update(batch, 0)
    twin.algorithm.update(spoiled, 0)
    torch.testing.assert_close(lab.algorithm.state_dict(), twin.algorithm.state_dict())


def test_ppo_clips_around_its_own_policy_and_weights_by_the_actors():
    """Old data from a very different policy must not count as already beyond the clip."""
    settings = {"epochs": 1, "normalize_advantages": False, "normalize_rewards": False}
    lab = Lab(toy_envs.Match, gamma=0, **settings)
    batch = lab.collect()
    batch.rows.extras["extra/log_prob"] += (
        torch.tensor([np.log(4), np.log(1 / 4)]).repeat(8).float()
    )
    lab.module.features.normalizer = None
    with torch.no_grad():
        predicted = lab.module.predict(batch.rows)
    weights = (predicted.log_prob - batch.rows.extras["extra/log_prob"]).exp().clamp(max=2)
    expected = -(weights * (batch.reward - predicted.value))[batch.valid].mean()

    diagnostics = lab.algorithm.update(batch, 0)()
    assert diagnostics["clip_share"] == 0
    torch.testing.assert_close(diagnostics["policy_loss"].detach(), expected)


@pytest.mark.parametrize("env", [toy_envs.Match, toy_envs.MatchQuantity, toy_envs.MatchImage])
def test_the_graph_follows_new_weights_at_any_batch_size(env):
    lab = Lab(env)
    reference = TorchPolicy(lab.module, CPU)
    for rows in (1, 5, 1):
        lab.train(1)
        inputs = example_inputs(lab.module.contract, rows)
        for policy in (lab.policy, reference):
            policy.load(lab.module.copy_weights())
        torch.testing.assert_close(
            lab.policy.act(inputs), reference.act(inputs), atol=1e-4, rtol=1e-4
        )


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


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({}, [8, 6.5, 5, 2]),
        ({"over": 0.5}, [8, 5, 2, 2]),
        ({"shape": "exponential"}, [8, 8 / 2**0.5, 4, 2]),
        ({"shape": "cosine"}, [8, 5 + 3 / 2**0.5, 5, 2]),
    ],
)
def test_schedules(settings, values):
    schedule = Schedule(start=8, end=2, **settings)
    assert [schedule.at(progress) for progress in (0, 0.25, 0.5, 1)] == pytest.approx(values)
    on_device = schedule.at(torch.tensor([0, 0.25, 0.5, 1]))
    assert on_device.tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("name", "env", "model", "settings"),
    [
        ("ppo", toy_envs.MatchQuantity, {}, {"epochs": 2}),
        ("ppo", lambda: toy_envs.Masked("info"), {}, {"epochs": 2, "minibatches": 2}),
        ("ppo", toy_envs.Recall, {"recurrent": "lstm", "feed_action_reward": True}, {"epochs": 2}),
        ("impala", toy_envs.Match, {"custom": "toy_models:Elman"}, {}),
    ],
)
def test_microbatches_learn_the_same_from_fewer_rows_at_a_time(name, env, model, settings):
    states, most_rows = [], []
    for parts in (1, 3):
        lab, rows = Lab(env, name, model, microbatches=parts, **settings), []
        layer = next(m for m in lab.module.modules() if isinstance(m, torch.nn.Linear))
        layer.register_forward_hook(lambda _, inputs, __, rows=rows: rows.append(len(inputs[0])))
        lab.algorithm.update(lab.collect(), 0)
        states.append(lab.algorithm.state_dict())
        most_rows.append(max(rows))
    torch.testing.assert_close(*states, atol=2e-5, rtol=1e-4)
    assert most_rows[1] < 0.4 * most_rows[0]
