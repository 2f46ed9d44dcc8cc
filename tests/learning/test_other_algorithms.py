"""All algorithms but PPO and IMPALA learn tiny tasks."""

import math

import toy_envs
from support.cases import cases
from support.harness import TrainerHarness

FAST = {"gamma": 0.5, "lr": 0.01, "batch_size": 64, "unroll_length": 4}
REPLAY = {"replay": {"warmup": 100, "ratio": 1 / 32, "batch_size": 64}}
SEQUENCES = {"replay": REPLAY["replay"] | {"sequence_length": 8, "burn_in": 4, "batch_size": 128}}
SAC = {"name": "sac", **REPLAY}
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
        "dqn masked": (toy_envs.Masked, {"name": "dqn", **REPLAY, "target_every": 5}, {}, 10),
        "r2d2": (toy_envs.Recall, {"name": "r2d2", **SEQUENCES, "target_every": 5}, MEMORY, 10),
        "ape-x": (toy_envs.Match, {"name": "r2d2", **REPLAY}, {"recurrent": None}, 10),
        "td3": (toy_envs.MatchQuantity, {"name": "td3", **REPLAY}, {}, 10),
        "sac masked": (toy_envs.Masked, SAC, {}, 10),
        "sac hybrid and nested": (lambda: toy_envs.Cue("nested", "nested"), SAC, {}, 10),
        "sac multi discrete": (lambda: toy_envs.Cue("discrete", "multi discrete"), SAC, {}, 10),
        "sac images": (lambda: toy_envs.Cue("(7, 7, 3)", "integers"), SAC | {"lr": 3e-3}, {}, 10),
        "sac own encoder": (toy_envs.MatchQuantity, SAC, OWN_ENCODER, 10),
        "sac lstm": (toy_envs.Recall, SAC | SEQUENCES, MEMORY, 10),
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
