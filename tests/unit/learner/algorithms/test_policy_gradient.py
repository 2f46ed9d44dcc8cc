"""The updates of PPO and IMPALA, on unrolls that are collected in this process."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch

import toy_envs
from learning_envs import Copy
from outlier_envs import Cue
from rollcast_learner.algorithms.ppo import PPOConfig
from support.cases import cases
from support.harness import AlgorithmHarness, TrainerHarness


@pytest.mark.parametrize("env", [toy_envs.Match, toy_envs.MatchQuantity, toy_envs.MatchImage])
def test_the_learner_recomputes_the_actors_log_probabilities(env):
    harness = AlgorithmHarness(env)
    harness.train(2)
    batch = harness.collect()
    recomputed = harness.module.predict(batch.rows).log_prob
    torch.testing.assert_close(recomputed, batch.rows.extras["extra/log_prob"], atol=1e-5, rtol=0)


def test_entropy_by_length_is_a_weight_divided_by_the_root_of_the_episodes_length():
    scaled = AlgorithmHarness(toy_envs.Match, entropy=1, entropy_by_length=True)
    batch = scaled.collect()
    length = float(batch.valid.sum() / batch.rows.first[:-1].sum())
    assert length == pytest.approx(10, rel=0.3)
    plain = AlgorithmHarness(toy_envs.Match, entropy=length**-0.5)
    for harness in (scaled, plain):
        harness.algorithm.update(copy.deepcopy(batch), 0.0)
    torch.testing.assert_close(scaled.module.state_dict(), plain.module.state_dict())


def test_rows_that_are_no_transition_do_not_affect_the_update():
    harness = AlgorithmHarness(
        toy_envs.Match, entropy=0.1, kl_penalty=0.1, model={"normalize_observations": False}
    )
    batch, twin = (
        harness.collect(),
        AlgorithmHarness(
            toy_envs.Match, entropy=0.1, kl_penalty=0.1, model={"normalize_observations": False}
        ),
    )
    spoiled, void = copy.deepcopy(batch), ~batch.valid
    assert void.any()
    spoiled.reward[void] = 1e6
    spoiled.rows.action["action"][void] ^= 1
    spoiled.rows.extras["extra/log_prob"][void] = -500
    harness.algorithm.update(batch, 0)
    twin.algorithm.update(spoiled, 0)
    torch.testing.assert_close(harness.algorithm.state_dict(), twin.algorithm.state_dict())


def test_ppo_clips_around_its_own_policy_and_weights_by_the_actors():
    """Old data from a very different policy must not count as already beyond the clip."""
    settings = {"epochs": 1, "normalize_advantages": False, "normalize_rewards": False}
    harness = AlgorithmHarness(toy_envs.Match, gamma=0, **settings)
    batch = harness.collect()
    batch.rows.extras["extra/log_prob"] += (
        torch.tensor([np.log(4), np.log(1 / 4)]).repeat(8).float()
    )
    harness.module.features.normalizer = None
    with torch.no_grad():
        predicted = harness.module.predict(batch.rows)
    weights = (predicted.log_prob - batch.rows.extras["extra/log_prob"]).exp().clamp(max=2)
    expected = -(weights * (batch.reward - predicted.value))[batch.valid].mean()

    diagnostics = harness.algorithm.update(batch, 0)()
    assert diagnostics["clip_share"] == 0
    torch.testing.assert_close(diagnostics["policy_loss"].detach(), expected)


@cases(
    ("name", "env", "model", "settings"),
    {
        "continuous": ("ppo", toy_envs.MatchQuantity, {}, {"epochs": 2}),
        "masked": ("ppo", lambda: toy_envs.Masked("info"), {}, {"epochs": 2, "minibatches": 2}),
        "lstm": (
            "ppo",
            toy_envs.Recall,
            {"recurrent": "lstm", "feed_action_reward": True},
            {"epochs": 2},
        ),
        "impala with own model": ("impala", toy_envs.Match, {"custom": "toy_models:Elman"}, {}),
    },
)
def test_microbatches_learn_the_same_from_fewer_rows_at_a_time(name, env, model, settings):
    states, most_rows = [], []
    for parts in (1, 3):
        harness, rows = AlgorithmHarness(env, name, model, microbatches=parts, **settings), []
        layer = next(m for m in harness.module.modules() if isinstance(m, torch.nn.Linear))
        layer.register_forward_hook(lambda _, inputs, __, rows=rows: rows.append(len(inputs[0])))
        harness.algorithm.update(harness.collect(), 0)
        states.append(harness.algorithm.state_dict())
        most_rows.append(max(rows))
    torch.testing.assert_close(*states, atol=2e-5, rtol=1e-4)
    assert most_rows[1] < 0.4 * most_rows[0]


def test_dropout_and_batch_normalisation_do_not_change_the_probabilities():
    harness = AlgorithmHarness(Cue, model={"encoder": "toy_models:Regularised"})
    harness.train(3)
    rows = harness.collect().rows
    torch.testing.assert_close(harness.module.predict(rows).log_prob, rows.extras["extra/log_prob"])


def test_a_learning_rate_of_zero_leaves_the_whole_policy_as_it_is():
    harness = TrainerHarness(Cue, {"lr": 0, "unroll_length": 8, "batch_size": 32})
    before = harness.algorithm.policy.copy_weights()
    harness.train(2)
    assert all(
        (array == before[name]).all()
        for name, array in harness.algorithm.policy.copy_weights().items()
    )


def test_the_policy_stays_wide_until_the_first_reward_and_after_a_single_one():
    harness = AlgorithmHarness(lambda: Copy(pay=0, length=100), epochs=4, minibatches=4)
    assert harness.train(5)["action_spread"] > 0.999
    batch = harness.collect()
    batch.reward[3, 0] = 1000
    assert harness.algorithm.update(batch, 0)()["advantage_floor"] == pytest.approx(20)
    later = harness.train(30)
    assert later["advantage_floor"] == pytest.approx(20 * 0.99**30, rel=1e-3)
    assert later["action_spread"] > 0.9


def test_impala_shortens_a_step_that_would_move_the_policy_too_far():
    moved = {}
    for max_kl in (None, 0.01):
        harness = AlgorithmHarness(toy_envs.Match, "impala", lr=0.1, max_kl=max_kl)
        harness.algorithm.observe(batch := harness.collect())
        before = harness.module.predict(batch.rows).policy.log_probs
        metrics = harness.algorithm.update(batch, 0)()
        after = harness.module.predict(batch.rows).policy.log_probs
        moved[max_kl] = (before.exp() * (before - after)).sum(-1).mean().item()
    assert moved[None] > 0.2 and 0.001 < moved[0.01] < 0.02
    assert metrics["learning_rate"] < 0.05


def test_impala_leaves_a_short_step_as_it_is():
    states = []
    for max_kl in (None, 0.01):
        harness = AlgorithmHarness(toy_envs.Match, "impala", lr=1e-4, max_kl=max_kl)
        harness.train(2)
        states.append(harness.algorithm.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


@cases(
    ("length", "settings", "discount"),
    {
        "it grows with the steps": (1000, {}, 1 - 1 / (20 + 180 * 1024 / 60_000)),
        "it stays within a time limit": (15, {}, 1 - 1 / 15),
        "it is at least 0.9": (3, {}, 0.9),
        "one that was set is kept": (15, {"gamma": 0.995}, 0.995),
        "auto is the default": (15, {"gamma": "auto"}, 1 - 1 / 15),
    },
)
def test_the_discount(length, settings, discount):
    harness = AlgorithmHarness(lambda: Copy(length=length), epochs=1, **settings)
    assert float(harness.train(4)["discount"]) == pytest.approx(discount, abs=1e-4)


def test_episodes_that_end_by_themselves_do_not_shorten_the_horizon():
    harness = AlgorithmHarness(lambda: gym.make("CartPole-v1"), epochs=1)
    harness.train(2)
    harness.algorithm.discount_horizon.steps += 60_000
    assert float(harness.algorithm.present_gamma()) == pytest.approx(0.995)


def test_a_subclass_with_a_discount_of_its_own_keeps_it():
    class Own(PPOConfig):
        gamma: float = 0.995

    assert PPOConfig().adapts_gamma and not Own().adapts_gamma


@pytest.mark.parametrize("name", ["ppo", "impala"])
def test_without_rewards_the_entropy_bonus_widens_actions_only_so_far(name):
    def deviation(**settings):
        harness = AlgorithmHarness(
            toy_envs.MatchQuantity, name, entropy=0.1, lr=0.05, max_kl=None, **settings
        )
        batch = harness.collect()
        for _ in range(40):
            harness.algorithm.update(batch.with_rewards(0 * batch.reward), 0)
        return harness.module.actions.log_std.exp().item()

    assert 1 <= deviation() < 1.5
    assert deviation(entropy_max_std=None) > 5
