"""Loading, playing and exporting the policy of a finished run."""

import json

import av
import numpy as np
import onnxruntime as ort
import pytest

import rollcast
import toy_envs
import toy_models

MEMORY = {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True}
QUICK = {"unroll_length": 16, "batch_size": 256, "gamma": 0.5, "epochs": 4, "lr": 5e-3}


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


def test_eval_and_export_work_from_the_command_line(start):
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


def test_mistakes_in_loading_or_evaluating_a_run_are_explained():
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


def test_a_model_from_a_notebook_is_passed_again():
    class Mine(toy_models.Encoder):
        pass

    run = rollcast.train(env="toy_envs:Match", model={"encoder": Mine}, updates=1, actors=1).run_dir
    with pytest.raises(rollcast.UsageError, match="Pass it again"):
        rollcast.load_policy(run)
    assert rollcast.evaluate(run, 1, model=Mine).lengths == [10]
