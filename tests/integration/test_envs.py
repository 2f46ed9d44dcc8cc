"""Runs on envs that misbehave, close slowly, never end or allow only one instance."""

from pathlib import Path

import pytest

import rollcast
from rollcast_common.errors import RollcastError
from support.processes import ANY_PORTS, in_process, sets


def test_a_wrong_shape_late_in_a_run_names_actor_and_key():
    message = r"actor 1: observation/arm/angle should have shape \(2,\), but has shape \(3,\)"
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.train(env="toy_envs:ChangesShape", actors=1)


def test_an_env_that_allows_one_instance_gets_a_process_for_each():
    env = {"id": "toy_envs:Solitary", "wrappers": [{"scale_reward": 100}]}
    summary = rollcast.train(env=env, envs=2, actors=1, updates=2)
    assert 3 < summary.mean_return <= 10
    assert rollcast.evaluate(summary.run_dir, 3).episodes == 3


def test_train_says_at_the_start_that_the_seed_is_ignored(start):
    words = "--env", "odd_envs:Seeding", *sets(env__kwargs__way="fixed in reset"), "--updates", 1
    output = start("rollcast", "train", *words, "--actors", 1, *ANY_PORTS).exits()
    assert 0 <= output.find("odd_envs:Seeding ignores its seed") < output.find("Listening on")


@pytest.mark.parametrize(
    ("settings", "left_open"),
    [
        pytest.param({"env__kwargs__seconds": 1.25}, [], id="slow"),
        pytest.param({"env__kwargs__stuck": 2}, ["2"], id="hung"),
    ],
)
def test_every_env_is_closed_or_named(start, settings, left_open):
    words = "--env", "odd_envs:Lingering", "--actors", 1, "--envs", 8, "--updates", 1
    output = start("rollcast", "train", *words, *sets(**settings), *ANY_PORTS).exits()
    assert [path.name.rpartition("-")[2] for path in Path().glob("open-*")] == left_open
    assert ("did not close within 10 s: env 2 of 8" in output) == bool(left_open)


@pytest.mark.parametrize("inference", ["central", "local"])
def test_an_observation_outside_its_space_ends_the_run(inference):
    with pytest.raises(RollcastError, match=r"2 is outside .*observation/room.*\[0, 1\]") as caught:
        rollcast.train(env="odd_envs:CountsFromOne", actors=1, inference=inference)
    assert caught.value.exit_status == 1


def test_actors_that_always_die_before_a_round_is_full_are_not_restarted_for_ever():
    """Each delivers an unroll and episodes first, which its supervisor takes for a recovery."""
    algo = {"unroll_length": 8, "batch_size": 256}
    settings = {"sync": True, "actors": 1, "envs": 1, "supervision": {"restarts": 1}}
    with pytest.raises(RollcastError, match=r"nothing was trained on in between.*status 7"):
        rollcast.train(env="odd_envs:DiesEarly", algo=algo, **settings)


def test_a_run_that_waits_for_returns_says_that_no_episode_ends(start):
    words = "--env", "toy_envs:Endless", "--stop-at", 1, "--updates", 6, "--actors", 1
    output = start("rollcast", "train", *words, *ANY_PORTS).exits()
    assert output.count("--stop-at cannot fire. If episodes never end, set env.max_episode") == 1


def test_a_mask_that_forbids_everything_is_reported_once(start):
    words = "--env", "odd_envs:NothingToThrow", "--actors", 2, "--updates", 4, "--run-dir", "run"
    output = start("rollcast", "train", *words, "--port", 0, "--metrics-port", 0).exits()
    assert output.count("forbids every choice of action/[1]") == 1
    assert rollcast.evaluate("run", 2).mean_return <= 10
    assert "forbids every choice" in in_process("check-env", "odd_envs:NothingToThrow").output
