"""Evaluation during training, and all that is done with a policy afterwards."""

import csv
import json
import shutil
import signal
from pathlib import Path

import av
import numpy as np
import onnxruntime as ort
import pytest

import rollcast
import toy_envs
import toy_models
from processes import metrics_of, sets, summary_of
from rollcast_learner.storage.format import read_checkpoint

MEMORY = {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True}
QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "epochs": 4, "lr": 5e-3}


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.slow("local")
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
    last = rows_of("run/evaluations.csv")[-1]
    assert (last["mean_return"], last["standard_error"], last["episodes"]) == ("10.0", "0.0", "20")
    assert len({row["actor"] for row in rows_of("run/episodes.csv")}) == 1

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
    assert [int(row["steps"]) for row in rows_of("run/evaluations.csv")] == [first.steps]
    # As after a kill before the first regular checkpoint.
    for folder in Path("run/checkpoints").glob("step-*"):
        shutil.rmtree(folder)
    Path("luck").write_text("0.01")
    second = rollcast.train(run_dir="run", resume=True, updates=12)
    assert second.eval_return < 1 < second.best_eval_return == first.eval_return
    assert rollcast.evaluate("run", best=True).steps == first.steps
    assert int(rows_of("run/evaluations.csv")[-1]["steps"]) == second.steps > first.steps


def test_a_resume_makes_up_for_a_final_evaluation_that_was_cut_short(start):
    env = {"id": "toy_envs:Wages", "kwargs": {"days": 500}}
    endless = sets(env=env, eval={"every_steps": 10**9, "episodes": 60_000}, algo=QUICK)
    first = start("rollcast", "train", "--updates=1", "--actors=1", "--run-dir=run", *endless)
    first.expect("Evaluating the final weights")
    first.signal(signal.SIGINT)
    first.exits()
    assert (summary_of("run")["stop_reason"], rows_of("run/evaluations.csv")) == ("interrupted", [])
    for _ in range(2):
        summary = rollcast.train(run_dir="run", resume=True, eval={"episodes": 2})
        assert (summary.stop_reason, summary.updates, summary.eval_return) == ("updates", 1, 500)
        assert len(rows_of("run/evaluations.csv")) == 1
    lines = metrics_of("run")
    assert any("policy_loss" in line for line in lines) and lines[-1]["progress"] == 1


def test_an_endless_evaluation_episode_is_cut_off():
    settings = {"every_steps": 10**9, "max_episode_steps": 7, "episodes": 1}
    summary = rollcast.train(env="toy_envs:Endless", updates=1, actors=1, eval=settings)
    assert summary.eval_return == 0
    assert rollcast.evaluate(summary.run_dir, 2).lengths == [7, 7]


def test_under_learner_the_second_actor_evaluates_and_a_newcomer_replaces_it(start):
    learner = start(
        "learner",
        "--port",
        0,
        "--metrics-port",
        0,
        "--steps",
        "1e9",
        "--set",
        "eval.every_steps=5000",
    )
    start("actor", "--learner", learner.address).expect("Stepping")
    learner.expect("Evaluation is waiting for an actor")
    evaluator = start("actor", "--learner", learner.address)
    learner.expect("Evaluation at step")
    evaluator.kill()
    learner.expect(r"Actor 2 \S+ left\.")
    start("actor", "--learner", learner.address).expect("Evaluating on")
    learner.expect(r"Actor 3 .*to evaluate[\s\S]*Evaluation at step")
    assert learner.metrics()["rollcast_eval_return"] > 0


KINDS = {
    "mlp, mean 1000": ({"id": "toy_envs:MatchQuantity", "kwargs": {"offset": 1000}}, {}),
    "cnn, stacked": ({"id": "toy_envs:MatchImage", "wrappers": [{"frame_stack": 2}]}, {}),
    "lstm": ("toy_envs:Recall", MEMORY),
    "own model": ("toy_envs:Recall", {"custom": "toy_models:Elman"}),
    "masked": ({"id": "toy_envs:Masked", "kwargs": {"where": "info"}}, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_exported_file_acts_as_the_checkpoint_does(kind):
    env, model = KINDS[kind]
    run = rollcast.train(
        env=env, model=model, algo=QUICK | {"lr": 1e-3}, updates=4, actors=1
    ).run_dir
    policy = rollcast.load_policy(run)
    policy.export("out/policy.onnx")
    session = ort.InferenceSession("out/policy.onnx")
    outputs = [output.name for output in session.get_outputs()]
    env, returns = policy.make_env(), []

    for seed in range(5):
        (observation, info), reward, ended = env.reset(seed=seed), 0.0, False
        policy.reset()
        returns.append(0)
        state = {
            i.name: np.zeros((1, *i.shape[1:]), "f4")
            for i in session.get_inputs()
            if "state/" in i.name
        }
        frames = [observation] * 2
        while not ended:
            frames = [frames[-1], observation]
            known = state | {
                "observation": np.array([frames if "stacked" in kind else observation]),
                "reward": np.float32([reward]),
                "mask": np.array([info.get("action_mask")], bool),
            }
            result = dict(
                zip(
                    outputs,
                    session.run(None, {i.name: known[i.name] for i in session.get_inputs()}),
                    strict=True,
                )
            )
            state = {name: result[f"next_{name}"] for name in state}
            action = policy(observation, reward=reward, mask=info.get("action_mask"))
            np.testing.assert_allclose(result["action"][0], action, rtol=1e-5)
            observation, reward, ended, _, info = env.step(action)
            returns[-1] += reward
    assert rollcast.evaluate(run, 5).returns == pytest.approx(returns, rel=1e-5)


def test_a_policy_gives_nested_actions_and_can_sample():
    env = {"id": "toy_envs:Cue", "kwargs": {"observation": "nested", "action": "nested"}}
    run = rollcast.train(env=env, updates=1, actors=1, inference="central").run_dir
    space = toy_envs.SPACES["nested"]
    observation = space.sample()
    for stochastic, distinct in ((False, 1), (True, 20)):
        policy = rollcast.load_policy(run, stochastic=stochastic)
        actions = [policy(observation) for _ in range(20)]
        assert all(map(space.contains, actions))
        assert min(len(set(map(str, actions))), 2) == min(distinct, 2)
    assert "input  noise/normal: float32[rows, 2]" in policy.export("policy.onnx")


def test_an_export_takes_the_parts_that_its_model_does_not_read():
    env = {"id": "toy_envs:Cue", "kwargs": {"observation": "nested"}}
    model = {"encoder": toy_models.OnePart, "kwargs": {"key": "c"}}
    run = rollcast.train(env=env, model=model, algo=QUICK, updates=1, actors=1).run_dir
    rollcast.load_policy(run).export("policy.onnx")
    rows = {
        "observation/a%2Fb/[0]": np.zeros(3, np.int64),
        "observation/a%2Fb/[1]": np.zeros((3, 2), np.float32),
        "observation/c": np.ones((3, 2), np.int8),
    }
    assert len(ort.InferenceSession("policy.onnx").run(["action"], rows)[0]) == 3


def test_a_model_that_does_not_export_runs_centrally():
    settings = {"env": toy_envs.Match, "model": {"encoder": toy_models.Branching}, "actors": 1}
    summary = rollcast.train(**settings, stop_at=9, seed=0, steps=100_000)
    assert (summary.inference, summary.stop_reason) == ("central", "stop_at")
    assert rollcast.evaluate(summary.run_dir).mean_return == 10
    with pytest.raises(rollcast.RollcastError, match="does not export"):
        rollcast.load_policy(summary.run_dir).export("policy.onnx")
    with pytest.raises(rollcast.UsageError, match="Use --inference central"):
        rollcast.train(**settings, inference="local")


def test_the_commands(start):
    rollcast.train(env="toy_envs:Recall", updates=1, actors=1, run_dir="run")
    words = ("rollcast", "eval", "run", "--episodes", 2)
    report = json.loads(start(*words, "--json", "--video", "a b/play.mp4").exits(0))
    assert (report["episodes"], report["mean_return"]) == (2, np.mean(report["returns"]))
    assert "over 2 episodes" in start(
        *words, "--render", "--video", "play.gif", env={"SDL_VIDEODRIVER": "dummy"}
    ).exits(0)
    for file in ("a b/play.mp4", "play.gif"):
        with av.open(file) as video:
            brightness = [
                frame.to_ndarray(format="rgb24").mean() for frame in video.decode(video=0)
            ]
        assert brightness == pytest.approx([*range(0, 200, 20)] * 2, abs=25)
    assert "output action: int64[rows]" in start(
        "rollcast", "export", "run", "--out", "p.onnx"
    ).exits(0)


def test_mistakes_after_training():
    with pytest.raises(rollcast.UsageError, match="no checkpoint in nowhere"):
        rollcast.load_policy("nowhere")
    rollcast.train(env="toy_envs:Match", updates=1, actors=1, run_dir="run")
    for options, message in [
        ({"best": True}, "no best checkpoint"),
        ({"video": "play.avi"}, r"end in \.mp4 or \.gif"),
        ({"env": "CartPole-v1"}, "spaces differ"),
    ]:
        with pytest.raises(rollcast.UsageError, match=message):
            rollcast.evaluate("run", **options)


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ("doorkey", 0, ["channels_last, 3 channel(s) of 7x7, by the small CNN", "steps/s"]),
        ("CartPole-v1", 0, ["observation: box float32[4]", "No problems found"]),
        ("toy_envs:Sloppy", 0, ["leaves its space at step 0", "super().reset(seed=seed)"]),
        ("toy_envs:PaysNaN", 1, ["reward is NaN"]),
        ("toy_envs:Crashes", 1, ["the simulator is on fire"]),
    ],
)
def test_check_env(env, status, words, capsys):
    from rollcast.checking import check, config_for

    assert check(config_for(env, []), seconds=0) == status
    output = capsys.readouterr().out
    assert [word for word in words if word not in output] == []


def test_ctrl_c_ends_a_check_without_a_traceback(start):
    check = start(
        "rollcast", "check-env", "CartPole-v1", "--seconds", 1000, env={"PYTHONUNBUFFERED": "1"}
    )
    check.expect("parameters")
    check.signal(signal.SIGINT)
    assert "Traceback" not in check.exits(130)


def test_a_model_from_a_notebook_is_passed_again():
    class Mine(toy_models.Encoder):
        pass

    run = rollcast.train(env="toy_envs:Match", model={"encoder": Mine}, updates=1, actors=1).run_dir
    with pytest.raises(rollcast.UsageError, match="Pass it again"):
        rollcast.load_policy(run)
    assert rollcast.evaluate(run, 1, model=Mine).lengths == [10]
