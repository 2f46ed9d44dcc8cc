"""A run's sizes follow its fleet, also where it has several ranks or policies."""

import signal
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import rollcast
from support.cases import cases
from support.paths import ROOT
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    UNHURRIED,
    free_port,
    in_process,
    metrics_of,
    sets,
    wait_until,
)
from support.ranks import ALIKE, start_ranks
from support.wire import status_of

MATCH = (UNHURRIED, "--steps=1e9", "--env=toy_envs:Match")
SMALL = sets(mixed_envs=True, model__hidden="[8]")


def join(start, learner, envs, step_seconds=0):
    name = f"match{round(step_seconds * 1000)}.py"
    Path(name).write_text(f"import toy_envs\nmake = lambda: toy_envs.Match(0, 1, {step_seconds})")
    return start("actor", "--learner", learner.address, "--env", f"{name}:make", "--envs", envs)


def delivered(leader):
    """The steps of the second rank's actors."""
    address = leader.status()["ranks"][1]["address"]
    return sum(actor["steps"] for actor in status_of(address)["actors"])


def test_ranks_go_on_without_a_slow_one_and_follow_the_fleet_together(start):
    # So much work that the learner is the limit.
    leader, follower = start_ranks(start, 2, *MATCH, *SMALL, *sets(algo__epochs=16))
    join(start, leader, 16)
    leader.train_on(2)
    join(start, leader, 1, step_seconds=0.02)
    wait_until(lambda: delivered(leader) > 0, "the slow actor's steps")
    before = delivered(leader)
    leader.train_on(10)
    assert delivered(leader) - before < 4 * 1024

    join(start, leader, 512)
    leader.wait_for_metric("unroll_length", 8)
    leader.train_on(3)
    leader.signal(signal.SIGTERM)
    output = leader.exits()
    follower.exits()
    assert ALIKE in output and "drifted" not in output


def test_under_a_bound_on_the_lag_a_slow_ranks_steps_are_not_dropped(start):
    sizes = sets(algo="{unroll_length: 8, batch_size: 8, epochs: 1}")
    bound = sets(flow="{max_lag: 4, credit_seconds: 100}")
    leader, _ = start_ranks(start, 2, *MATCH, *SMALL, *sizes, *bound)
    join(start, leader, 1, step_seconds=0.005)
    leader.train_on(2)
    join(start, leader, 1, step_seconds=0.1)
    wait_until(lambda: delivered(leader) > 32, "the slow actor's steps")
    leader.train_on(2)
    assert leader.metric("stale_steps_total") == 0 and leader.metric("peak_lag") <= 4


def test_each_policy_follows_its_own_agents(start):
    crowd = sets(
        env="toy_agents:Crowd",
        model__hidden="[8]",
        policies="{dogs: {agents: 'dog_*', algo: {unroll_length: 20}}}",
    )
    learner = start("learner", *ENDLESS, *crowd)
    start("actor", "--learner", learner.address, "--trust-learner", "--envs", 256)
    learner.wait_for_metric("unroll_length/default", 8)
    wait_until(lambda: learner.metric("batch_size/dogs") >= 2000, "the dogs' batch to grow")
    assert learner.metric("unroll_length/dogs") == 20
    for name in ("default", "dogs"):
        wait_until(lambda n=name: learner.metric(f"policy_updates_total/{n}") >= 3, name)
    assert learner.metric("stale_steps_total") == learner.metric("actor_refusals_total") == 0


def sizes_of(learner):
    metrics = learner.metrics()
    return metrics.get("rollcast_unroll_length"), metrics.get("rollcast_batch_size")


@cases(
    ("algo", "inference", "small", "large"),
    {
        "ppo-local": ("ppo", "local", (64, 1024), 8),
        "ppo-central": ("ppo", "central", (64, 1024), 8),
        "impala-local": ("impala", "local", (32, 512), 8),
    },
)
def test_a_run_follows_its_fleet(start, algo, inference, small, large):
    flags = ("--env", "toy_envs:Match", "--algo", algo, "--inference", inference)
    learner = start("learner", *ENDLESS, *flags, *sets(model__hidden="[8]"))
    joining = ("actor", "--learner", learner.address, "--trust-learner", "--envs")
    start(*joining, 16)
    wait_until(lambda: sizes_of(learner) == small)
    many = start(*joining, 1024)
    learner.wait_for_metric("unroll_length", large)
    learner.train_on(10)
    many.kill()
    wait_until(lambda: sizes_of(learner) == small)
    learner.train_on()
    assert learner.metric("stale_steps_total") == learner.metric("actor_refusals_total") == 0


def test_a_slow_actors_steps_are_trained_on_and_nobody_calls_it_silent(start):
    flags = ("--env", "toy_envs:Match", "--envs", 4, *sets(env__vectorize="sync", mixed_envs=True))
    learner = start("learner", *ENDLESS, *flags, *sets(flow__credit_seconds=1))
    Path("slow.py").write_text("import toy_envs\nmake = lambda: toy_envs.Match(step_seconds=0.1)")
    start("actor", "--learner", learner.address, "--trust-learner")
    learner.train_on()
    start("actor", "--learner", learner.address, "--env", "slow.py:make", "--envs", 1)

    def slow_steps():
        actors = learner.status()["actors"]
        return next((actor["steps"] for actor in actors if actor["envs"] == 1), 0)

    wait_until(lambda: slow_steps() > 20 and learner.metric("peak_lag") > learner.metric("max_lag"))
    assert learner.metric("stale_steps_total") == 0
    assert "silent" not in learner.output


def test_sizes_stay_open_in_the_stored_config_and_survive_a_resume():
    def sizes():
        last = metrics_of("run")[-1]
        return [last[key] for key in ("unroll_length", "batch_size", "epochs", "lr_scale")]

    flags = ("train", "--run-dir", "run", *ANY_PORTS, "--actors", 1)
    first = in_process(
        *flags, "--env=CartPole-v1", "--envs=512", "--updates=3", "--set=algo.epochs=2"
    )
    assert first.exit_code == 0 and sizes() == [8, 4096, 2, 2]
    algo = YAML().load(Path("run/config.yaml"))["algo"]
    assert (algo["batch_size"], algo["lr"], algo["epochs"]) == ("auto", "auto", 2)
    resumed = in_process(*flags, "--resume", "--updates", 4)
    assert resumed.exit_code == 0 and sizes() == [8, 4096, 2, 2]
    assert "For 512 envs: batches of 4,096 rows" in resumed.output
    assert rollcast.evaluate("run", 1).mean_return > 0


@pytest.mark.parametrize(("most", "envs"), [(10_000, 2048), (100, 64)])
def test_a_distant_actor_runs_the_envs_that_hide_its_round_trip_if_it_can(start, most, envs):
    Path("licensed.py").write_text(
        "import toy_envs\n"
        "class Licensed(toy_envs.Match):\n"
        "    open = 0\n"
        "    def __init__(self):\n"
        f"        assert Licensed.open < {most}, 'no licence is left'\n"
        "        super().__init__()\n"
        "        Licensed.open += 1\n"
        "    def close(self):\n"
        "        Licensed.open -= 1\n"
    )
    learner = start("learner", *ENDLESS, "--env", "licensed:Licensed", "--inference", "central")
    port = free_port()
    start("python", ROOT / "benchmarks/delay.py", port, learner.address.rpartition(":")[2], 0.1)
    actor = start("actor", "--learner", f"127.0.0.1:{port}", "--trust-learner")
    (entry,) = learner.wait_for_steps_from(actor)
    assert "to keep busy" in actor.output and envs / 4 <= entry["envs"] <= envs
