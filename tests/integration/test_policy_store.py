"""Callbacks that copy, load and configure a live run's policies, with real actors."""

import numpy as np
import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.paths import EXAMPLES

ALGO = {"unroll_length": 8, "batch_size": 64, "epochs": 2, "lr": 0.01}
RUN = {"algo": ALGO, "actors": 1, "envs": 4, "seed": 0, "metrics_port": 0}
TWINS = RUN | {
    "env": "toy_agents:Twins",
    "policies": {"player": {"agents": "a"}, "opponent": {"agents": "b", "frozen": True}},
}
PAST_SELVES = {f"{EXAMPLES}/past_selves.py:PastSelves": {"every": 5, "keep": 2}}


class Script(rollcast.Callback):
    """Calls each function with the run, after the update of that number."""

    def __init__(self, steps):
        self.steps = steps

    def on_update(self, run):
        if step := self.steps.get(run.metrics["updates"]):
            step(run)


def model_of(run_dir, policy):
    tensors = find_checkpoint(run_dir).policies[policy].tensors
    return {key: tensor for key, tensor in tensors.items() if key.startswith("policy.")}


def same(ours, theirs):
    return all(np.array_equal(tensor, theirs[key]) for key, tensor in ours.items())


@pytest.mark.parametrize("inference", ["local", "central"])
def test_the_example_gives_a_frozen_opponents_actors_the_skill_of_past_selves(inference):
    # At this learning rate Muon now and then unlearns a little, which a snapshot would keep.
    run = TWINS | {"algo": ALGO | {"optimizer": "adam"}}
    summary = rollcast.train(run, callbacks=[PAST_SELVES], inference=inference, updates=60)
    opponent = summary.policies["opponent"]
    assert opponent["updates"] == 0
    assert opponent["mean_return"] > 3.5, "at random it earns 2"


def test_snapshots_and_loaded_weights_are_back_after_a_resume():
    before, after = {}, {}
    watch = Script(
        {
            10: lambda run: before.update(run.policies.snapshots),
            11: lambda run: after.update(run.policies.snapshots),
        }
    )
    rollcast.train(TWINS, callbacks=[PAST_SELVES, watch], updates=10, run_dir="run")
    rollcast.train(callbacks=[PAST_SELVES, watch], updates=11, run_dir="run", resume=True)
    assert list(before) == list(after) == ["update 5", "update 10"]
    for label, snapshot in before.items():
        assert snapshot.spaces == after[label].spaces
        assert snapshot.weights.keys() == after[label].weights.keys()
        assert same(snapshot.weights, after[label].weights)
    assert sum(same(model_of("run", "opponent"), each.weights) for each in before.values()) == 1


def test_a_trained_policy_takes_another_runs_weights_and_a_new_learning_rate():
    rollcast.train(RUN, env="toy_envs:Match", updates=5, run_dir="strong")

    def exploit(run):
        run.policies.load("default", "strong")
        run.policies.configure(lr=0)

    settings = {"env": "toy_envs:Match", "seed": 1, "callbacks": [Script({2: exploit})]}
    rollcast.train(RUN | settings, updates=5, run_dir="weak")
    assert same(model_of("weak", "default"), model_of("strong", "default"))

    rollcast.train(callbacks=[], updates=7, run_dir="weak", resume=True)
    assert same(model_of("weak", "default"), model_of("strong", "default"))

    rollcast.train(algo={"lr": 0.02}, updates=9, run_dir="weak", resume=True)
    assert not same(model_of("weak", "default"), model_of("strong", "default"))


def test_a_change_that_comes_after_training_is_reported_as_not_made():
    class Late(rollcast.Callback):
        def on_evaluation(self, run):
            run.policies.configure(lr=0.5)

    settings = {"env": "toy_envs:Match", "eval": {"every_steps": 10**6}, "callbacks": [Late()]}
    summary = rollcast.train(RUN | settings, updates=2)
    assert "changes to the policies are not made" in (summary.run_dir / "log.txt").read_text()


def load_another_model(run):
    snapshot = run.policies.snapshot("player")
    weights = {key: np.zeros(7) for key in snapshot.weights}
    run.policies.load("opponent", rollcast.PolicySnapshot(snapshot.spaces, weights))


@cases(
    ("mistake", "message"),
    {
        "policy": (lambda run: run.policies.snapshot("rival"), "No agent has had .*'rival'"),
        "model": (load_another_model, "opponent has another model"),
        "key": (lambda run: run.policies.configure("player", epochs=3), "Only lr, .* not epochs"),
        "value": (lambda run: run.policies.configure("player", lr=-1), "lr cannot be -1"),
    },
)
def test_a_mistake_is_named_when_it_is_made(mistake, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.train(TWINS, callbacks=[Script({1: mistake})], updates=3)
