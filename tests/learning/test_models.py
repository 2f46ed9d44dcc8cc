"""Every kind of space and model learns a tiny task. The envs check each action that they get."""

import pytest
import torch

import toy_envs
from support.harness import AlgorithmHarness

PICTURES = [str(shape) for shape in toy_envs.IMAGES]
OTHERS = [name for name in toy_envs.SPACES if name not in PICTURES]
MEMORIES = {
    "lstm": {"recurrent": "lstm", "recurrent_size": 16},
    "gru": {"recurrent": "gru", "recurrent_size": 16, "shared_trunk": True},
    "fed": {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True},
    "own encoder": {"recurrent": "gru", "recurrent_size": 16, "encoder": "toy_models:Encoder"},
    "own model": {"custom": "toy_models:Elman"},
}


def learns(harness, most_updates=60):
    for _ in range(most_updates):
        harness.train(1)
        if harness.mean_return() > 9:
            return True
    return False


@pytest.mark.parametrize("name", [name for name in OTHERS if name != "flags"])
def test_every_action_space_is_learned(name):
    assert learns(AlgorithmHarness(lambda: toy_envs.Cue(action=name), gamma=0, epochs=4, lr=5e-3))


@pytest.mark.parametrize("name", OTHERS)
def test_every_observation_space_is_learned(name):
    assert learns(AlgorithmHarness(lambda: toy_envs.Cue(observation=name), gamma=0, epochs=4))


@pytest.mark.parametrize("cnn", ["small", "resnet"])
def test_the_small_cnn_and_the_resnet_learn(cnn):
    harness = AlgorithmHarness(
        lambda: toy_envs.Cue(observation="(7, 7, 3)"), model={"cnn": cnn}, gamma=0, epochs=2
    )
    assert learns(harness)


@pytest.mark.parametrize("where", ["info", "observation"])
def test_a_task_with_action_masks_is_learned(where):
    assert learns(AlgorithmHarness(lambda: toy_envs.Masked(where), gamma=0))


@pytest.mark.parametrize("name", MEMORIES)
def test_recurrent_models_remember_and_are_recomputed_exactly(name):
    """Episodes of 11 rows cross the boundaries of unrolls of 16."""
    harness = AlgorithmHarness(
        toy_envs.Recall, model=MEMORIES[name], gamma=0.5, epochs=2, minibatches=2, lr=0.01
    )
    assert learns(harness)
    for _ in range(3):
        rows = harness.collect().rows
        recomputed = harness.module.predict(rows).log_prob
        torch.testing.assert_close(recomputed, rows.extras["extra/log_prob"], atol=1e-5, rtol=0)


def test_a_model_without_memory_cannot_recall():
    assert not learns(AlgorithmHarness(toy_envs.Recall, gamma=0.5, epochs=2, lr=0.01), 30)
