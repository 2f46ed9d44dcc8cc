"""The run directory, checkpoints and resuming, through the Python API."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.algorithms.ppo import PPO
from rollcast_learner.storage.format import read_checkpoint, write_checkpoint
from support.cases import cases
from support.processes import metrics_of, summary_of

BATCH = rollcast.PPOConfig().batch_size
SETTINGS = {"env": {"id": "toy_envs:Match", "kwargs": {"offset": 1000}}, "actors": 1, "seed": 0}


def checkpoints(run_dir="run"):
    return sorted(Path(run_dir, "checkpoints").iterdir())


def files(folder="run"):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != ".lock"
    }


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    checkpoint = {"every_updates": 4, "keep": 3}
    settings = SETTINGS | {"auto_size": False, "report_seconds": 1e-6}
    rollcast.train(settings, updates=20, checkpoint=checkpoint, run_dir=folder)
    return folder


@pytest.fixture
def run(original):
    """A finished run of 20 updates, with checkpoints after 12, 16 and 20."""
    return Path(shutil.copytree(original, "run"))


def test_the_newest_checkpoints_are_kept(run):
    assert [read_checkpoint(path).policies["default"].updates for path in checkpoints()] == [
        12,
        16,
        20,
    ]
    tensors = read_checkpoint(checkpoints()[-1]).policies["default"].tensors
    assert tensors["policy.features.normalizer.count"] == 20 * BATCH
    assert tensors["policy.features.normalizer.mean"] == pytest.approx(1000, abs=0.1)
    assert tensors["optimizer.steps"] == 20 * rollcast.PPOConfig().epochs


def test_a_finished_run_resumes_only_to_say_why_it_stops(run, capsys):
    before, saved = summary_of(run), read_checkpoint(checkpoints()[-1])
    summary = rollcast.train(run_dir=run, resume=True)
    assert "Stopped: the limit of 20 updates was reached" in capsys.readouterr().out
    for key in ("steps", "updates", "episodes", "mean_return", "weights_sha256"):
        assert getattr(summary, key) == before[key]
    assert len({read_checkpoint(path).run["stats"]["steps"] for path in checkpoints()}) == 3
    again = read_checkpoint(checkpoints()[-1]).policies["default"].tensors
    assert all(
        (again[name] == array).all() for name, array in saved.policies["default"].tensors.items()
    )


def test_a_resumed_run_goes_on_from_its_first_episode(run, capsys):
    before = summary_of(run)
    summary = rollcast.train(run_dir=run, resume=True, updates=40)
    half = rollcast.PPOConfig().lr.start / 2
    assert (
        f"The learning rate was 0, and under the new settings is {half:g}."
        in capsys.readouterr().out
    )
    assert summary.updates == 40
    assert summary.seconds > before["seconds"]
    with Path(run, "episodes.csv").open() as file:
        first_new = list(csv.DictReader(file))[before["episodes"] :][:50]
    assert sum(float(row["return"]) for row in first_new) / 50 > 7
    tensors = read_checkpoint(checkpoints()[-1]).policies["default"].tensors
    assert tensors["policy.features.normalizer.count"] == 40 * BATCH


@pytest.mark.parametrize("file", ["policy-0.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_is_skipped_and_nothing_is_counted_twice(run, file, capsys):
    damaged = checkpoints()[-1] / file
    damaged.write_bytes(damaged.read_bytes().replace(b"20", b"21", 1) + b" ")
    summary = rollcast.train(run_dir=run, resume=True)
    assert "Skipping the damaged checkpoint" in capsys.readouterr().out
    updates = [line["updates"] for line in metrics_of(run)]
    assert updates == sorted(updates)
    assert updates[-1] == summary.updates == 20
    with Path(run, "episodes.csv").open() as rows:
        assert [int(row["episode"]) for row in csv.DictReader(rows)] == [
            *range(1, summary.episodes + 1)
        ]


def test_a_failed_load_never_starts_afresh(run):
    for path in checkpoints():
        (path / "policy-0.safetensors").unlink()
    before = files()
    with pytest.raises(rollcast.RollcastError, match=r"Every checkpoint .* is damaged"):
        rollcast.train(run_dir=run, resume=True)
    assert files() == before


def test_a_newer_format_is_refused_by_name(run):
    manifest = checkpoints()[-1] / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(rollcast.UsageError, match="format version 99"):
        rollcast.train(run_dir=run, resume=True)


def test_step_counts_past_32_bits_are_kept(run):
    saved = read_checkpoint(checkpoints()[-1])
    saved.run["stats"]["steps"] = 10**12 - 1000
    write_checkpoint(run / f"checkpoints/step-{10**12 - 1000}-start-1", saved)
    settings = {"updates": None, "checkpoint": {"every_updates": 1, "keep": 1}}
    summary = rollcast.train(run_dir=run, resume=True, steps=10**12 + 1000, **settings)
    assert 10**12 + 1000 <= summary.steps < 10**12 + 1000 + BATCH
    assert [path.name for path in checkpoints()] == [f"step-{summary.steps}-start-2"]
    assert metrics_of(run)[-1]["steps"] == summary.steps
    assert 0 < metrics_of(run)[-1]["learning_rate"] < 1e-11


@cases(
    ("settings", "message"),
    {
        "no flag": (SETTINGS, "already holds a run"),
        "hidden": ({"resume": True, "model": {"hidden": [8]}}, r"for model.hidden: \(64, 64\)"),
        "activation": ({"resume": True, "model": {"activation": "relu"}}, "cannot become relu"),
        "normalize_rewards": (
            {"resume": True, "algo": {"normalize_rewards": False}},
            "cannot become False",
        ),
        "bad token": (
            {"resume": True, "updates": 99, "env": "toy_envs:Match", "token": "é"},
            "printable ASCII",
        ),
        "other spaces": (
            {"resume": True, "updates": 99, "env": "toy_envs:MatchQuantity"},
            "spaces differ",
        ),
        "bad encoder": (
            {"force": True, "env": "Acrobot-v1", "model": {"encoder": "nowhere:Net"}},
            "no module",
        ),
        "other algorithm": ({"resume": True, "algo": "impala"}, "trained with ppo"),
        "bad kwargs": (
            {"force": True, "env": {"id": "Acrobot-v1", "kwargs": {"x": 1}}},
            "could not be built",
        ),
        "bad device": (
            {"force": True, "env": "Acrobot-v1", "device": "cuda:99"},
            "cuda:99 is not available",
        ),
    },
)
def test_a_refused_start_leaves_the_run_as_it_was(run, settings, message):
    before = files()
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(run_dir=run, **settings)
    assert files() == before


def test_the_saved_config_reruns_the_run_and_force_spares_other_files(run):
    mine = [run / "notes.txt", run / "checkpoints/mine.pt", run / "tensorboard/plot.png"]
    for path in mine:
        path.write_text("mine")
    config = (run / "config.yaml").read_text()
    assert rollcast.train(run / "config.yaml", run_dir=run, force=True).updates == 20
    assert (run / "config.yaml").read_text() == config
    assert all(path.read_text() == "mine" for path in mine)
    assert (run / "log.txt").read_text().count("Stopped") == 1


def test_the_users_own_config_is_never_overwritten():
    Path("config.yaml").write_text("updates: 1  # mine")
    with pytest.raises(rollcast.UsageError, match="was not written by Rollcast"):
        rollcast.train("config.yaml", run_dir=".", force=True)
    assert Path("config.yaml").read_text() == "updates: 1  # mine"


def test_before_any_episode_ends_the_return_is_none(capsys):
    summary = rollcast.train(
        env="toy_envs:Endless", updates=3, auto_size=False, run_dir="mes résultats: 1"
    )
    assert "return none" in capsys.readouterr().out
    assert (summary.mean_return, summary.episodes, summary.steps) == (None, 0, 3 * BATCH)
    assert summary_of(summary.run_dir) | {"run_dir": summary.run_dir} == dataclasses.asdict(summary)
    assert metrics_of(summary.run_dir)[-1]["mean_return"] is None
    assert "NaN" not in (summary.run_dir / "metrics.jsonl").read_text()


def test_time_limits_and_debug_lines(capsys):
    every = {"every_seconds": 0.5}
    summary = rollcast.train(SETTINGS, max_seconds=2, debug=True, checkpoint=every)
    assert summary.stop_reason == "max_seconds"
    assert summary.seconds >= 2
    summary = rollcast.train(SETTINGS, steps=2000, debug=True, checkpoint={"every_steps": 1000})
    output = capsys.readouterr().out.split("The run directory")[-1]
    assert output.count(", length 10, actor 1.") == summary.episodes > 0
    assert [
        read_checkpoint(p).run["stats"]["steps"] // 1000 for p in checkpoints(summary.run_dir)
    ] == [1, 2]


def test_a_run_with_nothing_but_nan_fails():
    with pytest.raises(rollcast.RollcastError, match="nothing to train on"):
        rollcast.train(env="toy_envs:PaysNaN", actors=1)


def test_one_command_starts_a_run_and_resumes_it(capsys):
    assert rollcast.train(env="CartPole-v1", run_dir="run", resume=True, updates=2).updates == 2
    assert "run has no checkpoint to resume, so the run starts" in capsys.readouterr().out
    assert rollcast.train(run_dir="run", resume=True, updates=3).updates == 3
    assert "Resuming run at step" in capsys.readouterr().out


def test_a_new_run_starts_from_anothers_weights_model_and_env():
    first = rollcast.train(SETTINGS, updates=20, model={"hidden": [24]}, run_dir="first")
    frozen = {"name": "impala", "lr": 0}
    second = rollcast.train(init_from="first", algo=frozen, updates=1, actors=1, run_dir="second")
    assert (second.updates, first.updates) == (1, 20)
    assert second.mean_return > 8
    old, new = (
        read_checkpoint(checkpoints(r)[-1]).policies["default"] for r in ("first", "second")
    )
    assert (
        new.tensors["policy.policy_head.weight"] == old.tensors["policy.policy_head.weight"]
    ).all()
    assert new.tensors["optimizer.steps"] == 1

    with pytest.raises(rollcast.UsageError, match="are for other spaces than the env"):
        rollcast.train(init_from="first", env="Acrobot-v1")
    with pytest.raises(rollcast.UsageError, match="no checkpoint in nowhere"):
        rollcast.train(init_from="nowhere")
    shutil.rmtree("first")
    assert rollcast.train(run_dir="second", resume=True, updates=2).updates == 2


def test_a_failing_update_ends_the_run(monkeypatch):
    monkeypatch.setattr(PPO, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rollcast.train(SETTINGS, run_dir="run")
    assert summary_of("run")["stop_reason"] == "failed"


def test_the_batch_grows_for_a_large_fleet(capsys):
    rollcast.train(env="CartPole-v1", actors=1, envs=256, updates=1)
    assert "For 256 envs: batches of 2,048 rows in unrolls of 8" in capsys.readouterr().out
