"""Runs whose envs send outliers, or whose weights diverge."""

import csv
import re
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint

QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "lr": 5e-3}


def test_a_short_run_records_the_episodes_that_were_waiting():
    env = {"id": "outlier_envs:Rich", "wrappers": [{"clip_reward": [-1, 1]}]}
    summary = rollcast.train(env=env, algo=QUICK, actors=1, envs=4, updates=2, seed=0)
    assert summary.episodes >= 40
    assert 3e3 < summary.mean_return <= 1e4


@pytest.mark.parametrize("sync", [True, False])
def test_an_outlier_is_reported_once_and_does_not_stop_the_run(capsys, sync):
    kwargs = {"at": 45, "observation": 1e6, "reward": 1e4, "everywhere": True}
    # Left to choose how to step its envs, an actor would use up one's outlier in timing it.
    env = {"id": "outlier_envs:Recounting", "kwargs": kwargs, "vectorize": "sync"}
    limits = {"updates": 30, "stop_at": 11}
    summary = rollcast.train(env=env, algo=QUICK, actors=1, envs=16, sync=sync, seed=0, **limits)
    assert summary.stop_reason == "updates"
    assert 9 < summary.mean_return <= 10
    reports = re.findall(
        r"(Actor 1) \(.*\) sent an outlier in (\S+): (\S+),", capsys.readouterr().out
    )
    assert sorted(reports) == [
        ("Actor 1", "observation[0]", "1e+06"),
        ("Actor 1", "reward", "1e+04"),
    ]
    with (summary.run_dir / "episodes.csv").open() as file:
        assert sum(float(row["return"]) > 1e4 - 1 for row in csv.DictReader(file)) == 16
    assert find_checkpoint(str(summary.run_dir)).run["stats"]["reward_ranges"] == {
        "default": [0, 1]
    }


def test_a_diverged_run_fails_and_keeps_its_checkpoints():
    run = {"run_dir": "run", "checkpoint": {"every_updates": 1, "keep": 1}, "actors": 1}
    rollcast.train(env="outlier_envs:Cue", algo=QUICK, updates=15, **run)
    saved = sorted(Path("run/checkpoints").iterdir())
    with pytest.raises(rollcast.RollcastError, match=r"diverged.*rate of 1e\+30") as raised:
        rollcast.train(resume=True, algo={"lr": 1e30}, updates=100, **run)
    assert not isinstance(raised.value, rollcast.UsageError)
    assert sorted(Path("run/checkpoints").iterdir()) == saved
    assert rollcast.evaluate("run").mean_return == 10
