"""A learner that is killed, fails, is slow, or runs out of disk."""

import csv
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_proto.v1 import rollcast_pb2 as pb
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    free_port,
    metrics_of,
    sets,
    summary_of,
    wait_until,
)
from support.wire import WireActor, step

TROUBLED = ("--env", "toy_envs:Match", *sets(model__encoder="toy_models:Troubled"))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


def saved(run="run"):
    return sorted(Path(run).glob("checkpoints/step-*/checkpoint.json"))


def notes(word):
    return [line for line in Path("marathon.txt").read_text().splitlines() if word in line]


@pytest.mark.parametrize(
    ("inference", "recurrent"), [("local", "null"), ("central", "null"), ("central", "gru")]
)
def test_actors_carry_on_after_their_learner_is_killed(start, inference, recurrent):
    settings = sets(checkpoint__every_updates=3, model__recurrent=recurrent, algo__epochs=1)
    settings += sets(algo__unroll_length=16, algo__batch_size=256, flow__max_lag=4)
    flags = ("--env", "faulty:Marathon", "--envs", 8, "--inference", inference, "--resume")
    command = ("learner", *ENDLESS, "--port", free_port(), *flags, *settings)
    learner = start(*command)
    actors = [start("actor", "--learner", learner.address, "--trust-learner") for _ in range(2)]
    for actor in actors:
        learner.wait_for_steps_from(actor)
    wait_until(lambda: len(saved()) > 1)
    learner.train_on(2)
    learner.kill()
    steps, resets = find_checkpoint("run").run["stats"]["steps"], len(notes("reset"))

    learner = start(*command)
    for actor in actors:
        learner.wait_for_steps_from(actor)
    learner.train_on()
    assert len(notes("built")) == 16
    assert len(notes("reset")) - resets == (16 if recurrent == "gru" else 0)
    assert len(set(notes("reset"))) == len(notes("reset"))
    # Nothing that was made under the lost weights arrived: it would have been refused, or late.
    assert learner.metric("actor_refusals_total") == 0
    assert 0 <= learner.metric("peak_lag") <= 4

    Path("finish").touch()
    wait_until(lambda: learner.metric("episodes_total") >= 16)
    learner.signal(signal.SIGINT)
    output = learner.exits(0)
    assert f"Resuming run at step {steps:,}" in output and "--resume --run-dir run" in output
    assert all("Lost the learner" in actor.output for actor in actors)
    with Path("run/episodes.csv").open() as file:
        episodes = list(csv.DictReader(file))
    assert all(float(row["return"]) == int(row["length"]) for row in episodes)
    if recurrent == "null":  # Whole episodes are reported, with their steps under both learners.
        assert sum(int(row["length"]) for row in episodes) >= summary_of("run")["steps"]
    assert all(actor.process.poll() is None for actor in actors)


def test_actors_find_the_learner_in_a_shared_folder_and_follow_it(start):
    actor = start("actor", "--learner", "./run", "--processes", 2)
    actor.expect("Waiting for a learner at run")
    command = ("learner", "--metrics-port", 0, "--run-dir", "run", "--resume", "--port")
    first = start(*command, free_port(), "--steps", "1e9", *sets(checkpoint__every_updates=2))
    wait_until(saved)
    first.kill()
    updates = find_checkpoint("run").run["stats"]["updates"]
    start(*command, port := free_port(), "--updates", updates + 30).exits(0)
    assert f"Connected to 127.0.0.1:{port}" in actor.exits(0)
    assert "The run is finished: the limit of" in start("actor", "--learner", "run").exits(0)


def test_a_slow_learner_holds_its_actors_back(start):
    settings = sets(model__kwargs__seconds=0.2, algo__epochs=1, report_seconds=0.01)
    flags = ("--actors", 3, "--updates", 15, "--run-dir", "run")
    start("rollcast", "train", *ANY_PORTS, *TROUBLED, *flags, *settings).exits(0)
    lines = metrics_of("run")
    assert (lines[-1]["stale_steps"], lines[-1]["updates"]) == (0, 15)
    assert lines[-1]["peak_lag"] <= 4
    # Every step that was collected has been trained on, but for what the pool holds.
    assert 10 * lines[-1]["episodes"] <= lines[-1]["steps"] + 6 * 1024


def test_a_training_thread_that_raises_ends_the_process(start):
    learner = start("learner", *ENDLESS, *TROUBLED)
    actor = start("actor", "--learner", learner.address, "--trust-learner")
    learner.train_on()
    Path("raise").touch()
    assert "ArithmeticError: the model is on fire" in learner.exits(1)
    assert summary_of("run")["stop_reason"] == "failed"
    actor.expect("Lost the learner.*the learner failed")


def test_a_second_ctrl_c_stops_at_once(start):
    untimed = sets(checkpoint__every_seconds="null")
    train = start("rollcast", "train", *ENDLESS, *TROUBLED, "--actors", 2, *untimed)
    train.train_on()
    Path("block").touch()
    wait_until(Path("blocked").exists)
    children = train.children()
    train.signal(signal.SIGINT)
    train.expect("Another Ctrl-C would not wait to save")
    train.signal(signal.SIGINT)
    assert "Stopped at once, without a last checkpoint" in train.exits(1)
    assert not saved()
    assert not any(child.is_running() for child in children)


def test_a_learner_that_is_killed_in_the_middle_of_a_save(start):
    settings = sets(model__hidden="[1500,1500]", checkpoint__every_updates=1, algo__epochs=1)
    settings += sets(algo__batch_size=64, algo__unroll_length=4)
    train = start(
        "rollcast", "train", *ENDLESS, "--env", "toy_envs:Match", "--actors", 1, *settings
    )
    process = psutil.Process(train.process.pid)

    def caught_saving():
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        newest = max(Path("run").glob("checkpoints/*"))
        if (newest / "checkpoint.json").exists():
            return process.resume()
        return newest

    wait_until(saved)
    unfinished = wait_until(caught_saving)
    train.kill()
    good = json.loads(saved()[-1].read_text())["run"]["stats"]
    flags = ("--resume", "--updates", good["updates"] + 1)
    output = start("rollcast", "train", *ENDLESS, *flags).exits(0)
    assert f"Skipping the checkpoint {unfinished}, which was never finished" in output
    assert f"Resuming run at step {good['steps']:,}" in output
    assert not unfinished.exists()


@linux_only
def test_a_full_disk_costs_neither_the_run_nor_a_record(start):
    settings = sets(checkpoint__every_updates=5, checkpoint__keep=1, report_seconds=0.1)
    train = start(
        "rollcast", "train", *ENDLESS, "--env", "toy_envs:Match", "--actors", 1, *settings
    )
    wait_until(saved)
    # No file of this process can grow past this, which is what a full disk does to it.
    process, unlimited = psutil.Process(train.process.pid), psutil.RLIM_INFINITY
    process.rlimit(psutil.RLIMIT_FSIZE, (100, unlimited))
    wait_until(lambda: train.metric("save_failures_total"), "a save to fail")
    last_good = find_checkpoint("run").run["stats"]["updates"]
    train.train_on(20)
    assert find_checkpoint("run").run["stats"]["updates"] == last_good
    assert train.metric("save_failures_total") > 1

    process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(lambda: find_checkpoint("run").run["stats"]["updates"] > last_good, "a checkpoint")
    train.signal(signal.SIGTERM)
    output = train.exits(0)
    assert output == Path("run/log.txt").read_text()
    assert "Earlier checkpoints are intact" in output and "Records wait in memory" in output
    with Path("run/episodes.csv").open() as file:
        numbers = [int(row["episode"]) for row in csv.DictReader(file)]
    assert numbers == [*range(1, summary_of("run")["episodes"] + 1)]
    assert metrics_of("run")[-1]["updates"] == find_checkpoint("run").run["stats"]["updates"]


@pytest.mark.parametrize("inference", ["central", "local"])
def test_observations_of_5_mib_and_weights_of_50(inference):
    algo = {"unroll_length": 2, "batch_size": 4, "epochs": 1}
    model = {"hidden": [10], "shared_trunk": True, "normalize_observations": False}
    settings = {"env": "faulty:Huge", "envs": 2, "actors": 1, "inference": inference}
    rollcast.train(settings, algo=algo, model=model, updates=3, run_dir="run")
    last = metrics_of("run")[-1]
    assert last["updates"] == 3
    assert last["received_bytes"] > last["steps"] * (5 << 20)
    assert inference == "central" or last["sent_bytes"] > 50 << 20


def test_observations_past_the_limit_get_one_clear_error(start):
    learner = start("learner", *ENDLESS, "--env", "faulty:Huge", "--envs", 1)
    actor = start("actor", "--learner", learner.address, "--trust-learner", "--processes", 1)
    assert actor.exits(2).count("Raise that, or lower algo.batch_size") == 1
    learner.expect("was refused. One batch takes over")
    assert learner.output.count("joined") == 1


@linux_only
def test_many_short_episodes_and_reconnects_leak_nothing(start):
    settings = sets(algo__unroll_length=2, algo__batch_size=400, algo__epochs=1, callbacks="[]")
    learner = start("learner", *ENDLESS, *settings, *sets(report_seconds=0.1))
    process = psutil.Process(learner.process.pid)

    def live(_):
        with WireActor(learner.address) as actor:
            actor.join(slots=50)
            for kind in [pb.KIND_FIRST, pb.KIND_TERMINATED] * 2:
                if kind == pb.KIND_TERMINATED:
                    actor.send(episodes=[pb.Episodes(returns=[1] * 50, lengths=[1] * 50)])
                actor.act(step([kind] * 50))

    def churn(connections):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(live, range(connections)))
        wait_until(lambda: learner.metric("actors") == 0)
        return (
            process.memory_info().rss,
            process.num_threads(),
            process.num_fds(),
            learner.metrics(),
        )

    memory, threads, descriptors, series = churn(200)
    after = churn(800)
    wait_until(lambda: learner.metric("episodes_total") == 100_000)
    assert after[0] - memory < 15e6
    assert after[1] <= threads + 8
    assert after[2] <= descriptors + 8
    assert len(after[3]) <= len(series) + 6  # The first verdict may come in between.
