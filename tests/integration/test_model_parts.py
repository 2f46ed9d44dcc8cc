"""Algorithms and networks that are built outside the package, from public names alone."""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import rollcast
from support.paths import EXAMPLES

SEEDED = {"sync": True, "actors": 1, "envs": 8, "seed": 0, "metrics_port": 0}
PRIVILEGED = f"{EXAMPLES}/privileged_critic.py:PrivilegedPPO"


def test_a_copy_of_ddpg_that_imports_only_rollcast_learns_the_same_weights():
    source = Path(inspect.getfile(rollcast.DDPG)).read_text(encoding="utf-8")
    source, imports = re.subn(r"from rollcast_[\w.]+ import", "from rollcast import", source)
    assert imports and "rollcast_" not in source
    Path("my_ddpg.py").write_text(source, encoding="utf-8")

    def train(name, run_dir):
        algo = {"name": name, "replay": {"warmup": 128, "ratio": 1 / 8}, "twin_critics": True}
        return rollcast.train(SEEDED, env="Pendulum-v1", algo=algo, updates=4, run_dir=run_dir)

    built_in, copied = train("ddpg", "built-in"), train("my_ddpg.py:DDPG", "copied")
    assert copied.weights_sha256 == built_in.weights_sha256
    # The weights have changed from their first values, or else any two runs would agree.
    assert json.loads(Path("copied/metrics.jsonl").read_text().splitlines()[-1])["grad_norm"] > 0


def test_soft_actor_critic_can_be_written_and_learns():
    algo = {"name": "toy_algorithms:SoftActorCritic", "unroll_length": 4, "batch_size": 64}
    algo |= {"gamma": 0.5, "lr": 0.01}
    summary = rollcast.train(
        SEEDED, env="toy_envs:MatchQuantity", algo=algo, steps=3000, run_dir="run"
    )
    assert summary.inference == "local"
    assert rollcast.evaluate("run").mean_return > 8


def test_only_the_critic_of_the_example_needs_the_privileged_state():
    env = f"{EXAMPLES}/privileged_env.py:NoisyCartPole"
    summary = rollcast.train(SEEDED, env=env, algo=PRIVILEGED, steps=15_000, run_dir="run")
    assert summary.inference == "local"
    assert rollcast.evaluate("run").mean_return > 100

    policy = rollcast.load_policy("run")
    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [entry.name for entry in session.get_inputs()] == ["observation/sensors"]
    assert not any("critic" in weight.name for weight in onnx.load("policy.onnx").graph.initializer)
    sensors = np.random.default_rng(0).normal(0, 0.2, (20, 4)).astype(np.float32)
    (actions,) = session.run(["action"], {"observation/sensors": sensors})
    assert actions.tolist() == [policy({"sensors": row}) for row in sensors]
    assert set(actions) == {0, 1}


def test_a_missing_key_for_the_critic_is_named():
    with pytest.raises(rollcast.UsageError, match="no key 'state' for the critic"):
        rollcast.train(SEEDED, env="CartPole-v1", algo=PRIVILEGED, updates=1)
