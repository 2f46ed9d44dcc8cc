"""Configs, a run and a sweep that release 0.1.0 stored. Never change `stored_samples/`.

That release read an unquoted `no` in kwargs as text, so their envs were paid double.
"""

import csv
import shutil
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.paths import STORED_SAMPLES
from support.processes import in_process, summary_of

RETURNS = {"others": 24, "watch": 240}


@pytest.fixture(autouse=True)
def copied(isolated):
    shutil.copytree(STORED_SAMPLES, ".", dirs_exist_ok=True)


def returns(run_dir):
    return {name: own["eval_return"] for name, own in summary_of(run_dir)["policies"].items()}


def test_a_run_with_named_policies_and_kwargs_opens_and_resumes():
    before = summary_of("policies")
    for best in (False, True):
        assert rollcast.evaluate("policies", 2, best=best).mean_return == 132
    assert "Wrote" in rollcast.load_policy("policies", policy="watch").export("watch.onnx")
    assert in_process("plot", "policies", "sweep/pay=1").exit_code == 0

    same = rollcast.train(run_dir="policies", resume=True)
    for key in ("steps", "updates", "episodes", "best_eval_return", "weights_sha256", "policies"):
        assert summary_of("policies")[key] == before[key]
    more = rollcast.train(run_dir="policies", resume=True, updates=16)
    assert more.episodes > same.episodes
    assert summary_of("policies")["policies"]["others"]["mean_return"] == RETURNS["others"]
    assert (more.eval_return, returns("policies")) == (132, RETURNS)
    for name in ("episodes.csv", "evaluations.csv", "metrics.jsonl"):
        stored = (STORED_SAMPLES / "policies" / name).read_bytes()
        assert Path("policies", name).read_bytes().startswith(stored)
    # What the resume has written must mean the same in its turn.
    assert rollcast.evaluate("policies", 2).mean_return == 132
    assert rollcast.train("policies/config.yaml", updates=4).eval_return == 132


def test_its_stored_config_runs_again_and_its_weights_start_a_new_run():
    assert returns(rollcast.train("policies/config.yaml").run_dir) == RETURNS
    small = {"algo": {"batch_size": 64, "unroll_length": 8}, "eval": {"every_steps": 1000}}
    new = rollcast.train(small, init_from="policies", updates=4, actors=1, envs=4)
    assert returns(new.run_dir) == RETURNS


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_sweep_goes_on_with_its_interrupted_trial_and_with_more_seeds(seeds):
    finished = Path("sweep/pay=1/seed-0/log.txt").read_bytes()
    done = in_process("sweep", "sweep.yaml", "--sweep-dir", "sweep", f"--set=sweep.seeds={seeds}")
    assert done.exit_code == 0, done.output
    assert Path("sweep/pay=1/seed-0/log.txt").read_bytes() == finished
    assert "at step 360" in Path("sweep/pay=5/seed-0/log.txt").read_text()
    with Path("sweep/trials.csv").open() as file:
        trials = [(row["folder"], float(row["mean_return"])) for row in csv.DictReader(file)]
    assert trials == [(f"pay={pay}/seed-{k}", 8 * pay) for pay in (1, 5) for k in range(seeds)]
    for trial, _ in trials:
        config = find_checkpoint(f"sweep/{trial}").config
        assert (config["auto_size"], config["flow"]["max_lag"]) == (False, 4)
        assert config["env"]["legacy"]
    assert rollcast.train("sweep/best.yaml", updates=5).mean_return == 40
