"""Runs in S3, against a real MinIO."""

import contextlib
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rollcast
from rollcast_common.storage.locations import BucketPath, locate
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.storage.lease import Lease
from rollcast_learner.storage.mirror import Mirror
from support.buckets import manifests
from support.cases import cases
from support.processes import ANY_PORTS, UNHURRIED, free_port, sets, wait_until

MATCH = ("--env", "toy_envs:Match", *ANY_PORTS, UNHURRIED)


def read(url, name):
    return (locate(url) / name).read_bytes().decode()


def test_train_resume_evaluate_export_and_replace(url, start):
    checkpoint = {"every_updates": 4, "keep": 2}
    settings = {"env": "toy_envs:Match", "actors": 1, "checkpoint": checkpoint, "run_dir": url}
    first = rollcast.train(settings, updates=12, resume=True, eval={"every_steps": 5000})
    assert first.run_dir == url
    assert len(manifests(url)) == 2 and len(manifests(url, "best")) == 1
    assert json.loads(read(url, "summary.json"))["weights_sha256"] == first.weights_sha256
    assert "Stopped: the limit of 12 updates" in read(url, "log.txt")
    with pytest.raises(rollcast.UsageError, match="already holds a run"):
        rollcast.train(settings)

    second = rollcast.train(run_dir=url, resume=True, updates=20)
    assert [name[-23:] for name in manifests(url)] == ["start-2/checkpoint.json"] * 2
    assert len(read(url, "episodes.csv").splitlines()) == second.episodes + 1
    assert read(url, "log.txt").count("Stopped") == 2
    played = json.loads(start("rollcast", "eval", url, "--json", "--best").exits(0))
    assert played["mean_return"] == 10
    assert f"step {second.steps:,}" in rollcast.load_policy(url).export("policy.onnx")
    assert rollcast.train(init_from=url, updates=1, actors=1, run_dir="local").mean_return > 8

    (locate(url) / "notes.txt").upload(b"mine")
    rollcast.train(settings, updates=1, force=True)
    assert len(manifests(url)) == 1
    assert read(url, "notes.txt") == "mine"
    assert not list(Path("tmp").glob("rollcast-*"))


def test_a_damaged_object_is_skipped(url, capsys):
    settings = {"env": "toy_envs:Match", "actors": 1, "checkpoint": {"every_updates": 1}}
    rollcast.train(settings, updates=2, run_dir=url)
    (locate(url) / manifests(url)[-1].replace("checkpoint.json", "policy-0.safetensors")).upload(
        b""
    )
    assert find_checkpoint(url).policies["default"].updates == 1
    assert rollcast.train(run_dir=url, resume=True).updates == 2
    assert "Skipping the damaged checkpoint" in capsys.readouterr().out


def test_an_outage_does_not_stop_training(url, minio, start):
    settings = sets(checkpoint__every_updates=10, checkpoint__keep=1, storage__lease_seconds=1)
    train = start("rollcast", "train", *MATCH, "--steps", "1e9", "--run-dir", url, *settings)
    wait_until(lambda: manifests(url))
    minio.stop()
    wait_until(lambda: train.metric("save_failures_total"), "an upload to fail")
    train.train_on(30)
    train.signal(signal.SIGTERM)
    train.expect("Trying for up to 600 s")
    minio.start()
    assert f"Could not save to {url}: the store does not answer" in train.exits(0)
    summary = json.loads(read(url, "summary.json"))
    assert find_checkpoint(url).run["stats"]["steps"] == summary["steps"]
    assert len(manifests(url)) == 1
    assert len(read(url, "episodes.csv").splitlines()) == summary["episodes"] + 1


def test_what_never_reached_the_bucket_is_kept_on_disk(url, minio, start, monkeypatch):
    settings = sets(storage__retry_seconds=0, storage__lease_seconds=1)
    train = start("rollcast", "train", *MATCH, "--steps", "1e9", "--run-dir", url, *settings)
    train.train_on()
    minio.stop()
    train.signal(signal.SIGTERM)
    output = train.exits(1)
    assert "The last checkpoint could not be saved" in output
    kept = re.search(r"may lack is in (.*)\. A --resume", output)[1]
    steps = find_checkpoint(kept).run["stats"]["steps"]
    minio.start()
    wait_until(minio.ready)
    assert not manifests(url)

    def upload_no_tensors(path, content):
        if path.name.endswith("safetensors"):
            raise ConnectionResetError(0, "it is out again")
        upload(path, content)

    upload = BucketPath.upload
    with monkeypatch.context() as patch:
        patch.setattr(BucketPath, "upload", upload_no_tensors)
        with pytest.raises(rollcast.RollcastError, match="out again"):
            rollcast.train(run_dir=url, resume=True)
    assert rollcast.train(run_dir=url, resume=True, steps=1).steps == steps > 0
    assert find_checkpoint(url).run["stats"]["steps"] == steps
    assert not Path(kept).exists()


def test_a_lease_keeps_others_out_until_it_runs_out_and_then_fences(url, start):
    actor = start("actor", "--learner", url, "--trust-learner")
    actor.expect("Waiting for a learner")
    settings = sets(checkpoint__every_updates=10, storage__lease_seconds=4)
    command = ("learner", *MATCH, "--run-dir", url, "--resume", *settings)
    old = start(*command, "--steps", "1e9")
    wait_until(lambda: manifests(url))
    assert f"Another learner is using {url}" in start(*command).exits(1)
    old.train_on()

    # A write that is under way when a learner is frozen may still land, so let it finish.
    actor.signal(signal.SIGSTOP)
    wait_until(lambda: old.metric("checkpoint_age_seconds") > 2)
    old.signal(signal.SIGSTOP)
    actor.signal(signal.SIGCONT)
    new = start(*command)
    assert new.address
    new.signal(signal.SIGSTOP)
    before = {name: (locate(url) / name).read_tagged()[1] for name in locate(url).walk_files()}
    old.signal(signal.SIGCONT)
    assert "Another learner has taken over" in old.exits(1)
    after = {name: (locate(url) / name).read_tagged()[1] for name in locate(url).walk_files()}
    assert after == before

    new.signal(signal.SIGCONT)
    new.wait_for_steps_from(actor)
    new.train_on()
    new.signal(signal.SIGTERM)
    assert re.search(r"Its lease has run out[\s\S]*Resuming", new.exits(0))
    last = start(*command, "--updates", 1)
    assert "is leased" not in last.exits(0)
    assert "The run is finished" in actor.exits(0)


def test_of_learners_that_start_together_one_gets_the_lease(url):
    def attempt(_):
        try:
            return Lease(locate(url), seconds=8)
        except rollcast.UsageError:
            return None

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(attempt, range(6)))
    # As if a renewal had gone through, and its answer had been lost.
    winner._tag = '"stale"'
    winner.renew(address="here:1")
    assert json.loads(read(url, "learner.json"))["address"] == "here:1"
    winner.release()
    with pytest.raises(rollcast.RollcastError, match="given up"):
        winner.confirm()


def test_the_check_of_conditional_writes_passes_every_time(url):
    for _ in range(20):
        Lease(locate(url), seconds=8).release(unused=True)
    assert locate(url).walk_files() == []


def test_an_upload_that_arrived_although_it_failed_is_deleted_in_its_turn(url, monkeypatch):
    def lose_the_answer(path, content):
        upload(path, content)
        if path.name == "checkpoint.json":
            raise ConnectionResetError

    settings = {"env": "toy_envs:Match", "actors": 1, "checkpoint": {"keep": 1}}
    rollcast.train(settings, updates=1, run_dir="run")
    mirror, upload = Mirror(Path("run"), locate(url), lambda: None), BucketPath.upload
    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr(BucketPath, "upload", lose_the_answer)
        mirror.push(everything=True)
    rollcast.train(run_dir="run", resume=True, updates=2)
    mirror.push(everything=True)
    assert [name[-23:] for name in manifests(url)] == ["start-2/checkpoint.json"]


def test_an_upload_that_is_cut_off_anywhere_leaves_a_checkpoint(url):
    settings = {"env": "toy_envs:Match", "actors": 1, "checkpoint": {"keep": 1}}
    rollcast.train(settings, updates=1, run_dir="run")
    allowed = [1000]

    def before_write():
        allowed[0] -= 1
        if allowed[0] < 0:
            raise ConnectionResetError

    mirror = Mirror(Path("run"), locate(url), before_write)
    mirror.push(everything=True)
    rollcast.train(run_dir="run", resume=True, updates=2)
    seen = []
    while len(manifests(url)) > 1 or seen[-1:] != [2]:
        allowed[0] = 1
        with contextlib.suppress(ConnectionResetError):
            mirror.push(everything=True)
        checkpoint = find_checkpoint(url)
        assert len(read(url, "episodes.csv")) >= checkpoint.run["record_sizes"]["episodes.csv"]
        seen.append(checkpoint.policies["default"].updates)
    assert seen == sorted(seen)
    assert seen.count(1) > 3

    before, allowed[0] = locate(url).walk_files(), 1000
    Path("run").rename("cleaned away")
    mirror.push(everything=True)
    assert set(before) - set(locate(url).walk_files()) == {"summary.json"}


@cases(
    ("place", "variables", "status", "words"),
    {
        "no bucket": ("s3://nowhere/run", {}, 2, "there is no such bucket"),
        "wrong key": ("s3://runs/run", {"AWS_SECRET_ACCESS_KEY": "wrong"}, 2, "access is denied"),
        "no scheme": (
            "s3://runs/run",
            {"AWS_ENDPOINT_URL": "127.0.0.1"},
            2,
            "should begin with https://",
        ),
        "closed port": (
            "s3://runs/run",
            {"AWS_ENDPOINT_URL": "closed"},
            1,
            "the store does not answer",
        ),
        "not s3": ("gs://runs/run", {}, 2, "should be a folder, or s3://bucket/prefix"),
    },
)
def test_a_store_that_cannot_be_used_is_explained(
    minio, monkeypatch, place, variables, status, words
):
    for name, value in variables.items():
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}" if value == "closed" else value)
    for attempt in (
        lambda: rollcast.train(run_dir=place, metrics_port=0),
        lambda: rollcast.train(env="CartPole-v1", run_dir=place, metrics_port=0, resume=True),
        lambda: rollcast.evaluate(place),
    ):
        with pytest.raises(rollcast.RollcastError, match=words) as raised:
            attempt()
        assert raised.value.exit_status == status
        assert "\n" not in str(raised.value)
