"""`learner`, `actor` and `rollcast train`, as real processes."""

import re
import signal
import socket
from pathlib import Path

import psutil
import pytest

from rollcast_actor import cli
from support.cases import cases
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    free_port,
    is_alive,
    printed_by,
    sets,
    summary_of,
    wait_for_a_call,
    wait_until,
)


def test_the_actor_may_start_first_and_needs_only_the_address(start):
    port = free_port()
    # The proxy is a closed port on this machine.
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    actor = start("actor", "--learner", f"localhost:{port}", env=proxy)
    wait_for_a_call(port)
    output = start("learner", "--port", port, "--metrics-port", 0, "--updates", 3).exits(0)
    assert "training CartPole-v1" in output
    assert re.search(r"Inference is local: .* µs a step", output)
    assert "The run is finished: the limit of 3 updates was reached" in actor.exits(0)
    (run_dir,) = Path("runs").glob("CartPole-v1-*")
    assert summary_of(run_dir)["updates"] == 3
    assert {path.name for path in run_dir.iterdir()} >= {
        "config.yaml", "log.txt", "metrics.jsonl", "episodes.csv", "tensorboard", "checkpoints"
    }  # fmt: skip


def test_the_learner_takes_its_first_actors_env_once_it_has_been_built(start):
    learner = start("learner", *ENDLESS)
    assert "Did you mean 'Acrobot-v1'" in start(
        "actor", "--learner", learner.address, "--env", "Acrobat-v1"
    ).exits(2)
    learner.expect("failed: There is no env 'Acrobat-v1'")
    learner.wait_for_metric("actors", 0)
    named = start("actor", "--learner", learner.address, "--env", "Acrobot-v1", "--envs", 4)
    assert learner.wait_for_steps_from(named)[0]["envs"] == 4
    # Steps of any other env would not fit the run's spaces.
    learner.wait_for_steps_from(start("actor", "--learner", learner.address))
    assert learner.status()["env"] == "Acrobot-v1"
    assert "id: Acrobot-v1" in Path("run/config.yaml").read_text()


@pytest.mark.parametrize("inference", ["central", "local"])
def test_actors_come_and_go(start, inference):
    learner = start(
        "learner",
        *ENDLESS,
        "--inference",
        inference,
        *sets(flow__credit_seconds=1, flow__max_lag=4),
    )
    first, second = (start("actor", "--learner", learner.address) for _ in range(2))
    for actor in (first, second):
        learner.wait_for_steps_from(actor)
    learner.train_on()
    assert learner.metrics()["rollcast_actors"] == 2
    assert not any("libtorch" in m.path for m in psutil.Process(first.process.pid).memory_maps())

    first.signal(signal.SIGSTOP)
    learner.train_on(20)
    learner.expect("has fallen silent")
    first.kill()
    second.signal(signal.SIGINT)
    assert "Traceback" not in second.exits(0)
    learner.wait_for_metric("actors", 0)
    start("actor", "--learner", learner.address, "--processes", 2)
    learner.wait_for_metric("actors", 2)
    learner.train_on()
    metrics = learner.metrics()
    assert metrics["rollcast_peak_lag"] <= 4
    assert 0 < metrics["rollcast_steps_total"] <= 1024 * (metrics["rollcast_updates_total"] + 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_actor_outlives_rollcast_train(start, number):
    untimed = sets(checkpoint__every_seconds="null")  # Only a graceful stop then saves.
    train = start("rollcast", "train", *ENDLESS, "--actors", 2, "--env", "faulty:Parent", *untimed)
    train.train_on()
    wait_until(lambda: len(psutil.Process(train.process.pid).children(recursive=True)) == 4)
    children = psutil.Process(train.process.pid).children(recursive=True)
    port = int(train.address.split(":")[1])
    train.signal(number)
    graceful = number != signal.SIGKILL
    assert "Traceback" not in train.exits(0 if graceful else -number)
    wait_until(lambda: not any(is_alive(child.pid) for child in children), "the actors to end")
    assert any(Path("run/checkpoints").glob("*/checkpoint.json")) == graceful
    socket.create_server(("127.0.0.1", port)).close()


def test_an_actor_runs_no_code_that_the_learner_names_unless_told_to(start):
    Path("my env.py").write_text(
        "open('imported', 'w').close()\nfrom toy_envs import Match as make"
    )
    learner = start("learner", *ENDLESS, "--env", "my env.py:make")
    assert "--trust-learner" in start("actor", "--learner", learner.address).exits(2)
    assert not Path("imported").exists()
    actor = start("actor", "--learner", learner.address, "--env", "my env.py:make")
    learner.wait_for_steps_from(actor)
    assert Path("imported").exists()


def test_an_actor_that_is_in_a_long_step_when_the_run_ends_still_exits(start):
    env = ("--env", "toy_envs:Gated", "--envs", 2, "--inference", "central")
    learner = start(
        "learner", *ANY_PORTS, "--run-dir=run", *env, "--updates", 3, "--set=mixed_envs=true"
    )
    slow = start("actor", "--learner", learner.address, "--trust-learner")
    wait_until(Path("waiting").exists)
    start("actor", "--learner", learner.address, "--env", "toy_envs:Match", "--envs", 16)
    learner.exits(0)
    Path("go").touch()
    assert "The run is finished" in slow.exits(0)


def test_a_second_learner_on_the_same_port_or_directory_fails_at_once(start):
    first = start("learner", *ENDLESS)
    port = first.address.split(":")[1]
    same_port = start("learner", "--port", port, "--metrics-port", 0, "--run-dir", "other")
    same_directory = start("learner", *ENDLESS, "--force")
    assert "address already in use" in same_port.exits(2)
    assert "Another learner is using run" in same_directory.exits(1)
    assert not Path("other").exists()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="the machine has no IPv6 loopback")
def test_a_learner_and_an_actor_meet_over_ipv6(start):
    learner = start("learner", *ANY_PORTS, "--run-dir=run", "--host", "::1", "--updates", 2)
    assert learner.address.startswith("[::1]:")
    start("actor", "--learner", learner.address).exits(0)
    learner.exits(0)


@cases(("flags", "processes"), {"one thread": ((), 3), "two threads": (("--threads", 2), 1)})
def test_processes_auto_starts_an_actor_for_each_core(start, flags, processes):
    flags = ("--learner", "./run", "--processes", "auto", "--give-up-seconds", 0.1, *flags)
    output = start("actor", *flags, env={"_ROLLCAST_CORES": "3"}).exits(1)
    assert output.count("so this actor gives up") == processes


def test_a_bad_number_of_processes_is_told_of_auto():
    result = printed_by(cli.main, "--learner", "./run", "--processes", "all")
    assert result.exit_code == 2 and "from 1 up, or auto, but is 'all'" in result.output
