"""SAC, TD3, DQN and R2D2 with real actors, and a replay that outlasts its learner."""

import inspect
import json
import re
import shutil
import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import rollcast
from rollcast_common.storage.locations import locate
from rollcast_learner.storage import segments
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.storage.mirror import Mirror
from support.buckets import manifests
from support.cases import cases
from support.paths import STORED_SAMPLES
from support.processes import ANY_PORTS, metrics_of, sets, wait_until
from support.replays import saved_rows

SMALL = {"envs": 4, "model": {"hidden": [16]}, "seed": 0, "metrics_port": 0, "run_dir": "run"}
REPLAY = {"warmup": 100, "ratio": 1 / 64, "batch_size": 16, "capacity": 2000}
DQN = {"name": "dqn", "batch_size": 64, "replay": REPLAY}
OFTEN = {"checkpoint": {"every_updates": 5, "keep": 2}, "env": "toy_envs:Match", "actors": 1}


def needed_segments(manifests):
    shards = [json.loads(each)["policies"]["default"]["data"][0] for each in manifests]
    return {f"{name}.safetensors" for shard in shards for name in shard["segments"]}


@pytest.mark.parametrize("name", ["SAC", "TD3", "DQN", "R2D2"])
def test_a_copy_that_imports_only_rollcast_learns_the_same_weights(name):
    source = Path(inspect.getfile(getattr(rollcast, name))).read_text(encoding="utf-8")
    source = re.sub(r"from rollcast_[\w.]+ import", "from rollcast import", source)
    Path("mine.py").write_text(source, encoding="utf-8")
    env = "Pendulum-v1" if name == "TD3" else "CartPole-v1"
    run = SMALL | {"env": env, "sync": True, "actors": 1, "steps": 1000}
    built_in, copied = (
        rollcast.train(run, algo={"name": algo, "replay": REPLAY | {"capacity": 10**4}}, force=True)
        for algo in (name.lower(), f"mine.py:{name}")
    )
    assert copied.weights_sha256 == built_in.weights_sha256
    assert metrics_of("run")[-1]["grad_norm"] > 0


def test_checkpoints_share_their_segments_and_only_needed_ones_stay():
    rollcast.train(SMALL | OFTEN, algo=DQN, steps=6000)
    folder = Path("run/checkpoints")
    kept = {path.name: path.stat().st_mtime_ns for path in folder.glob("experience/*")}
    assert kept.keys() == needed_segments(p.read_text() for p in folder.glob("step-*/*.json"))
    assert saved_rows(find_checkpoint("run", with_data=True).policies["default"].data[0]) >= 2000
    assert len(kept) < 12

    (folder / "experience/notes.txt").write_text("mine")
    before = metrics_of("run")[-1]["replay_steps"]
    rollcast.train(run_dir="run", resume=True, steps=6400)
    assert f"The replay goes on with {before:,.0f} steps" in Path("run/log.txt").read_text()
    now = {path.name: path.stat().st_mtime_ns for path in folder.glob("experience/*")}
    assert len(now.items() & kept.items()) >= 3

    rollcast.train(SMALL | OFTEN, updates=1, force=True)
    assert [path.name for path in folder.glob("experience/*")] == ["notes.txt"]


@cases("harm", {"deleted": Path.unlink, "overwritten": lambda path: path.write_bytes(b"x")})
def test_a_lost_segment_is_named_and_costs_only_its_steps(harm, capsys):
    rollcast.train(SMALL | OFTEN, algo=DQN, steps=1500)
    harm(lost := sorted(Path("run/checkpoints/experience").iterdir())[1])
    summary = rollcast.train(run_dir="run", resume=True, steps=1800)
    assert f"{lost.name} is missing or damaged" in capsys.readouterr().out
    assert summary.steps - 400 < metrics_of("run")[-1]["replay_steps"] < summary.steps
    saved = find_checkpoint("run", with_data=True).policies["default"].data[0]
    assert saved_rows(saved) > summary.steps - 400


def test_a_disk_without_room_for_the_replay_still_gets_the_weights(monkeypatch, capsys):
    def room(_):
        return SimpleNamespace(free=10**12 * (len([*Path("run").glob("*/experience/*")]) < 2))

    monkeypatch.setattr(segments.shutil, "disk_usage", room)
    summary = rollcast.train(SMALL | OFTEN, algo=DQN, steps=1500)
    assert "is nearly full, so checkpoints lack some of the replay" in capsys.readouterr().out
    saved = find_checkpoint("run", best=False, with_data=True)
    assert saved.run["stats"]["steps"] == summary.steps
    assert 0 < saved_rows(saved.policies["default"].data[0]) < 1000


def test_a_segment_that_is_pruned_during_an_upload_still_arrives(url):
    rollcast.train(SMALL | OFTEN, algo=DQN, steps=500)
    files = sorted(Path("run/checkpoints/experience").iterdir())

    def prune():
        for path in files:
            path.unlink(missing_ok=True)

    Mirror(Path("run"), locate(url), before_write=prune).push(everything=True)
    there = sorted((locate(url) / "checkpoints/experience").walk_files())
    assert files and there == [path.name for path in files]


def test_a_killed_learner_goes_on_with_its_replay_and_no_warm_up(start):
    algo = json.dumps(DQN | {"replay": REPLAY | {"capacity": 10**6, "warmup": 3000}})
    settings = sets(algo=algo, checkpoint="{every_updates: 10}", envs=4)
    words = "train", "--env=toy_envs:Match", "--run-dir=run", "--actors=1", *ANY_PORTS
    learner = start("rollcast", *words, *settings)
    saved = partial(Path("run").glob, "checkpoints/step-*/checkpoint.json")
    wait_until(lambda: any(p.parent.name > "step-000000004" for p in saved()), "4,000 steps")
    learner.signal(signal.SIGKILL)
    learner.exits(-signal.SIGKILL)
    before = find_checkpoint("run", best=False).policies["default"]
    rollcast.train(run_dir="run", resume=True, updates=before.updates + 3)
    last, after = metrics_of("run")[-1], find_checkpoint("run", best=False).policies["default"]
    assert last["replay_steps"] == last["steps"]
    assert after.tensors["target.steps"] > before.tensors["target.steps"] > 0


def test_a_bucket_gets_each_segment_and_loses_those_that_no_checkpoint_needs(url):
    def check():
        there = set((locate(url) / "checkpoints/experience").walk_files())
        listed = [(locate(url) / name).read_bytes() for name in manifests(url)]
        assert there == needed_segments(listed)
        return there

    rollcast.train(SMALL | OFTEN, algo=DQN, steps=3000, run_dir=url)
    first = check()
    rollcast.train(run_dir=url, resume=True, steps=6000)
    assert not first & check()
    log = (locate(url) / "log.txt").read_bytes().decode()
    assert re.search(r"The replay goes on with 1,8\d\d steps", log)


def test_a_replay_that_the_first_release_saved_comes_back():
    shutil.copytree(STORED_SAMPLES / "replay", "run")
    for steps in (1000, 1500):
        rollcast.train(run_dir="run", resume=True, steps=steps, metrics_port=0)
        last = metrics_of("run")[-1]
        assert last["replay_steps"] == last["steps"]
    replay = YAML().load(Path("run/config.yaml"))["algo"]["replay"]
    assert (replay["ratio"], replay["batch_size"], replay["capacity"]) == (1 / 32, 256, 100_000)


@cases(
    ("given", "ratio"),
    {"left to the run": ({}, 1 / 16), "set": ({"ratio": 0.01}, 0.01)},
)
def test_the_ratio_follows_the_fleet_unless_it_is_set(given, ratio):
    algo = {"name": "dqn", "replay": {"warmup": 0} | given}
    rollcast.train(SMALL, env="CartPole-v1", algo=algo, actors=1, envs=1024, steps=20_000)
    assert metrics_of("run")[-1]["replay_ratio"] == pytest.approx(ratio, rel=0.1)
    stored = YAML().load(Path("run/config.yaml"))["algo"]["replay"]
    assert (stored["ratio"], stored["batch_size"]) == (given.get("ratio", "auto"), "auto")


def test_sac_and_r2d2_side_by_side_for_agents_that_come_and_go():
    replay = {"warmup": 100, "ratio": 1 / 64, "batch_size": 32, "sequence_length": 4, "burn_in": 2}
    algo = {"name": "r2d2", "unroll_length": 4, "batch_size": 64, "replay": replay}
    dogs = {"agents": "dog_*", "algo": algo | {"name": "sac"}}
    rollcast.train(SMALL, env="toy_agents:Crowd", algo=algo, policies={"dogs": dogs}, steps=2000)
    rollcast.train(run_dir="run", resume=True, steps=3000)
    metrics = metrics_of("run")[-1]
    for name in ("default", "dogs"):
        assert metrics[f"replay_steps/{name}"] == metrics[f"policy_steps/{name}"]
        assert metrics[f"grad_norm/{name}"] > 0
    assert rollcast.evaluate("run", 2).episodes == 2


@cases(
    ("model", "recurrent"),
    {
        "by default": ({}, "lstm"),
        "with its last action and reward": ({"feed_action_reward": True}, "lstm"),
        "as Ape-X": ({"recurrent": None}, None),
        "with a model of one's own": ({"custom": "toy_models:Elman"}, None),
    },
)
def test_r2d2_has_memory_unless_it_is_told_otherwise(model, recurrent):
    run = SMALL | {"env": "toy_envs:Recall", "actors": 1, "model": model}
    rollcast.train(run, algo={"name": "r2d2", "replay": {"warmup": 0}}, updates=2)
    rollcast.train(run_dir="run", resume=True, updates=4)
    assert find_checkpoint("run").config["model"]["recurrent"] == recurrent
    assert metrics_of("run")[-1]["grad_norm"] > 0
