"""Callbacks that read a run, change it, and are saved with it."""

import json
from pathlib import Path

import pytest

import rollcast
from support.cases import cases
from support.processes import ANY_PORTS, sets, summary_of

ALGO = {"unroll_length": 4, "batch_size": 32, "max_kl": None}
SMALL = {"env": "toy_envs:Match", "algo": ALGO, "envs": 2, "actors": 1, "metrics_port": 0}


def test_a_callback_steers_the_run_and_its_state_comes_back():
    summary = rollcast.train(callbacks=["steering:Steers"], updates=8, run_dir="run", **SMALL)
    assert Path("notes.txt").read_text().splitlines() == [
        "start 0 toy_envs:Match run True",
        "evaluated 10.0",
        "end updates True",
    ]
    records = rollcast.history(summary)
    steps = records.updates["steps"]
    assert records.updates["learning_rate"] == pytest.approx([0.005] * 3 + [0.001] * 5)
    assert records.evaluations["steps"].tolist() == [steps[4]]
    assert Path(f"run/checkpoints/step-{steps[2]:012d}-start-1/checkpoint.json").is_file()
    assert summary.best_eval_return is None

    rollcast.train(run_dir="run", resume=True, updates=10)
    assert "start 8 toy_envs:Match" in Path("notes.txt").read_text()
    assert rollcast.history("run").updates["learning_rate"][-1] == pytest.approx(0.001)


def test_under_learner_the_start_waits_for_the_model_and_an_actor_that_joins_evaluates(start):
    settings = sets(callbacks='["steering:Steers", "unhurried:Pause"]', algo=json.dumps(ALGO))
    learner = start("learner", *ANY_PORTS, *settings, "--steps", "1e9", "--run-dir", "run")
    start("actor", "--learner", learner.address, "--env", "toy_envs:Match")
    learner.expect("Evaluation is waiting for an actor")
    start("actor", "--learner", learner.address, "--env", "toy_envs:Match")
    learner.wait_until(lambda: "evaluated" in Path("notes.txt").read_text())
    assert Path("notes.txt").read_text().startswith("start 0 toy_envs:Match run True")


@cases(
    ("hook", "statement", "message"),
    {
        "run": ("on_update", "it.lr = 0.1", r"run\.lr would change nothing.*run\.configure"),
        "stop": ("on_update", "it.stop = True", r"run\.stop would change nothing"),
        "store": ("on_start", "it.policies.lr = 0.1", "would change nothing"),
        "config": ("on_start", "it.config.algo.lr = 0.1", "frozen"),
        "fixed": ("on_start", "it.configure(optimizer='adam')", "can change in a run"),
        "episode": ("on_episode_end", "it.total_reward = 1", "would change nothing"),
    },
)
def test_a_change_that_would_do_nothing_is_an_error(hook, statement, message):
    Path("mine.py").write_text(f"class Mine:\n    def {hook}(self, it):\n        {statement}\n")
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.train(callbacks=["mine.py:Mine"], supervision={"restarts": 0}, **SMALL)


def test_a_state_that_cannot_be_kept_is_refused_at_once_and_later_costs_no_checkpoint():
    class Hoarder(rollcast.Callback):
        def __init__(self, spoiled):
            self.state = {1, 2} if spoiled else [1]

        def on_update(self, run):
            self.state = {1, 2}

        def get_state(self):
            return self.state

    with pytest.raises(rollcast.UsageError, match="JSON, which has no set"):
        rollcast.train(callbacks=[Hoarder(True)], run_dir="run", **SMALL)
    assert not Path("run").exists()
    rollcast.train(callbacks=[Hoarder(False)], run_dir="run", updates=2, **SMALL)
    (manifest,) = Path("run").glob("checkpoints/step-*/checkpoint.json")
    assert json.loads(manifest.read_text())["run"]["callbacks"] == {"Hoarder": [1]}


def test_the_end_is_called_after_a_failure_and_its_own_failure_loses_nothing():
    reasons = []

    class Fails(rollcast.Callback):
        def __init__(self, early):
            self.early = early

        def on_update(self, run):
            assert not self.early

        def on_end(self, run):
            reasons.append(run.stop_reason)
            raise ValueError("too late")

    for early, message in ((True, "on_update failed"), (False, "on_end failed")):
        with pytest.raises(rollcast.RollcastError, match=message):
            rollcast.train(callbacks=[Fails(early)], run_dir=f"{early}", updates=2, **SMALL)
    assert reasons == ["failed", "updates"]
    assert summary_of("False")["updates"] == 2
