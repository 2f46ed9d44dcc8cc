"""Defaults that follow from the spaces or the run: their values, and how they are stored."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from ruamel.yaml import YAML

import rollcast
from learning_envs import Copy
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_learner.app.config.root import Config
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.processes import metrics_of

SMALL = {"unroll_length": 8, "batch_size": 32}
# One of its 64 squares is observed, so it gets the wider network.
LAKE = {"env": "FrozenLake8x8-v1", "actors": 1, "envs": 2, "algo": SMALL, "updates": 2}


def box(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


def settled(observation, action, **config):
    env = Copy()
    env.observation_space, env.action_space = observation, action
    env = gym.wrappers.TransformObservation(env, lambda _: observation.sample(), observation)
    (envs := PlainEnvBatch([env])).reset(0)
    return Config(**config).for_spaces(envs.spaces)


def fitted(observation, action, **config):
    model = settled(observation, action, **config).model
    return model.hidden, model.initial_log_std, model.slow_noise


@cases(
    ("observation", "action", "expected"),
    {
        "small and discrete": (box(4), spaces.Discrete(2), ((64, 64), 0, 0)),
        "one continuous action": (box(3), box(1), ((64, 64), -0.5, 0.25)),
        "six": (box(17), box(6), ((128, 128), -0.9, 0.042)),
        "a hundred": (box(3), box(100), ((128, 128), -1.5, 0.003)),
        "hybrid": (box(2), spaces.Tuple([spaces.Discrete(4), box(2)]), ((64, 64), -0.5, 0.125)),
        "many states": (spaces.Discrete(5000), spaces.Discrete(2), ((128, 128), 0, 0)),
        "pixels do not count": (box(10, 10, 4), spaces.Discrete(3), ((64, 64), 0, 0)),
    },
)
def test_the_model_follows_the_spaces(observation, action, expected):
    assert fitted(observation, action) == fitted(observation, action, algo="impala") == expected
    for plain in ({"defaults": 1}, {"algo": "a3c"}):
        assert fitted(observation, action, **plain) == ((64, 64), 0, 0)


def test_what_the_user_set_is_kept():
    given = {"hidden": [64, 64], "initial_log_std": 0, "slow_noise": 0}
    assert fitted(box(17), box(6), model=given) == ((64, 64), 0, 0)


def test_only_the_cnn_of_a_small_image_gets_weight_decay():
    def decay(*shape, **config):
        return settled(box(*shape), spaces.Discrete(3), **config).algo.muon_weight_decay

    assert decay(10, 10, 4) == 0.3
    assert decay(400) == decay(40, 40, 3) == 0
    for other in ({"defaults": 1}, {"model": {"image_layout": "flat"}}):
        assert decay(10, 10, 4, **other) == 0
    assert decay(10, 10, 4, algo={"muon_weight_decay": 0}) == 0


def width_of(run):
    (policy,) = find_checkpoint(run).policies.values()
    return len(policy.tensors["policy.trunk.mlp.0.bias"])


@pytest.mark.parametrize("policies", [{}, {"default": {"agents": "*"}}], ids=["plain", "named"])
@pytest.mark.parametrize(("edition", "width"), [(1, 64), (2, 128)])
def test_a_run_keeps_its_width_when_it_is_resumed_or_started_from(policies, edition, width):
    rollcast.train(LAKE, run_dir="run", policies=policies, defaults=edition)
    rollcast.train(run_dir="run", resume=True, updates=4)
    assert rollcast.evaluate("run", 1).episodes == 1
    rollcast.train(LAKE, run_dir="next", init_from="run", defaults=3 - edition)
    assert width_of("run") == width_of("next") == width


def test_the_discount_goes_on_after_a_resume_and_can_be_fixed_and_freed():
    def resume(updates, **algo):
        rollcast.train(run_dir="run", resume=True, updates=updates, algo=algo)
        assert rollcast.evaluate("run", 1).episodes == 1
        return metrics_of("run")[-1]

    run = {"env": {"id": "learning_envs:Copy", "kwargs": {"length": 10**3}}, "updates": 20}
    rollcast.train(LAKE | run, run_dir="run")
    assert YAML().load(Path("run/config.yaml"))["algo"]["gamma"] == "auto"
    last = resume(22)
    assert last["discount"] == pytest.approx(1 - 1 / (20 + 0.003 * last["steps"]), abs=1e-5)
    assert resume(24, gamma=0.5)["discount"] == 0.5
    assert resume(26, gamma="auto")["discount"] == pytest.approx(0.95, abs=1e-3)


NAMED = {"default": {"agents": "*"}}


def test_a_policy_starts_from_a_named_policy_with_a_fitted_width():
    rollcast.train(LAKE, run_dir="run", policies=NAMED)
    rollcast.train(LAKE, run_dir="next", policies={"default": {"agents": "*", "init_from": "run"}})
    assert width_of("next") == 128


def test_a_named_policy_keeps_its_noise_when_it_is_resumed():
    rollcast.train(LAKE | {"env": "Pendulum-v1"}, run_dir="run", policies=NAMED)
    rollcast.train(run_dir="run", resume=True, updates=4)
    checkpoint = find_checkpoint("run")
    config = Config.model_validate(checkpoint.config).for_policy("default")
    assert config.for_spaces(checkpoint.policies["default"].spaces).model.slow_noise == 0.25


def test_a_run_does_not_inherit_the_time_limit_of_the_run_it_starts_from():
    def discount(run_dir, length, **more):
        env = {"id": "learning_envs:Copy", "kwargs": {"length": length}}
        rollcast.train(LAKE | {"env": env, "updates": 6}, run_dir=run_dir, **more)
        return metrics_of(run_dir)[-1]["discount"]

    assert discount("run", 4) == pytest.approx(0.9)
    assert discount("next", 1000, init_from="run") > 0.95
