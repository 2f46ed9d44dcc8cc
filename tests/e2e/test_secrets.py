"""A secret among a config's arguments reaches the user's code, and nobody else."""

import json
import os
import signal
import stat
from pathlib import Path

import pytest

import rollcast
from support.cases import cases
from support.processes import ANY_PORTS, ENDLESS, in_process, summary_of

SECRET = "hunter2-4f9c1e"
VAULT = """
import gymnasium as gym
import rollcast
from toy_envs import Wages

def check(who, secret):
    assert secret[::-1] == "e1c9f4-2retnuh", f"{who} was turned away"
    print(who, "logs in with", secret, flush=True)

class Vault(Wages):
    def __init__(self, api_key=None, login=None):
        super().__init__(wage=21)
        check("The env", api_key or login)

class Guard(gym.Wrapper):
    def __init__(self, env, password):
        super().__init__(env)
        check("The wrapper", password)

class Tracker(rollcast.Callback):
    def __init__(self, url):
        check("The callback", url.removeprefix("https://me:").removesuffix("@localhost"))

    def on_update(self, run): ...

    def on_episode_end(self, episode): ...
"""
TINY = {"envs": 2, "actors": 1, "algo": {"unroll_length": 4, "batch_size": 8}, "updates": 2}


def arguments(secret=SECRET, url=f"https://me:{SECRET}@localhost", name="api_key"):
    env = {"id": "vault.py:Vault", "kwargs": {name: secret}}
    env["wrappers"] = [{"vault.py:Guard": {"password": secret}}]
    return {"env": env, "callbacks": [{"vault.py:Tracker": {"url": url}}]}


@pytest.fixture(autouse=True)
def vault():
    Path("vault.py").write_text(VAULT)
    before = os.umask(0o022)
    yield
    os.umask(before)


def write_privately(name, values):
    Path(name).touch(0o600)
    Path(name).write_text(json.dumps(values))
    return name


def holding_it(folder):
    """Each file with the secret in its path or its content, and whether others can read it."""
    return {
        path.name: bool(path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))
        for path in Path(folder).rglob("*")
        if SECRET in str(path) or (path.is_file() and SECRET.encode() in path.read_bytes())
    }


@pytest.mark.parametrize("route", ["file", "set", "ROLLCAST_SET", "python", "variable"])
def test_a_secret_is_in_no_export_log_or_shared_file_and_the_run_goes_on(route, monkeypatch, capfd):
    given, flags = arguments(), [write_privately("run.yaml", TINY), "--run-dir=run", *ANY_PORTS]
    settings = [f"{key}={json.dumps(value)}" for key, value in given.items()]
    if route == "file":
        write_privately("run.yaml", TINY | given)
    elif route == "set":
        flags += [f"--set={setting}" for setting in settings]
    elif route == "ROLLCAST_SET":
        monkeypatch.setenv("ROLLCAST_SET", ";".join(settings))
    elif route == "variable":
        monkeypatch.setenv("LOGIN", SECRET)
        reference = {"from_variable": "LOGIN"}
        write_privately("run.yaml", TINY | arguments(reference, reference, name="login"))
    if route == "python":
        rollcast.train(**TINY | given, run_dir="run", metrics_port=0)
        output = capfd.readouterr().out
    else:
        output = in_process("train", *flags).output
    monkeypatch.delenv("ROLLCAST_SET", raising=False)
    output += in_process("train", "--resume", "--run-dir=run", "--updates=3", *ANY_PORTS).output

    assert (summary_of("run")["updates"], summary_of("run")["mean_return"]) == (3, 42)
    assert rollcast.evaluate("run", 1).mean_return == 42
    rollcast.load_policy("run").export("policy.onnx")
    if route == "python":  # The first check of the env prints from the caller's own process.
        output = output.partition("The run directory is")[2]
    assert SECRET not in output + in_process("eval", "run", "--episodes=1").output
    for who in ("env", "wrapper", "callback"):
        assert f"The {who} logs in with" in Path("run/log.txt").read_text()
    private = {} if route == "variable" else {"config.yaml": False, "checkpoint.json": False}
    assert holding_it("run") == private
    assert SECRET.encode() not in Path("policy.onnx").read_bytes()
    assert Path("run/learner.json").stat().st_mode & stat.S_IROTH


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_neither_status_nor_metrics_nor_an_actors_output_shows_the_secret(start, vectorize):
    reference = {"from_variable": "LOGIN"}
    given = arguments(reference, reference, name="login") | {"envs": 2}
    given["env"]["vectorize"] = vectorize
    file = write_privately("run.yaml", given)
    assert "variable LOGIN, which is not set" in start("learner", file, *ENDLESS).exits(2)
    learner = start("learner", file, *ENDLESS, env={"LOGIN": SECRET})
    assert learner.address
    failing = "    def step(self, action): raise OSError(self.login)\n\nclass Guard"
    text = VAULT.replace("\nclass Guard", failing)
    Path("vault.py").write_text(text.replace("wage=21)", "wage=21); self.login = login"))
    said = start("actor", "--learner", "./run", "--trust-learner", "--restarts", 1).exits(1)
    assert "OSError: <secret>" in said and "The env logs in with <secret>" in said
    learner.expect("OSError: <secret>")
    status = start("rollcast", "status", "./run", "--json").exits(0)
    assert "vault.py:Vault" in status
    metrics = str(learner.metrics())
    learner.signal(signal.SIGTERM)
    assert SECRET not in said + status + metrics + learner.exits(0)
    assert holding_it("run") == {}


@cases(
    "flags",
    {
        "unknown kwarg": ("--env=CartPole-v1", f"--set=env.kwargs.login={SECRET}"),
        "colon for equals": (f"--set=env.kwargs.login: {SECRET}",),
        "wrapper argument": (f"--set=env.wrappers=[{{grey: {{token: {SECRET}}}}}]",),
        "as a variable's name": (f"--set=env.kwargs.login.from_variable={SECRET}",),
        "in a url": (f"--run-dir=s3://me:{SECRET}@bucket/run",),
    },
)
def test_a_refusal_does_not_quote_the_secret(flags):
    result = in_process("train", *flags, *ANY_PORTS)
    assert result.exit_code == 2
    assert SECRET not in result.output


def test_a_sweep_keeps_the_secret_out_of_names_and_tables():
    sweep = {"parameters": {"env.kwargs.api_key": [SECRET]}}
    file = write_privately("tiny.yaml", TINY | arguments() | {"sweep": sweep})
    result = in_process("sweep", file)
    assert result.exit_code == 0, result.output
    assert "api_key=secret-1/seed-0 finished with mean_return 42" in result.output
    assert SECRET not in result.output
    private = ("config.yaml", "checkpoint.json", "study.db", "best.yaml")
    assert holding_it("sweeps") == dict.fromkeys(private, False)
    trial = "sweeps/tiny/api_key=secret-1/seed-0"
    assert rollcast.evaluate(trial, 1).mean_return == 42

    # As a sweep that was begun when folders were named for every value.
    Path(trial).parent.rename(f"sweeps/tiny/api_key={SECRET}")
    assert "Trials: 1 finished" in in_process("sweep", file).output
    assert holding_it("sweeps") == dict.fromkeys(private, False)


def test_a_run_without_arguments_stays_readable_and_a_plot_hides_a_secret():
    rollcast.train(env="toy_envs:Wages", **TINY, run_dir="a", metrics_port=0)
    files = (path for path in Path("a").rglob("*") if path.is_file() and path.name[0] != ".")
    assert all(path.stat().st_mode & stat.S_IROTH for path in files)
    in_process(
        "train", "--resume", "--run-dir=a", "--set=env.kwargs.wage=2", "--updates=3", *ANY_PORTS
    )
    assert not any(
        path.stat().st_mode & stat.S_IROTH for path in Path("a").rglob("checkpoint.json")
    )

    Path("b").mkdir()
    Path("b/episodes.csv").write_bytes(Path("a/episodes.csv").read_bytes())
    config = Path("a/config.yaml").read_text()
    Path("b/config.yaml").write_text(config.replace("wage: 2", f"api_key: {SECRET}"))
    assert in_process("plot", "a", "b", "--out", "curves.svg").exit_code == 0
    assert "api_key=" in Path("curves.svg").read_text()
    assert SECRET not in Path("curves.svg").read_text()


RELAY = """
import os, select, socket, sys, encodings.idna
os.setuid(65534)
server = socket.create_server(("127.0.0.1", 0))
print("port", server.getsockname()[1], flush=True)
ends = [server.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))]
while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
    ends[ready is ends[0]].sendall(data)
"""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start a process of another user")
def test_on_loopback_another_users_actor_is_not_told_the_secret(start):
    learner = start("learner", write_privately("run.yaml", arguments()), *ENDLESS)
    relay = start("python", "-c", RELAY, learner.address.rpartition(":")[2])
    address = "127.0.0.1:" + relay.expect(r"port (\d+)")[1]
    assert "token is missing" in start("actor", "--learner", address, "--trust-learner").exits(2)
    learner.wait_for_steps_from(start("actor", "--learner", learner.address, "--trust-learner"))
