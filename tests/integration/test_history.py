"""A run's records as tables, and plots of a sweep."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rollcast
from rollcast.records.curves import Band
from rollcast_learner.reporting.records import is_recorded
from support.cases import cases
from support.paths import STORED_RUNS
from support.processes import csv_rows, in_process

ALGO = {"unroll_length": 4, "batch_size": 32}


@pytest.fixture
def sweep():
    """Two settings with three seeds each. An episode earns the setting's value plus the seed."""
    for pay in (0, 10):
        for seed in range(3):
            (run := Path(f"sweep/pay={pay}/seed-{seed}")).mkdir(parents=True)
            kwargs = {"pay": pay, "api_key": f"hunter2-{pay}", "name": "=cmd()" if pay else 1}
            kwargs["auth"] = {"as_tuple": ["me", f"hunter2-pair-{pay}"]}
            config = {"env": {"id": "Mine-v0", "kwargs": kwargs}, "seed": seed, "steps": pay + 1}
            (run / "config.yaml").write_text(json.dumps(config))
            rows = (f'{n},{10 * n},0.5,{pay + seed},10,1,"\'=me"\n' for n in range(1, 201))
            titles = "episode,steps,seconds,return,length,actor,policy\n"
            (run / "episodes.csv").write_text(titles + "".join(rows) + "201,20")
            own = "episode,name,value\n" + "2,hits,4\n" * bool(pay)
            (run / "episode_metrics.csv").write_text(own)
            (run / "evaluations.csv").write_text("steps,mean_return,policy\n")
            (run / "metrics.jsonl").write_text('{"steps": 5, "updates": 1, "kl": null}\n')
    return "sweep"


def test_a_short_run_has_a_row_for_each_update_across_a_resume():
    small = {"envs": 2, "actors": 1, "metrics_port": 0, "run_dir": "run"}
    env = "toy_envs:Match"
    rollcast.train(env=env, algo=ALGO, callbacks=["steering:Doubled"], updates=20, **small)
    evaluating = {"every_steps": 10**6, "episodes": 2}
    summary = rollcast.train(run_dir="run", resume=True, updates=25, eval=evaluating)
    records = rollcast.history(summary)
    assert records.updates["updates"].tolist() == list(range(1, 26))
    assert records.updates["steps"][-1] == summary.steps and "run" not in records.updates
    assert np.isfinite(records.updates["value_loss"]).all()
    assert records.episodes["episode"].tolist() == list(range(1, summary.episodes + 1))
    assert (records.episodes["custom/doubled"] == 2 * records.episodes["return"]).all()
    assert records.evaluations["mean_return"].tolist() == [summary.eval_return]
    assert repr(records) == f"<History of 25 updates, {summary.episodes} episodes, 1 evaluations>"


def test_the_rows_of_updates_grow_with_the_logarithm_of_a_long_run():
    counts = [sum(map(is_recorded, range(1, (256 << doublings) + 1))) for doublings in (0, 1, 8)]
    assert counts == [256, 256 + 128, 256 + 8 * 128]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_sweeps_tables_have_its_settings_and_no_secret(sweep, library):
    make, records = pytest.importorskip(library).DataFrame, rollcast.history(sweep)
    updates, episodes, evaluations = map(make, vars(records).values())
    assert (len(updates), len(episodes), len(evaluations)) == (6, 1200, 0)
    assert list(updates["seed"]) == [0, 1, 2] * 2 and list(updates["steps"]) == [5] * 6
    assert list(updates["config.steps"]) == [1] * 3 + [11] * 3
    assert list(episodes["return"]) == list(episodes["env.kwargs.pay"] + episodes["seed"])
    assert np.nansum(records.episodes["custom/hits"]) == 12
    assert set(episodes["policy"]) == {"=me"} and "hunter2" not in str(vars(records))


def test_missing_records_are_empty_and_a_damaged_record_is_named():
    shutil.copytree(STORED_RUNS / "format-1", "run")
    assert rollcast.history("run").episodes["return"].shape == (163,)
    Path("run/episodes.csv").unlink()
    assert rollcast.history("run").episodes["return"].shape == (0,)
    Path("run/metrics.jsonl").write_text("steps;updates\n")
    with pytest.raises(rollcast.UsageError, match="not as Rollcast wrote it"):
        rollcast.history("run")
    with pytest.raises(rollcast.UsageError, match="holds none"):
        rollcast.history("run/checkpoints")


@cases(
    ("band", "ends"),
    {"ci": ("ci", [10, 12]), "range": ("range", [10, 12]), "none": ("none", ["", ""])},
)
def test_a_sweeps_folder_is_plotted_with_labels_and_its_numbers(sweep, band, ends):
    labels = "--label", "cheap $1$", "--label", "=dear"
    flags = "--band", band, "--smooth", 5, "--title", "Pay", "--out", "a.pdf", "--csv", "a.csv"
    assert in_process("plot", sweep, *labels, *flags).exit_code == 0
    rows = csv_rows("a.csv")
    assert [row["label"] for row in rows] == ["cheap $1$"] * 100 + ["'=dear"] * 100
    last = rows[-1]
    assert float(last["mean"]) == pytest.approx(11) and last["runs"] == "3"
    assert [last[key] and round(float(last[key]), 6) for key in ("low", "high")] == ends
    assert b"/Type3" not in Path("a.pdf").read_bytes()
    refused = in_process("plot", sweep, "--label", "one")
    assert refused.exit_code == 2 and "pay=10" in refused.output and "hunter2" not in refused.output


def test_the_interval_narrows_with_the_seeds_and_smoothing_keeps_a_line_straight():
    noise = np.random.default_rng(0).normal(size=(400, 100))
    band = Band("", np.arange(100.0), np.arange(100.0) + noise)
    low, high = band.spread("ci")
    assert np.mean(high - low) == pytest.approx(2 * 1.96 / 400**0.5, rel=0.05)
    left = band.smoothed(9).runs - np.arange(100)
    assert abs(left.mean(0)).max() < 0.2 and left[:, 4:-4].std() == pytest.approx(1 / 3, rel=0.05)
