"""Sweeps and repeated runs, with real trials."""

import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import rollcast
from rollcast.sweeps.plan import read_plan
from rollcast.sweeps.processes import RunProcess
from rollcast.sweeps.repeats import repeat
from rollcast.sweeps.trial_store import TrialKey, TrialStore
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.core.config import yaml_text
from support.processes import UNHURRIED, is_alive, summary_of, wait_until
from support.sweeps import GRID, TINY, rows, write


def test_a_grid_that_is_killed_halfway_is_finished_by_two_workers_with_each_trial_once(start):
    command = ("rollcast", "sweep", write(GRID | {"name": "{env.kwargs.wage}/{env.kwargs.days}"}))
    first = start(*command, "--parallel=2")
    # Two run at a time, so three have finished when the fifth begins.
    wait_until(lambda: len(list(Path("sweeps/tiny").glob("*/seed-*"))) >= 5, "five trials")
    orphans = wait_until(first.children)
    first.kill()
    outputs = [worker.exits() for worker in [start(*command, "--parallel=1") for _ in range(2)]]
    wait_until(lambda: not any(is_alive(orphan.pid) for orphan in orphans), "its trials to end")

    finished = [
        line.split()[0]
        for output in (first.output, *outputs)
        for line in output.splitlines()
        if "finished with" in line
    ]
    folders = [f"{wage}_{days}/seed-{s}" for wage in (1, 2) for days in (2, 3) for s in (0, 1)]
    assert len(finished) == len(set(finished)) >= 7  # The kill may swallow one line.
    assert [(row["folder"], row["state"]) for row in rows("trials.csv")] == [
        (folder, "finished") for folder in folders
    ]
    assert {summary_of(f"sweeps/tiny/{folder}")["updates"] for folder in folders} == {3}
    assert all("Started" in output and "Trials: 8 finished." in output for output in outputs)
    ranked = [(float(row["mean"]), row["seeds"]) for row in rows("results.csv")]
    assert ranked == [(6, "2"), (4, "2"), (3, "2"), (2, "2")]
    assert prepare_launch(Path("sweeps/tiny/best.yaml"), []).config.env.kwargs == {
        "wage": 2,
        "days": 3,
    }
    assert Path("sweeps/tiny/results.png").read_bytes().startswith(b"\x89PNG")


def test_a_search_stops_a_poor_trial_and_outlives_a_failed_one(start):
    sweep = {"search": "tpe", "parameters": {"env.kwargs.wage": [6, 7, 8, 9, 1, "none"]}}
    slow = {"updates": None, "max_seconds": 1e6, "steps": 300, "report_seconds": 0.01}
    plan = read_plan(write(sweep, **slow, callbacks=["toy_callbacks:StallLate"]), [])
    store = TrialStore(plan, Path("sweeps/tiny"), None)
    for sample in range(4):
        number = store.claim(TrialKey(sample, 0), {"env.kwargs.wage": 6 + sample}).number
        store.should_stop_early(number, dict.fromkeys(range(1, 11), 18.0))
        store.end(number, "finished", 18.0)
    # As if these had been interrupted, so that they keep their points.
    for sample, wage in ((4, 1), (5, "none")):
        store.heartbeat(
            number := store.claim(TrialKey(sample, 0), {"env.kwargs.wage": wage}).number
        )
        store.end(number, "void")

    output = start("rollcast", "sweep", "tiny.yaml", "--parallel=2").exits()
    assert "Trials: 4 finished, 1 stopped, 1 failed." in output
    assert "a reward should be one number" in rows("trials.csv")[-1]["error"]
    assert summary_of("sweeps/tiny/004-wage=1/seed-0")["steps"] < 300


def test_repeated_runs_have_their_own_seeds_and_stop_and_resume_together(start):
    Path("tiny.yaml").write_text(json.dumps(TINY))
    command = ("rollcast", "train", "tiny.yaml", "--runs=2", "--parallel=2", "--run-dir=r")
    endless = (UNHURRIED, "--updates=1e9", "--set=checkpoint.every_updates=5")
    first = start(*command, "--seed=5", *endless)
    wait_until(lambda: all(any(Path(f"r/run-{k}").glob("checkpoints/*")) for k in (0, 1)))
    first.signal(signal.SIGINT)
    assert "--resume --run-dir r" in first.exits()
    updates = max(summary_of(f"r/run-{k}")["updates"] for k in (0, 1)) + 1

    # As if the second had not begun. It follows the first, with the next seed.
    assert yaml_text.read_file(Path("r/run-1/config.yaml"))[0]["seed"] == 6
    shutil.rmtree("r/run-1")
    output = start("rollcast", "train", *command[3:], "--resume", f"--updates={updates}").exits()
    assert "Mean return 2, deviation 0, over 2 runs." in output
    assert [yaml_text.read_file(Path(f"r/run-{k}/config.yaml"))[0]["seed"] for k in (0, 1)] == [
        5,
        6,
    ]
    with pytest.raises(rollcast.UsageError, match="no run to resume in typo/run-0"):
        repeat(prepare_launch(None, [ConfigLayer({"run_dir": "typo"}, {})], resume=True), 2, None)


def test_a_start_that_hardly_trains_leaves_a_trials_speed_as_it_was():
    Path("run").mkdir()
    rows = [{"steps": 10, "steps_per_second": 500.0}, {"steps": 10, "steps_per_second": 0.0}]
    Path("run/metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert RunProcess.metrics(SimpleNamespace(run_dir="run")) == [rows[0], {"steps": 10}]
