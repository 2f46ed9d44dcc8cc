"""Finding and building the env that an id names."""

import importlib.util
from pathlib import Path

import gymnasium as gym
import pytest

from rollcast_actor.adapters.factory import make_env
from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_common.user_code import references
from support.cases import cases
from support.processes import in_process


@cases(("env", "extra"), {"mujoco": ("Hopper-v5", "mujoco"), "atari": ("ALE/Nothing-v5", "atari")})
def test_a_missing_package_names_the_extra(env, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=rf"pip install '\.\[{extra}\]'"):
        check_env(EnvSpec(env))


def test_a_vector_factory_that_takes_a_seed_gets_one_for_each_group(monkeypatch):
    def make(num_envs, seed):
        given.append((num_envs, seed))
        return gym.make_vec("CartPole-v1", num_envs)

    given = []
    monkeypatch.setitem(references.provided, "seeded:make", make)
    EnvPool(EnvSpec("seeded:make"), 5, first_seed=100).batches(2)
    assert given == [(2, 100), (3, 102)]


def test_flatland_is_told_to_use_its_own_time_limit():
    with pytest.raises(UsageError, match=r"Set env\.kwargs\.horizon instead"):
        make_env(EnvSpec("flatland", max_episode_steps=100))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Pong-v5", "ALE/Pong-v5"),
        ("simple_spread_v3", "mpe/simple_spread-v4"),
        ("pettingzoo.classic.connect_four_v3", "classic/connect_four-v3"),
    ],
)
def test_an_id_without_its_namespace_is_completed(typed, meant):
    with pytest.raises(UsageError, match=f"Did you mean {meant}"):
        check_env(EnvSpec(typed))


@pytest.mark.parametrize("marker", ["__init__.py", "notes.txt"])
def test_a_file_with_a_relative_import_is_told_its_name_as_a_module(marker):
    Path("sim").mkdir()
    Path("sim", marker).touch()
    Path("sim/env.py").write_text("from .physics import World\n")
    result = in_process("check-env", "sim/env.py:Arm")
    assert result.exit_code == 2 and "Name it as sim.env:Arm." in result.output
