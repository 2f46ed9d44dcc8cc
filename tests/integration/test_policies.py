"""Several policies in one run, with real actors."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rollcast
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.processes import ANY_PORTS, metrics_of, sets, summary_of

SMALL = {"unroll_length": 16, "batch_size": 128, "epochs": 1}


def test_a_policy_that_seldom_gets_a_turn_is_scored_on_all_its_games():
    env = {"id": "odd_envs:Folding", "kwargs": {"must_fold": 0.9}, "metrics": ["pot"]}
    policies = {"second": {"agents": ["b"], "frozen": True}}
    summary = rollcast.train(env=env, policies=policies, actors=1, envs=2, updates=8, algo=SMALL)
    scores = rollcast.evaluate(summary.run_dir, 30).policies
    assert scores["default"] == -scores["second"] < -0.5


@cases(
    ("env", "policies"),
    {
        "one agent": ("CartPole-v1", {"default": {"frozen": True}}),
        "two agents": ("odd_envs:Folding", {name: {"frozen": True} for name in "ab"}),
    },
)
def test_a_run_with_nothing_to_train_is_refused_before_it_writes(env, policies):
    with pytest.raises(UsageError, match="Every agent has a frozen policy"):
        rollcast.train(env=env, policies=policies, run_dir="run")
    assert not Path("run").exists()


def test_a_learner_refuses_frozen_policies_that_match_every_agent(start):
    frozen = sets(policies__all__agents="'*'", policies__all__frozen=True)
    output = start("learner", "--env", "toy_agents:Crowd", *frozen, *ANY_PORTS).exits(2)
    assert "Every agent has a frozen policy (all)" in output


def test_a_run_ends_if_the_agents_that_come_are_all_frozen():
    env = {"id": "toy_agents:Crowd", "kwargs": {"kinds": ["cat"], "agent_steps": 1}}
    with pytest.raises(UsageError, match=r"Every agent has a frozen policy \(cats\)"):
        rollcast.train(env=env, policies={"cats": {"agents": "cat_*", "frozen": True}}, actors=1)


DOGS = '=dog, "a/b"'
CROWD = {
    "env": {"id": "toy_agents:Crowd", "metrics": ["age"]},
    "envs": 8,
    "algo": {"unroll_length": 8, "batch_size": 256, "epochs": 4, "lr": 3e-3, "gamma": 0.5},
    "model": {"hidden": [16]},
    "policies": {
        DOGS: {
            "agents": "dog_*",
            "algo": {"batch_size": 128},
            "model": {"recurrent": "gru", "recurrent_size": 16},
        }
    },
    "seed": 0,
    "metrics_port": 0,
}


class BothLearned:
    """At best a cat earns about 3.8, and a dog, which must remember, about 1.9."""

    def on_update(self, run):
        returns = [run.metrics.get(f"policy_mean_return/{name}", 0) for name in ("default", DOGS)]
        if returns[0] > 3.4 and returns[1] > 1.75:
            run.stop()


@pytest.mark.parametrize("inference", ["local", "central"])
def test_agents_that_come_and_go_learn_under_two_policies(inference):
    summary = rollcast.train(
        CROWD,
        actors=2,
        inference=inference,
        steps=500_000,
        callbacks=[BothLearned],
        eval={"every_steps": 20_000, "episodes": 4},
        run_dir="run",
    )
    assert summary.stop_reason == "callback"
    cats, dogs = summary.policies["default"], summary.policies[DOGS]
    assert cats["steps"] + dogs["steps"] == summary.steps
    assert cats["eval_return"] > 3.3 and dogs["eval_return"] > 1.7
    last = metrics_of("run")[-1]
    assert {f"entropy/{DOGS}", "entropy/default"} < last.keys() and 3 < last["custom/age"] <= 4
    assert last["stale_steps"] < 0.05 * summary.steps
    with Path("run/episodes.csv").open() as file:
        assert {row["policy"] for row in csv.DictReader(file)} == {"default", f"'{DOGS}"}

    played = rollcast.evaluate("run", 4)
    assert played.policies["default"] > 3.3 and played.policies[DOGS] > 1.7
    with pytest.raises(rollcast.UsageError, match="several policies"):
        rollcast.load_policy("run")
    rollcast.load_policy("run", policy="default").export("cat.onnx")
    seen = {"observation": np.array([[0, 1, 0], [1, 1, 0]], np.float32)}
    assert onnxruntime.InferenceSession("cat.onnx").run(None, seen)[0].tolist() == [0, 1]


def test_a_policy_is_taken_from_another_run_and_stays_frozen_across_a_resume(start):
    rollcast.train(CROWD, updates=4, run_dir="first")
    theirs = find_checkpoint("first").policies[DOGS]
    hounds = {"frozen": True, "init_from": "first", "init_policy": DOGS}
    config = CROWD | {"policies": {"hounds": hounds}, "policy_of": "toy_agents:by_kind"}
    Path("run.yaml").write_text(json.dumps(config))
    start("rollcast", "train", "run.yaml", *ANY_PORTS, "--updates=3", "--run-dir=run").exits()
    ordered = {"policies": {"cats": None, "hounds": hounds}}
    assert list(prepare_launch(None, [ConfigLayer(ordered, {})]).config.policies) == [
        "cats",
        "hounds",
    ]
    before = summary_of("run")["policies"]
    Path("first").rename("gone")
    after = rollcast.train(run_dir="run", resume=True, updates=6).policies

    assert [before["default"]["updates"], after["default"]["updates"]] == [3, 6]
    assert (
        after["hounds"]["steps"] == 0 < before["hounds"]["episodes"] < after["hounds"]["episodes"]
    )
    assert summary_of("run")["episodes"] == after["default"]["episodes"]
    ours = find_checkpoint("run").policies["hounds"]
    for name in (name for name in theirs.tensors if name.startswith("policy.")):
        np.testing.assert_array_equal(ours.tensors[name], theirs.tensors[name])
