"""Envs get their seeds, and one that ignores its seed is noticed."""

import random
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_actor.pool.seed_check import SeedCheck
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.user_code import references


@pytest.mark.parametrize(
    ("way", "ignored"),
    [
        *((way, False) for way in ("right", "global", "no chance", "from entropy", "fixed map")),
        *((f"{which} in reset", True) for which in ("fixed", "own", "global")),
        ("fixed when built", True),
    ],
)
@pytest.mark.parametrize("name", ["Seeding", "seeding_vector"])
def test_an_env_that_ignores_its_seed_is_told_from_one_that_does_not(way, ignored, name):
    if (name, way) == ("seeding_vector", "own in reset"):
        ignored = (
            False  # A vector env hides that generator, so it looks like an env without chance.
        )
    spec, check = EnvSpec(f"odd_envs:{name}", {"way": way}), SeedCheck()
    check_env(spec, examine=check.examine)
    if check.needs_second_copy:
        check_env(spec, examine=check.examine)
    assert check.ignores_seeds == ignored


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("wrapped", [False, True])
def test_envpool_is_seeded(wrapped, monkeypatch):
    envpool = pytest.importorskip("envpool")

    def make(num_envs):
        env = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=num_envs)
        return gym.vector.VectorWrapper(env) if wrapped else env

    monkeypatch.setitem(references.provided, "pool:make", make)
    with closing(EnvPool(EnvSpec("pool:make"), 4)) as pool:
        one, other = pool.batches(2)
        first, second, again = (
            envs.reset(seed).observation["observation"].tolist()
            for envs, seed in [(one, 0), (other, 2), (other, 0)]
        )
    assert len({*map(tuple, first + second)}) == 4 and again == first


def test_what_a_group_draws_from_global_generators_does_not_depend_on_the_order_of_turns():
    def draws(turns):
        with closing(EnvPool(EnvSpec("odd_envs:Dice"), 2, spawn=False)) as pool:
            groups, seen = pool.batches(2), ([], [])
            for seed, envs in enumerate(groups):
                envs.reset_groups(seed)
            for index in turns:
                step = groups[index].step_groups({0: {"action": np.zeros(1, np.int64)}})[0]
                seen[index].append(step.observation["observation"].tolist())
        return seen

    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    one, other = draws([0, 0, 0, 1, 1, 1])
    assert (one, other) == draws([1, 0, 1, 0, 0, 1]) and one != other
    # This is a caller's own process, whose generators are left as they were.
    after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert after == before
