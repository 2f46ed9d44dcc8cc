"""`--sync`: the same seed gives the same weights, whatever the timing."""

import csv
import signal
from pathlib import Path

import pytest

import rollcast
from support.processes import ANY_PORTS, ENDLESS, metrics_of, sets, summary_of, wait_until
from timed_envs import jittery, paid_by_lesson

ALGO = {"unroll_length": 8, "batch_size": 384, "epochs": 2, "minibatches": 2}
SETTINGS = {"env": jittery, "sync": True, "actors": 3, "envs": 16, "algo": ALGO, "seed": 7}


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("inference", ["central", "local"])
def test_two_runs_end_with_the_same_weights(inference, overlap):
    settings = SETTINGS | {"inference": inference, "flow": {"overlap": overlap}, "stop_at": 35}
    first, second = (rollcast.train(settings) for _ in range(2))
    assert first.stop_reason == "stop_at"
    for key in ("weights_sha256", "steps", "episodes", "mean_return"):
        assert getattr(first, key) == getattr(second, key)
    last = metrics_of(first.run_dir)[-1]
    assert (last["peak_lag"], last["stale_steps"]) == (overlap, 0)


def test_a_learner_and_its_actors_match_rollcast_train(start):
    """Neither a late arrival nor an evaluator makes a difference."""
    settings = {"env": "CartPole-v1", "sync": True, "actors": 2, "updates": 6}
    alone, other = (rollcast.train(settings, seed=seed) for seed in (0, 1))
    flags = ("--env", "CartPole-v1", "--sync", "--actors", 2, "--updates", 6, "--seed", 0)
    learner = start("learner", *ANY_PORTS, *flags, "--run-dir", "run", *sets(eval__every_steps=1))
    wrong = start("actor", "--learner", learner.address, "--envs", 3)
    assert "Give both the same --envs" in wrong.exits(2)
    learner.wait_for_role(start("actor", "--learner", learner.address), "train")
    start("actor", "--learner", learner.address, "--processes", 2)
    output = learner.exits(0)
    assert "Waiting for 1 more of 2 actors" in output
    assert "batches of 1,024 rows in unrolls of 32" in output
    assert summary_of("run")["weights_sha256"] == alone.weights_sha256 != other.weights_sha256
    assert "unroll_length: 32" in Path("run/config.yaml").read_text()


@pytest.mark.parametrize("inference", ["central", "local"])
def test_a_spare_actor_takes_the_place_of_one_that_dies(start, inference):
    learner = start(
        "learner",
        *ENDLESS,
        "--sync",
        "--actors",
        2,
        "--inference",
        inference,
        *sets(flow__credit_seconds=1),
    )
    actors = [start("actor", "--learner", learner.address) for _ in range(2)]
    learner.train_on()
    spare = start("actor", "--learner", learner.address)
    spare.expect("all 2 places of its --sync run are taken")
    actors[0].signal(signal.SIGSTOP)
    learner.expect(
        rf":{actors[0].process.pid}\) is slower than the others, or silent. Rounds wait for it"
    )
    actors[0].kill()
    learner.wait_for_steps_from(spare)
    learner.train_on()
    assert learner.metric("peak_lag") == 0


def test_a_spare_actor_hears_that_the_run_is_over(start):
    flags = ("--env", "toy_envs:Gated", "--sync", "--actors", 1, "--updates", 1)
    learner = start("learner", *ANY_PORTS, "--run-dir=run", *flags)
    actors = start("actor", "--learner", learner.address, "--trust-learner", "--processes", 2)
    actors.expect("places of its --sync run are taken")
    Path("go").touch()
    assert actors.exits(0).count("The run is finished") == 2


def test_rounds_go_on_when_columns_are_dropped(start):
    learner = start(
        "learner",
        *ENDLESS,
        "--sync",
        "--actors",
        2,
        "--env",
        "toy_envs:Match",
        "--set=mixed_envs=true",
    )
    for env in ("Match", "PaysNaN"):
        start("actor", "--learner", learner.address, "--env", f"toy_envs:{env}")
    wait_until(lambda: learner.metric("mean_return") > 9)
    assert learner.metric("invalid_steps_total") > 0


def test_a_vector_env_of_another_size_is_refused():
    with pytest.raises(rollcast.UsageError, match=r"this one has 40\. Give both the same --envs"):
        rollcast.train(env="toy_envs:forty_counters", envs=64, sync=True, actors=1)


def test_sync_needs_a_count_of_actors(start):
    assert "--sync: sync needs actors (--actors N)" in start("learner", "--sync").exits(2)
    assert "only with --sync" in start("learner", "--actors", 2).exits(2)


@pytest.mark.parametrize(("inference", "overlap"), [("local", False), ("central", True)])
def test_a_lesson_reaches_all_envs_between_the_same_two_rounds(inference, overlap):
    lessons = {"parameters": {"wage": [1, 2]}, "measure": "progress", "thresholds": [0.2]}
    settings = SETTINGS | {"env": paid_by_lesson, "inference": inference, "updates": 8}
    settings |= {"flow": {"overlap": overlap}, "curricula": {"pay": lessons}}
    first, second = (rollcast.train(settings) for _ in range(2))
    assert first.weights_sha256 == second.weights_sha256
    with Path(first.run_dir, "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    # Episodes are recorded round by round. The lesson ends after update 2, and so changes with
    # the first round under the weights of update 3.
    raised = min(int(row["steps"]) for row in rows if float(row["return"]) == 4)
    assert len({int(row["steps"]) for row in rows if int(row["steps"]) < raised}) == 3 + overlap


SMALL = {"unroll_length": 16, "batch_size": 128, "epochs": 1}


@pytest.mark.parametrize("inference", ["central", "local"])
def test_sync_repeats_an_env_that_draws_from_global_generators(inference):
    settings = {"sync": True, "actors": 2, "envs": 2, "seed": 0, "updates": 4, "algo": SMALL}
    for run in "ab":
        rollcast.train(env="odd_envs:Dice", inference=inference, run_dir=run, **settings)
    assert summary_of("a")["weights_sha256"] == summary_of("b")["weights_sha256"]
    lines = {tuple(line.split()) for line in Path("first_draws").read_text().splitlines()}
    assert len({line[1:] for line in lines}) == len({line[0] for line in lines}) >= 4
