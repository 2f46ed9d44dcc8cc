"""Every algorithm with real actors: both kinds of inference, a resume, evaluation and export."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rollcast
import toy_envs
import toy_transforms
from rollcast import plot
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.paths import EXAMPLES, STORED_RUNS
from support.processes import metrics_of, summary_of
from support.replays import saved_rows

SMALL = {"envs": 4, "model": {"hidden": [16]}, "seed": 0, "metrics_port": 0, "run_dir": "run"}
FAST = {"unroll_length": 4, "batch_size": 64, "gamma": 0.5, "lr": 0.01}
REPLAY = {"warmup": 200, "ratio": 1 / 32, "batch_size": 64, "save": True}
TD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.2}


def train_and_resume(env, algo, then=None):
    """Under local inference, and then central. Returns the last metrics of each."""
    rollcast.train(env=env, algo=FAST | algo, inference="local", actors=2, steps=4000, **SMALL)
    before = metrics_of("run")[-1]
    rollcast.train(run_dir="run", resume=True, inference="central", actors=1, steps=5000, algo=then)
    assert summary_of("run")["inference"] == "central"
    assert rollcast.evaluate("run", 16).mean_return > 8

    policy = rollcast.load_policy("run")
    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    inputs = {i.name: np.zeros((2, *i.shape[1:]), "f4") for i in session.get_inputs()}
    assert "state/noise" not in inputs
    inputs["observation"] = np.float32([[-0.5], [0.5]])
    (actions,) = session.run(["action"], inputs)
    np.testing.assert_allclose(
        actions, [policy.reset() or policy(row) for row in inputs["observation"]], rtol=1e-5
    )
    return before, metrics_of("run")[-1]


def test_a3c_on_whole_episodes():
    for metrics in train_and_resume("toy_envs:Match", {"name": "a3c", "whole_episodes": True}):
        assert metrics["whole_share"] == 1


@pytest.mark.parametrize("name", ["nstep-q", "sarsa"])
def test_epsilon_goes_on_from_where_it_was(name):
    algo = {"name": name, "epsilon_over": 1, "final_epsilon": 0}
    before, after = train_and_resume("toy_envs:Match", algo, {"initial_epsilon": 0.9})
    # Begun anew, it would have ended at 0.7. The newest batch is a few updates old.
    assert before["epsilon"] < 0.3 and after["epsilon"] < 0.3
    assert rollcast.evaluate("run", 16, stochastic=True).mean_return == 10


@cases(
    ("env", "algo"),
    {
        "double q": ("Match", {"name": "q", "double": True}),
        "ddpg": ("MatchQuantity", {"name": "ddpg", **TD3}),
        "td3": ("MatchQuantity", {"name": "td3"}),
        "sac": ("MatchQuantity", {"name": "sac", "policy_delay": 1}),
    },
)
def test_replay_holds_its_ratio_and_goes_on_after_a_resume(env, algo):
    settling = {"start": 0.01, "end": 0}  # At a constant rate, a continuous action never settles.
    algo = algo | {"replay": REPLAY | {"ratio": 1 / 8}, "lr": settling}
    for metrics in train_and_resume(f"toy_envs:{env}", algo):
        assert metrics["replay_ratio"] == pytest.approx(1 / 8, rel=0.05)
        assert metrics["replay_steps"] == metrics["steps"]
    greedy, noisy = (rollcast.evaluate("run", 32, stochastic=s).mean_return for s in (False, True))
    assert noisy < greedy

    for file in Path("run").glob("checkpoints/*/data-0-rank-0.safetensors"):
        file.unlink()
    assert rollcast.evaluate("run", 32).mean_return == greedy
    with pytest.raises(rollcast.RollcastError, match="damaged"):
        find_checkpoint("run", with_data=True)


@pytest.mark.parametrize("name", ["dqn", "r2d2", "sac"])
def test_discrete_actions_are_learned_from_replay(name):
    replay = REPLAY | {"sequence_length": 4, "burn_in": 2}
    for metrics in train_and_resume("toy_envs:Match", {"name": name, "replay": replay}):
        assert metrics["replay_steps"] == metrics["steps"]


def test_rudder_reports_the_envs_own_returns_and_is_plotted():
    algo = {"name": "impala", "rudder": {"steps": 1}}
    for metrics in train_and_resume("toy_envs:Match", algo, {"rudder": {"weight": 0.4}}):
        assert 0 <= metrics["rudder_quality"] <= 1
        assert metrics["rudder_error"] >= 0 and metrics["rudder_loss"] >= 0
    returns = np.loadtxt("run/episodes.csv", delimiter=",", skiprows=1, usecols=3)
    assert set(returns) <= set(range(11))
    plot(["run"], Path("rewards.svg"), "steps", "rewards")
    assert "redistributed" in Path("rewards.svg").read_text()
    with pytest.raises(rollcast.UsageError, match=r"algo\.rudder"):
        rollcast.train(run_dir="run", resume=True, steps=6000, algo={"rudder": False})
    stored = STORED_RUNS / "format-1"
    with pytest.raises(rollcast.UsageError, match="has no redistributed episode"):
        plot([str(stored)], Path("rewards.svg"), "steps", "rewards")


def test_replay_and_rudder_side_by_side_for_agents_that_come_and_go():
    dogs = {"agents": "dog_*", "algo": FAST | {"name": "impala", "rudder": {"steps": 1}}}
    algo = FAST | {"name": "nstep-q", "replay": REPLAY}
    rollcast.train(env="toy_agents:Crowd", algo=algo, policies={"dogs": dogs}, steps=5000, **SMALL)
    metrics = metrics_of("run")[-1]
    assert metrics["replay_steps/default"] == metrics["policy_steps/default"]
    assert metrics["replay_ratio/default"] == pytest.approx(1 / 32, rel=0.05)
    assert metrics["whole_share/dogs"] > 0 and metrics["rudder_error/dogs"] >= 0
    saved = find_checkpoint("run", with_data=True).policies
    assert saved_rows(saved["default"].data[0]) and "lessons/facts" in saved["dogs"].data[0]


def test_an_algorithm_of_ones_own(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "reinforce.py", "Mine.py")
    _, after = train_and_resume("toy_envs:Match", {"name": "Mine.py:Reinforce", "return_scale": 1})
    assert after["algo_mean_advantage"] is not None
    monkeypatch.chdir("run")
    assert rollcast.evaluate(tmp_path / "run").mean_return > 8


def test_a_buffer_of_ones_own_goes_on_after_a_resume():
    algo = {"name": f"{EXAMPLES}/prioritized_replay.py:PrioritizedQ", "batches_per_update": 2}
    for metrics in train_and_resume("toy_envs:Match", algo):
        assert metrics["algo_stored_sequences"] == 16 * metrics["updates"]


def test_a_transform_of_ones_own_goes_on_after_a_resume_and_is_not_needed_to_play():
    shutil.copy(EXAMPLES / "rnd.py", "novelty.py")
    algo = {"epochs": 2, "transforms": [{"novelty.py:RND": {"weight": 0.01}}]}
    _, after = train_and_resume("toy_envs:Match", algo)
    saved = find_checkpoint("run").policies["default"]
    assert saved.tensors["transform_0.optimizer.steps"] == saved.updates
    assert after["algo_rnd_error"] >= 0 and after["mean_return"] <= 10
    with pytest.raises(rollcast.UsageError, match=r"algo.transforms: \['RND'\], so it cannot"):
        rollcast.train(run_dir="run", resume=True, steps=6000, algo={"transforms": []})
    Path("novelty.py").unlink()
    assert rollcast.evaluate("run", 16).mean_return > 8


def test_a_transform_may_be_given_as_a_class():
    algo = FAST | {"gamma": 0, "transforms": [partial(toy_transforms.Affine, times=-1)]}
    rollcast.train(env="toy_envs:Match", algo=algo, actors=1, steps=1500, **SMALL)
    assert rollcast.evaluate("run", 16).mean_return < 2


@cases(
    ("algo", "message"),
    {
        "no module": ("nowhere:Mine", "There is no module 'nowhere'"),
        "no algorithm": ("toy_envs:Match", "should be a subclass of rollcast.Algorithm"),
        "abstract": ("rollcast:Algorithm", "should define __init__ and update"),
        "typo in own key": (
            {"name": f"{EXAMPLES}/reinforce.py:Reinforce", "retrun_scale": 1},
            "mean algo.return_sc",
        ),
        "transform without a module": ({"transforms": "RND"}, "each is module:Class"),
        "typo in replay": (
            {"name": "q", "replay": {"capcity": 5}},
            "Did you mean algo.replay.capacity",
        ),
        "warmup over capacity": (
            {"name": "q", "replay": {"capacity": 5}},
            r"warmup \(1000\) should be at most capacity",
        ),
        "replay for sarsa": (
            {"name": "sarsa", "replay": True},
            "It belongs to q, and this run uses sarsa",
        ),
        "rudder for a3c": (
            {"name": "a3c", "rudder": True},
            "It belongs to ppo, and this run uses a3c",
        ),
        "epsilon over 1": (
            {"name": "q", "final_epsilon": 2},
            "final_epsilon.* should be less than or equal to 1",
        ),
        "ddpg without replay": (
            {"name": "ddpg", "replay": False},
            "algo.replay should not be true or false",
        ),
        "discrete ddpg": (
            "ddpg",
            "These algorithms fit: ppo, impala, a3c, q, nstep-q, sarsa, dqn, r2d2, sac",
        ),
    },
)
def test_mistakes_are_refused_before_anything_is_written(algo, message):
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(env=toy_envs.Match, algo=algo, **SMALL)
    assert not Path("run/config.yaml").exists()
