"""Runs are tracked through the real clients of MLflow and of Weights & Biases."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rollcast
from support.processes import ENDLESS, free_port, serves, sets, summary_of
from support.programs import Program

mlflow = pytest.importorskip("mlflow")
pytest.importorskip("wandb")

SECRET = "hunter2-secret"
ALGO = {"unroll_length": 8, "batch_size": 64}


def train_and_resume(tracker):
    Path("mine.py").write_text(
        "import gymnasium\n"
        "def make(api_key, render_mode=None):\n"
        "    return gymnasium.make('CartPole-v1', render_mode=render_mode)\n"
    )
    env = {"id": "mine.py:make", "kwargs": {"api_key": SECRET}}
    filming = {"every_steps": 10**6, "episodes": 1, "video_every_steps": 1}
    small = {"envs": 2, "actors": 1, "metrics_port": 0, "run_dir": "run"}
    rollcast.train(env=env, algo=ALGO, eval=filming, tracker=tracker, updates=5, **small)
    rollcast.train(run_dir="run", resume=True, updates=8)
    assert "may lack" not in Path("run/log.txt").read_text()
    return rollcast.history("run").updates


def holds_secret(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return any(SECRET.encode() in file.read_bytes() for file in files)


def test_mlflow_has_one_run_across_a_resume(monkeypatch):
    Path("store").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path.cwd()}/store/mlflow.db")
    updates = train_and_resume("mlflow")
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("rollcast").experiment_id])
    own = run.info.run_id
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert run.data.params["algo.batch_size"] == "64"
    assert (run.data.params["updates"], run.data.tags["updates"]) == ("5", "8")
    losses = {point.step: point.value for point in client.get_metric_history(own, "value_loss")}
    assert losses == dict(zip(updates["steps"], updates["value_loss"], strict=True))
    assert run.data.metrics["eval_return"] == summary_of("run")["eval_return"]
    assert len(client.list_artifacts(own, "videos")) == 2
    policy = client.download_artifacts(own, "policy", str(Path("store").absolute()))
    env = {"id": "mine.py:make", "kwargs": {"api_key": "another"}}
    assert rollcast.evaluate(policy, 2, env=env) == rollcast.evaluate("run", 2)
    assert not holds_secret("store") and not holds_secret("mlruns")


def offline_records(folder):
    """Returns what W&B's own reader finds in an offline run."""
    words = sys.executable, "-m", "wandb", "leet", "inspect", "--json", folder
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def test_wandb_has_one_run_across_a_resume(monkeypatch):
    for name in ("CACHE", "DATA", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb", name.lower()).absolute()))
    updates = train_and_resume({"name": "wandb", "project": "poles"})
    records = [r for run in sorted(Path("wandb").glob("offline-*")) for r in offline_records(run)]

    def of(kind):
        return [record[kind] for record in records if record["type"] == kind]

    first, second = of("run")
    assert (first["run_id"], first["project"], second["resume"]) == (
        second["run_id"],
        "poles",
        True,
    )
    assert [config["update"]["updates"] for config in of("config")] == [5, 8]
    rows = [each["item"] for each in of("history")]
    assert [row["_step"] for row in rows] == sorted({row["_step"] for row in rows})
    losses = {row["steps"]: row["value_loss"] for row in rows if "value_loss" in row}
    assert losses == dict(zip(updates["steps"], updates["value_loss"], strict=True))
    assert [row["steps"] for row in rows if "video.path" in row] == [*updates["steps"][[4, 7]]]
    files = {each["path"] for each in of("artifact")[-1]["manifest"]["contents"]}
    assert files == {"checkpoint.json", "policy-0.safetensors"} and not holds_secret("wandb")


def test_a_server_that_is_killed_holds_nothing_up_and_gets_the_rest_later(start, monkeypatch):
    address = f"127.0.0.1:{(port := free_port())}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    servers = []

    def serve():
        store = "--backend-store-uri", "sqlite:///mlflow.db"
        words = "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *store
        servers.append(server := Program(Path.cwd(), sys.executable, "-m", "mlflow", *words))
        server.wait_until(lambda: serves(address, "/health"))
        return server

    def tracked():
        client = mlflow.MlflowClient(f"http://{address}")
        found = client.get_experiment_by_name("rollcast")
        runs = client.search_runs([found.experiment_id]) if found else []
        return runs[0] if runs and runs[0].data.metrics else None

    try:
        server = serve()
        flags = "--env", "toy_envs:Match", "--tracker", "mlflow", *sets(report_seconds=0.5)
        run = start("rollcast", "train", *ENDLESS, "--actors", 1, *flags)
        own = run.wait_until(tracked).info.run_id
        server.kill()
        run.expect("mlflow cannot be reached")
        steps = run.metric("steps_total")
        run.wait_until(lambda: run.metric("steps_total") > steps + 1000)
        run.signal(signal.SIGINT)
        assert "--resume sends the rest" in run.exits()

        serve()
        steps = summary_of("run")["steps"]
        assert tracked().data.metrics["steps"] < steps
        start("rollcast", "train", "--resume", "--run-dir", "run", "--steps", steps).exits()
        assert (tracked().info.run_id, tracked().data.metrics["steps"]) == (own, steps)
        assert tracked().info.status == "FINISHED"
    finally:
        for server in servers:
            server.kill()


def test_wandb_that_cannot_be_reached_holds_nothing_up(start, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")  # Its address is a closed port on loopback.
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    run = start("rollcast", "train", *ENDLESS, "--env", "toy_envs:Match", "--tracker", "wandb")
    run.expect("wandb cannot be reached")
    steps = run.metric("steps_total")
    run.wait_until(lambda: run.metric("steps_total") > steps + 1000)
    run.signal(signal.SIGINT)
    assert "may lack the end" in run.exits()


def test_a_sweep_is_a_group(start, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path.cwd()}/mlflow.db")
    client = mlflow.MlflowClient(uri)
    experiment = client.create_experiment("rollcast")
    config = {"env": "toy_envs:Match", "algo": ALGO, "updates": 2, "tracker": "mlflow"}
    sweep = {"parameters": {"algo.lr": [0.001, 0.01]}}
    Path("rates.yaml").write_text(json.dumps(config | {"envs": 2, "sweep": sweep}))
    start("rollcast", "sweep", "rates.yaml", "--parallel", 2).exits()
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    parent = runs.pop("rates").info.run_id
    assert len(runs) == 2 and all(name.endswith("/seed-0") for name in runs)
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent}
    assert len(rollcast.history("sweeps/rates").updates["algo.lr"]) == 4


def test_a_missing_client_is_named_before_the_run_begins(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rollcast.UsageError, match=r"pip install '\.\[wandb\]'"):
        rollcast.train(env="CartPole-v1", tracker="wandb", metrics_port=0)
    assert not Path("runs").exists()
