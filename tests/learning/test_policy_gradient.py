"""PPO and IMPALA learn tiny tasks whose right answers are known."""

import pytest
import torch

import toy_envs
from support.cases import cases
from support.harness import AlgorithmHarness


@pytest.mark.parametrize("name", ["ppo", "impala"])
@pytest.mark.parametrize("normalize", [True, False])
@cases(
    ("terminated", "truncated", "value"),
    {
        "truncated": (False, True, 10),
        # With termination, one value must serve all five steps: V = 1 + 0.9 · 4/5 · V.
        "terminated": (True, False, 1 / 0.28),
        "both": (True, True, 1 / 0.28),
    },
)
def test_only_truncation_bootstraps(name, normalize, terminated, truncated, value):
    harness = AlgorithmHarness(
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
    harness.train(400)
    assert harness.value() == pytest.approx(value, rel=0.02)


@cases(
    ("name", "env", "settings", "updates"),
    {
        "ppo": ("ppo", toy_envs.Match, {}, 20),
        "ppo with every option": (
            "ppo",
            toy_envs.Match,
            {"minibatches": 3, "kl_penalty": 0.2, "value_clip": 0.2, "entropy": 0.01},
            20,
        ),
        "ppo continuous": ("ppo", toy_envs.MatchQuantity, {"lr": 0.01}, 80),
        "ppo images": (
            "ppo",
            toy_envs.MatchImage,
            {"lr": 3e-4, "epochs": 2, "optimizer": "adam", "advantage_floor": 0},
            20,
        ),
        "impala": ("impala", toy_envs.Match, {}, 120),
        "impala continuous": ("impala", toy_envs.MatchQuantity, {"lr": 0.01}, 300),
    },
)
def test_it_learns_to_match_a_cue(name, env, settings, updates):
    harness = AlgorithmHarness(env, name, gamma=0.5, **settings)
    diagnostics = harness.train(updates)
    assert harness.mean_return() > 8.5
    assert all(torch.as_tensor(value).isfinite() for value in diagnostics.values())


@pytest.mark.parametrize("reward", [1e-3, 1e6])
def test_learning_does_not_depend_on_the_scale_of_rewards_or_observations(reward):
    harness = AlgorithmHarness(
        lambda: toy_envs.Match(offset=1000, reward=reward), "impala", gamma=0.5
    )
    harness.train(200)
    assert harness.mean_return() > 8.5 * reward
    assert harness.module.features.normalizer.count == 200 * 16 * 16
