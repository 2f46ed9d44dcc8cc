"""A3C, the Q-learners, Sarsa and DDPG learn tiny tasks."""

import math

import toy_envs
from support.cases import cases
from support.harness import TrainerHarness

FAST = {"gamma": 0.5, "lr": 0.01, "batch_size": 64, "unroll_length": 4}
REPLAY = {"replay": {"warmup": 100, "ratio": 1 / 32, "batch_size": 64}}
MEMORY = {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True}
OWN_ENCODER = {"encoder": "toy_models:Encoder", "kwargs": {"width": 4}, "hidden": [64]}
SMALL = {"hidden": [16]}


@cases(
    ("env", "algo", "model", "best"),
    {
        "a3c lstm": (toy_envs.Recall, {"name": "a3c"}, MEMORY, 10),
        "a3c continuous": (toy_envs.MatchQuantity, {"name": "a3c"}, MEMORY, 10),
        "nstep-q lstm": (toy_envs.Recall, {"name": "nstep-q", "target_every": 5}, MEMORY, 10),
        "q own model": (
            toy_envs.Recall,
            {"name": "q", "target_every": 5},
            {"custom": "toy_models:Elman"},
            10,
        ),
        "sarsa masked": (toy_envs.Masked, {"name": "sarsa"}, {}, 10),
        "nstep-q masked replay": (toy_envs.Masked, {"name": "nstep-q", **REPLAY}, {}, 10),
        "q images replay": (
            lambda: toy_envs.Cue("(7, 7, 3)", "multi discrete"),
            {"name": "q", **REPLAY},
            {},
            10,
        ),
        "q huge rewards": (lambda: toy_envs.Match(offset=1000, reward=1e6), {"name": "q"}, {}, 1e7),
        "q tiny rewards": (lambda: toy_envs.Match(reward=1e-6), {"name": "q"}, {}, 1e-5),
        "ddpg own encoder": (toy_envs.MatchQuantity, {"name": "ddpg", **REPLAY}, OWN_ENCODER, 10),
        "ddpg images": (
            lambda: toy_envs.Cue("(7, 7, 3)", "integers"),
            {"name": "ddpg", **REPLAY, "lr": 1e-3},
            {},
            10,
        ),
    },
)
def test_it_learns_to_match_a_cue(env, algo, model, best):
    harness = TrainerHarness(env, FAST | algo, SMALL | model)
    assert all(map(math.isfinite, harness.train(100).values()))
    assert harness.greedy_return() > 0.85 * best
