"""Envs that were written for other libraries, with those libraries' real packages."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import foreign_envs
import rollcast
import toy_envs
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_common.data.steps import FIRST, TRUNCATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.user_code import references
from support.cases import cases

FAST = {"unroll_length": 4, "batch_size": 64, "gamma": 0.5, "lr": {"start": 0.01, "end": 0}}
SMALL = {"envs": 4, "actors": 1, "model": {"hidden": [16]}, "seed": 0, "metrics_port": 0}


@cases(
    ("package", "name", "kwargs"),
    {
        "old gym": ("gym", "old_gym", {}),
        "gym 0.26": ("gym", "old_gym", {"four_values": False}),
        "rllib's config": ("gymnasium", "Configured", {"pay": 1}),
        "rllib's agents": ("ray", "rllib_agents", {}),
        "tuple of agents": ("gymnasium", "Pair", {}),
        "old gym's list of agents": ("gym", "old_gym_pair", {}),
        "VecEnv": ("stable_baselines3", "sb3_vector", {}),
        "dm_env": ("dm_env", "deepmind", {}),
        "torch": ("torch", "array_vector", {"library": "torch"}),
        "jax": ("jax", "array_vector", {"library": "jax"}),
    },
)
def test_it_is_learned_and_its_episodes_follow_their_seeds(package, name, kwargs):
    pytest.importorskip(package)
    env = {"id": f"foreign_envs:{name}", "kwargs": kwargs}
    summary = rollcast.train(env=env, algo=FAST, steps=3000, **SMALL)
    result = rollcast.evaluate(summary, 12, baseline="random")
    assert result.returns == result.lengths == [10] * 12
    again = rollcast.evaluate("random", 12, env=env, settings=["envs=4"])
    assert again.returns == result.baseline.returns
    assert len(set(result.baseline.returns)) > 1


def test_an_id_of_old_gym_keeps_its_arguments_and_its_time_limit():
    pytest.importorskip("gym")
    Path("dated.py").write_text(
        "import gym\n"
        "gym.register('Dated-v0', 'foreign_envs:old_gym', max_episode_steps=4, "
        "kwargs={'four_values': True})\n"
    )
    try:
        assert rollcast.evaluate("random", 2, env="dated:Dated-v0").lengths == [4, 4]
        with pytest.raises(rollcast.UsageError, match="did not register 'Nothing-v0'"):
            rollcast.evaluate("random", env="dated:Nothing-v0")
    finally:
        sys.modules.pop("dated", None)


def test_without_shimmy_the_message_names_the_extra(monkeypatch):
    pytest.importorskip("gym")
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(rollcast.UsageError, match=r"pip install '\.\[shimmy\]'"):
        rollcast.evaluate("random", env="foreign_envs:old_gym")


def test_an_rllib_config_gets_the_kwargs_and_the_envs_index():
    def always_right(observation):
        return int(observation[0] > 0)

    env = {"id": foreign_envs.Configured, "kwargs": {"pay": 3}}
    assert rollcast.evaluate(always_right, 1, env=env).returns == [30]
    with closing(EnvPool(EnvSpec("foreign_envs:Configured"), 2, indices=range(7, 9))) as pool:
        assert [env.worker for env in pool.batches(1)[0].envs] == [8, 9]

    def with_others(config=None, size=5):
        return toy_envs.Match()

    with pytest.raises(rollcast.UsageError, match="unexpected keyword argument 'sise'"):
        rollcast.evaluate("random", env={"id": with_others, "kwargs": {"sise": 9}})


@cases(
    ("package", "env"),
    {
        "level-based foraging": ("lbforaging", "lbforaging:Foraging-5x5-2p-1f-v3"),
        "control suite": ("dm_control", "foreign_envs:control_suite"),
    },
)
def test_a_published_env_trains_and_repeats_its_episodes(package, env, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip(package)
    summary = rollcast.train(env=env, algo=FAST, steps=600, **SMALL)
    assert summary.episodes > 0
    first, again = (rollcast.evaluate(summary, 6, stochastic=True) for _ in range(2))
    assert (first.returns, first.lengths) == (again.returns, again.lengths)


def test_a_tuple_with_one_reward_stays_one_agent():
    for name, is_multi_agent in (("Pair", True), ("JointPair", False)):
        with closing(EnvPool(EnvSpec(f"foreign_envs:{name}"), 1)) as pool:
            assert pool.batches(1)[0].multi_agent == is_multi_agent


def test_a_vec_envs_time_limit_is_a_truncation_with_its_last_observation():
    def limited():
        return gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 2)

    vector = partial(foreign_envs.sb3_vector, 1, env=limited)
    pool = EnvPool(EnvSpec("test:vector"), 1)
    with references.providing({"test:vector": vector}), closing(pool):
        (envs,), push = pool.batches(1), {"action": np.ones(1, int)}
        envs.reset(5)
        _, last, first = (envs.step(push) for _ in range(3))
    plain = limited()
    plain.reset(seed=5)
    plain.step(1)
    assert (last.kind.item(), first.kind.item()) == (TRUNCATED, FIRST)
    np.testing.assert_array_equal(last.observation["observation"][0], plain.step(1)[0])


def test_a_vec_env_brings_its_masks_and_is_refused_with_its_own_normaliser():
    class WithMasks(toy_envs.Match):
        def action_masks(self):
            return np.arange(2) == self.cue

    masked = partial(foreign_envs.sb3_vector, env=WithMasks)
    assert rollcast.evaluate("random", 4, env=masked).returns == [10] * 4
    with pytest.raises(rollcast.UsageError, match="Leave out VecNormalize"):
        rollcast.evaluate("random", env=partial(foreign_envs.sb3_vector, normalize=True))


def test_a_torch_env_that_converts_its_actions_itself_gets_numpy():
    env = partial(foreign_envs.array_vector, library="torch", takes_numpy=True)
    assert rollcast.evaluate("random", 2, env=env).lengths == [10, 10]
