"""An actor chooses its number of envs, the way to step them, and its number of processes."""

import csv
import math
import re
import socket
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import rollcast
from processes import free_port, printed_by
from rollcast_actor import cli
from rollcast_actor.envs.build import EnvPool
from rollcast_actor.envs.measuring import CostWatch, measure_cost
from rollcast_actor.envs.sizing import Sizer
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.stepping import EnvCost, choose_stepping
from rollcast_common.process import cgroups
from rollcast_learner.algorithms.ppo import PPO
from toy_envs import Counter

MB = 1 << 20
WAITS = EnvCost(compute=1e-4, wait=0.02)


@pytest.mark.parametrize(
    ("cost", "options", "envs", "processes", "words"),
    [
        (EnvCost(1e-5), {}, 64, 0, "a step takes 10 µs"),
        (EnvCost(1e-5, wait=1e-4), {}, 64, 0, "110 µs"),
        (EnvCost(1e-5), {"most_envs": 10}, 10, 0, ""),
        (EnvCost(1e-3), {}, 8, 0, "1.0 ms"),
        (EnvCost(0.05, wait=0.01), {}, 2, 0, "60.0 ms"),
        (EnvCost(0.05), {"vectorized": True}, 16, 0, ""),
        (EnvCost(1e-5, memory_bytes=100 * MB), {}, 4, 0, "an env takes 105 MB"),
        (EnvCost(1e-5, memory_bytes=900 * MB), {"free_bytes": 1000 * MB}, 1, 0, "944 MB"),
        (EnvCost(1e-5, observation_bytes=100_000), {}, 4, 0, "shows 100 KB"),
        (EnvCost(1e-5, build_seconds=2), {}, 4, 0, "2.0 s to build"),
        (WAITS, {}, 32, 32, "20.1 ms, 100% of it waiting"),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {}, 8, 8, "218 MB"),
        (EnvCost(0, 0.02, start_seconds=3), {}, 8, 8, "3.0 s to start"),
        (WAITS, {"envs": 5}, 5, 5, ""),
        (WAITS, {"envs": 1}, 1, 0, ""),
        (WAITS, {"envs": 1000}, 1000, 64, ""),
        (WAITS, {"most_envs": 3}, 3, 3, ""),
        (WAITS, {"may_overlap": False}, 2, 0, ""),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {"free_bytes": 1000 * MB}, 4, 4, "218 MB"),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {"free_bytes": 700 * MB, "envs": 9}, 9, 3, ""),
        (EnvCost(1e-5, stall=0.01), {"cores": 4}, 32, 32, "in rare long calls"),
        (EnvCost(1e-5, stall=0.01), {"cores": 1}, 2, 0, ""),
    ],
)
def test_the_choice_follows_from_the_cost(cost, options, envs, processes, words):
    chosen = choose_stepping(cost, **options)
    assert (chosen.envs, chosen.processes) == (envs, processes) and words in chosen.reason


def sized(env, kwargs=None, given=None, most=64, build=False, **spec):
    with closing(EnvPool(EnvSpec(env, kwargs or {}, **spec), given or 16)) as pool:
        sizer = Sizer(pool, 0 if given else most, cores=1)
        sizer.measure(seed=0)
        if build:
            sizer.build(lambda: 1)
            assert pool.groups(1)[0].count == pool.count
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


def test_a_choice_that_cannot_be_built_gives_way():
    assert sized("timed_envs:Licensed", build=True) == (16, 0)
    ports = [free_port() for _ in range(6)]
    assert sized("timed_envs:NumbersItsPorts", {"ports": ports}, given=3, build=True) == (3, 0)
    with ExitStack() as stack:  # Every env has been closed.
        for port in ports:
            stack.enter_context(socket.create_server(("127.0.0.1", port)))


@pytest.mark.parametrize(("waits", "alarmed"), [([100], False), ([1] * 8, True), ([30] * 2, True)])
def test_in_training_repeated_waits_count_and_a_single_pause_does_not(waits, alarmed):
    watch = CostWatch(1e-5, lambda step: step.wait > 1e-3)
    for seconds, steps in [(0.6, 60_000)] * 9 + [(wait, 64) for wait in waits]:
        watch.start()
        watch.stop(seconds, steps)
    assert watch.alarmed == alarmed


def test_the_trial_takes_only_actions_that_are_allowed():
    with closing(EnvPool(EnvSpec("timed_envs:Strict"), 1)) as pool:
        (envs,) = pool.groups(1)
        assert measure_cost(envs, seed=0).observation_bytes == 4
        assert envs.tally.length(0) >= 4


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
            if run.metrics["envs"] == len(trained) == 128:
                run.stop()

    settings = {"algo": algo, "flow": PATIENT, "callbacks": [UntilBothHaveCome], "max_seconds": 100}
    summary = rollcast.train(env="toy_envs:Counter", actors=2, **settings)
    output = capsys.readouterr().out
    assert len(re.findall(r"runs 64 envs in one process: a step takes \d+ µs\.", output)) == 2
    assert output.count("joined") == 2 and len(trained) == 128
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


V2 = "30 23 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
V1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


def machine(own, mount, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in ({"proc/self/cgroup": own, "proc/self/mountinfo": mount} | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    return Path.cwd()


@pytest.mark.parametrize(
    ("own", "mount", "files", "cores"),
    [
        ("0::/", V2, {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", V2, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", V2, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "50000 100000"}, 0.5),
        ("4:cpu,cpuacct:/docker/x", V1.format("/docker/x"), {QUOTA: 400000, PERIOD: 100000}, 4),
        ("4:cpu,cpuacct:/job", V1.format("/"), {f"job/{QUOTA}": 100, f"job/{PERIOD}": 50}, 2),
        ("4:cpu,cpuacct:/", V1.format("/"), {QUOTA: -1, PERIOD: 100000}, math.inf),
    ],
)
def test_the_quota_of_either_cgroup_version_is_found(own, mount, files, cores):
    folder = "" if mount == V2 else "cpu,cpuacct/"
    files = {folder + name: text for name, text in files.items()}
    assert cgroups.cpu_quota(machine(own, mount, files)) == cores


def test_a_containers_memory_limit_leaves_what_its_processes_have_not_taken():
    root = machine("0::/", V2, {"memory.max": 1000, "memory.stat": "anon 300\nfile 600"})
    assert cgroups.memory_left(root) == 700


@pytest.mark.parametrize(("flags", "processes"), [((), 3), (("--threads", 2), 1)])
def test_processes_auto_starts_an_actor_for_each_core(start, flags, processes):
    flags = ("--learner", "./run", "--processes", "auto", "--give-up-seconds", 0.1, *flags)
    output = start("actor", *flags, env={"_ROLLCAST_CORES": "3"}).exits(1)
    assert output.count("so this actor gives up") == processes


def test_a_bad_number_of_processes_is_told_of_auto():
    result = printed_by(cli.main, "--learner", "./run", "--processes", "all")
    assert result.exit_code == 2 and "from 1 up, or auto, but is 'all'" in result.output


@pytest.mark.parametrize(("wait", "size"), [(0.02, 8), (0, 4)], ids=["waits", "computes"])
def test_central_inference_halves_a_vector_env_only_if_it_computes(wait, size):
    env = {"id": "timed_envs:waiting_vector", "kwargs": {"wait": wait}}
    algo = {"unroll_length": 4, "batch_size": 32}
    summary = rollcast.train(env=env, algo=algo, envs=8, actors=1, inference="central", updates=2)
    assert summary.updates == 2
    assert int(Path("sizes").read_text().split()[-1]) == size
