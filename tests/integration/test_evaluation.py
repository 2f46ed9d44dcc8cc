"""Evaluation during training, and the best checkpoint that it selects."""

import shutil
import signal
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.format import read_checkpoint
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    csv_rows,
    evaluations_of,
    metrics_of,
    sets,
    summary_of,
    wait_for_evaluations,
    wait_until,
)

MEMORY = {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True}
QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "epochs": 4, "lr": 5e-3}


@pytest.mark.parametrize("inference", ["central", "local"])
def test_evaluation_is_frozen_separate_and_stops_the_run(inference):
    summary = rollcast.train(
        env="toy_envs:Recall",
        model=MEMORY,
        algo=QUICK,
        inference=inference,
        actors=1,
        stop_at=10,
        eval={"every_steps": 1000, "episodes": 20},
        checkpoint={"every_updates": 1, "keep": 1},
        run_dir="run",
    )
    assert (summary.stop_reason, summary.eval_return, summary.best_eval_return) == (
        "stop_at",
        10,
        10,
    )
    last = csv_rows("run/evaluations.csv")[-1]
    assert (last["mean_return"], last["standard_error"], last["episodes"]) == ("10.0", "0.0", "20")
    assert len({row["actor"] for row in csv_rows("run/episodes.csv")}) == 1

    best, newest = (read_checkpoint(path) for path in sorted(Path("run/checkpoints").iterdir()))
    assert best.run["stats"]["steps"] == int(last["steps"])
    assert (
        newest.policies["default"].tensors["policy.features.normalizer.count"]
        == 256 * summary.updates
    )
    assert rollcast.evaluate("run", 20, best=True).returns == [10] * 20


def test_the_final_weights_are_evaluated_and_the_best_outlasts_a_worse_resume():
    Path("luck").write_text("1")
    Path("lucky.py").write_text(
        "import pathlib, toy_envs\n"
        "def make(): return toy_envs.Match(reward=float(pathlib.Path('luck').read_text()))"
    )
    settings = {"env": "lucky.py:make", "actors": 1, "algo": QUICK, "run_dir": "run"}
    first = rollcast.train(**settings, updates=10, eval={"every_steps": 10**9})
    assert [int(row["steps"]) for row in csv_rows("run/evaluations.csv")] == [first.steps]
    # As after a kill before the first regular checkpoint.
    for folder in Path("run/checkpoints").glob("step-*"):
        shutil.rmtree(folder)
    Path("luck").write_text("0.01")
    second = rollcast.train(run_dir="run", resume=True, updates=12)
    assert second.eval_return < 1 < second.best_eval_return == first.eval_return
    assert rollcast.evaluate("run", best=True).steps == first.steps
    assert int(csv_rows("run/evaluations.csv")[-1]["steps"]) == second.steps > first.steps


def test_a_resume_makes_up_for_a_final_evaluation_that_was_cut_short(start):
    env = {"id": "toy_envs:Wages", "kwargs": {"days": 500}}
    endless = sets(env=env, eval={"every_steps": 10**9, "episodes": 60_000}, algo=QUICK)
    first = start(
        "rollcast", "train", "--updates=1", "--actors=1", "--run-dir=run", *ANY_PORTS, *endless
    )
    first.wait_for_metric("updates_total", 1)
    first.wait_for_metric("actors", 2)
    first.signal(signal.SIGINT)
    first.exits()
    assert (summary_of("run")["stop_reason"], csv_rows("run/evaluations.csv")) == (
        "interrupted",
        [],
    )
    for _ in range(2):
        summary = rollcast.train(run_dir="run", resume=True, eval={"episodes": 2})
        assert (summary.stop_reason, summary.updates, summary.eval_return) == ("updates", 1, 500)
        assert len(csv_rows("run/evaluations.csv")) == 1
    lines = metrics_of("run")
    assert any("policy_loss" in line for line in lines) and lines[-1]["progress"] == 1


def test_an_endless_evaluation_episode_is_cut_off():
    settings = {"every_steps": 10**9, "max_episode_steps": 7, "episodes": 1}
    summary = rollcast.train(env="toy_envs:Endless", updates=1, actors=1, eval=settings)
    assert summary.eval_return == 0
    assert rollcast.evaluate(summary.run_dir, 2).lengths == [7, 7]


def test_under_learner_the_second_actor_evaluates_and_a_newcomer_replaces_it(start):
    learner = start("learner", *ENDLESS, *sets(eval__every_steps=5000))
    learner.wait_for_steps_from(start("actor", "--learner", learner.address))
    learner.expect("Evaluation is waiting for an actor")
    evaluator = start("actor", "--learner", learner.address)
    wait_until(lambda: evaluations_of("run"), "an evaluation")
    evaluator.kill()
    learner.wait_for_metric("actors", 1)
    learner.wait_for_role(start("actor", "--learner", learner.address), "evaluate")
    wait_for_evaluations("run")
    assert learner.metrics()["rollcast_eval_return"] > 0
