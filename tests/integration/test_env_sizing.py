"""An actor chooses its number of envs, the way to step them, and its number of processes."""

import csv
import gc
import math
import re
import socket
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import rollcast
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.pool.sizing import PoolSizer
from rollcast_common.envs.spec import EnvSpec
from rollcast_learner.algorithms.ppo import PPO
from support.processes import free_port
from toy_envs import Counter


def sized(env, kwargs=None, given=None, most=64, build=False, **spec):
    gc.collect()  # What earlier tests left must not be freed while an env's memory is measured.
    with closing(EnvPool(EnvSpec(env, kwargs or {}, **spec), given or 16)) as pool:
        sizer = PoolSizer(pool, 0 if given else most, cores=1)
        sizer.measure(seed=0)
        if build:
            sizer.build(lambda: 1)
            assert pool.batches(1)[0].count == pool.count
        return pool.count, pool.processes


def test_envs_are_told_apart_by_a_short_trial():
    timed = "timed_envs:Timed"
    assert sized(timed, {"work": 0.01}, build=True) == (2, 0)
    assert sized(timed, {"megabytes": 80}) == (4, 0)
    assert sized(timed, {"wait": 0.05}) == (32, 32)
    assert sized(timed, {"reset_wait": 0.2}) == (32, 32)
    assert sized(timed, {"wait": 0.05}, given=5) == (5, 5)
    assert sized(timed, {"wait": 0.05}, given=5, vectorize="sync") == (5, 0)
    assert sized(timed, {"work": 0.01}, vectorize="subprocess") == (16, 16)
    assert sized("CartPole-v1", build=True) == (64, 0)
    assert sized("CartPole-v1", given=3, build=True) == (3, 0)
    assert sized("toy_envs:forty_counters", build=True) == (40, 0)
    assert sized("toy_envs:Solitary", most=2, build=True) == (2, 2)
    count, processes = sized("mpe/simple_spread-v4", build=True)
    assert 2 <= count <= 16 and processes == 0


def test_sizing_falls_back_when_its_choice_cannot_be_built():
    assert sized("timed_envs:Licensed", build=True) == (16, 0)
    ports = [free_port() for _ in range(6)]
    assert sized("timed_envs:NumbersItsPorts", {"ports": ports}, given=3, build=True) == (3, 0)
    with ExitStack() as stack:  # Every env has been closed.
        for port in ports:
            stack.enter_context(socket.create_server(("127.0.0.1", port)))


@pytest.fixture
def trained(monkeypatch):
    """The (episode, step) of each transition that PPO is given, by the seed of its `Counter`."""
    steps, update = defaultdict(list), PPO.update

    def checked(self, batch, progress):
        observed, action = batch.rows.observation["observation"], batch.rows.action["action"]
        for column, t in batch.valid.T.nonzero().tolist():
            (seed, episode, step, _), after = observed[t : t + 2, column].tolist()
            assert after == [seed, episode, step + 1, action[t, column]]
            steps[int(seed)].append((episode, step))
        return update(self, batch, progress)

    monkeypatch.setattr(PPO, "update", checked)
    return steps


def assert_nothing_is_lost_or_doubled(trained):
    for seed, seen in trained.items():
        due = [(e, t) for e in range(len(seen)) for t in range(Counter.length(seed, e))]
        assert seen == due[: len(seen)]


SMALL = {"unroll_length": 8, "batch_size": 32, "epochs": 1}
PATIENT = {"credit_seconds": 1000, "max_lag": 1000}


@pytest.mark.parametrize("inference", ["central", "local"])
def test_an_env_that_waits_and_is_not_thread_safe_overlaps_and_stays_right(
    inference, trained, capsys
):
    summary = rollcast.train(
        env="timed_envs:Unsafe",
        callbacks=["timed_envs:ReadsEnv"],
        envs=4,
        actors=1,
        algo=SMALL,
        flow=PATIENT,
        inference=inference,
        updates=20,
    )
    assert "runs 4 envs in 4 processes: a step takes" in capsys.readouterr().out
    assert len(trained) == 4
    assert_nothing_is_lost_or_doubled(trained)
    with Path(summary.run_dir, "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == summary.episodes > 50
    assert all(float(r["return"]) == math.comb(int(r["length"]) + 1, 2) for r in rows)


def test_a_cheap_env_gets_many_copies_whose_seeds_no_other_actor_has(trained, capsys):
    algo = {"unroll_length": 4, "batch_size": 512, "epochs": 1}

    class UntilBothHaveCome:
        def on_update(self, run):
            if run.metrics["actors"] == 2 and run.metrics["envs"] == len(trained):
                run.stop()

    settings = {"algo": algo, "flow": PATIENT, "callbacks": [UntilBothHaveCome], "max_seconds": 100}
    summary = rollcast.train(env="toy_envs:Counter", actors=2, **settings)
    output = capsys.readouterr().out
    counts = re.findall(r"runs (16|32|64) envs in one process: a step takes \d+ µs\.", output)
    assert output.count("joined") == len(counts) == 2 and len(trained) == sum(map(int, counts))
    assert_nothing_is_lost_or_doubled(trained)
    assert "\nenvs: null" in Path(summary.run_dir, "config.yaml").read_text()


def test_envs_that_begin_to_wait_later_are_moved_to_processes(trained, capsys):
    class UntilMoved:
        def on_update(self, run):
            if len(trained) == 6:
                run.stop()

    rollcast.train(
        env={"id": "timed_envs:Timed", "kwargs": {"wait": 0.02, "after": 140}},
        envs=3,
        actors=1,
        algo=SMALL | {"batch_size": 24},
        flow=PATIENT,
        callbacks=[UntilMoved],
        max_seconds=100,
    )
    assert "runs 3 envs in 3 processes: in training a step takes" in capsys.readouterr().out
    assert len(trained) == 6
    assert_nothing_is_lost_or_doubled(trained)


def test_under_sync_nothing_is_measured_or_chosen(trained, capsys):
    env = {"id": "timed_envs:Timed", "kwargs": {"wait": 0.002}}
    rollcast.train(env=env, sync=True, actors=1, algo=SMALL | {"batch_size": 128}, updates=1)
    output = capsys.readouterr().out
    assert "joined with 16 envs" in output and ") runs " not in output
    assert len(trained) == 16


@pytest.mark.parametrize(("wait", "size"), [(0.02, 8), (0, 4)], ids=["waits", "computes"])
def test_central_inference_halves_a_vector_env_only_if_it_computes(wait, size):
    env = {"id": "timed_envs:waiting_vector", "kwargs": {"wait": wait}}
    algo = {"unroll_length": 4, "batch_size": 32}
    summary = rollcast.train(env=env, algo=algo, envs=8, actors=1, inference="central", updates=2)
    assert summary.updates == 2
    assert int(Path("sizes").read_text().split()[-1]) == size
