"""`export --unity`, against what Unity's loader expects and the policy's own actions."""

from collections import Counter

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from rollcast_common.data.gym_spaces import find_leaves
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.models.acting import TorchPolicy
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.export.unity import unity_onnx
from rollcast_learner.models.standard import actor_critic
from support.harness import CPU

VECTOR = gym.spaces.Box(-np.inf, np.inf, (5,))
CAMERA, GRID = (gym.spaces.Box(0, 255, shape, np.uint8) for shape in [(3, 36, 40), (2, 6, 8)])


@pytest.fixture
def exporter(exporter):
    if exporter == "torch.export":
        # Earlier ones cannot convert that exporter's graph to Unity's opset.
        pytest.importorskip("onnx", minversion="1.24")
    return exporter


def leaves(parts, name):
    return tuple(leaf for leaf, _ in find_leaves(gym.spaces.Dict(list(parts.items())), name))


def policy_for(sensors, continuous, branches, algo=None, **model):
    actions = {"continuous": gym.spaces.Box(-1, 1, (continuous,))} if continuous else {}
    actions |= {"discrete": gym.spaces.MultiDiscrete(branches)} if branches else {}
    seen = {f"obs_{index}": sensor for index, sensor in enumerate(sensors)}
    spaces = Spaces(leaves(seen, "observation"), leaves(actions, "action"), bool(branches))
    torch.manual_seed(0)
    config = Config(algo=algo or "a3c", model={"hidden": [16], **model})
    policy = build_algorithm(config.algo, config.model, spaces, CPU).policy
    with torch.no_grad():  # As after training: firm choices, and statistics in the normalisers.
        network = {"sac": "backbone", "r2d2": "network"}.get(algo)
        network = getattr(policy, network) if network else policy
        (policy.actor[-1] if algo in ("sac", "td3") else network.policy_head).weight *= 100
        rows = {leaf.name: torch.rand(9, *leaf.shape) * 200 for leaf in spaces.observation}
        network.features.observe(rows, torch.ones(9, dtype=torch.bool))
    return policy


@pytest.mark.parametrize(
    ("sensors", "continuous", "branches", "model", "memory"),
    [
        pytest.param([VECTOR] * 11, 2, [], {}, 0, id="vectors"),
        pytest.param([CAMERA, GRID], 0, [4], {}, 0, id="images"),
        pytest.param([GRID, VECTOR], 2, [3, 2, 4], {"recurrent": "lstm"}, 16, id="hybrid lstm"),
        pytest.param([VECTOR], 0, [3, 3], {"recurrent": "gru"}, 16, id="gru"),
        pytest.param([VECTOR], 2, [], {"encoder": "toy_models:FirstSensor"}, 0, id="own encoder"),
        pytest.param([GRID, VECTOR], 2, [3, 2], {"algo": "sac", "recurrent": "gru"}, 8, id="sac"),
        pytest.param([VECTOR], 0, [3, 2], {"algo": "r2d2"}, 16, id="r2d2"),
        pytest.param([VECTOR], 2, [], {"algo": "td3"}, 0, id="td3"),
    ],
)
def test_the_file_has_unitys_tensors_and_acts_as_the_policy(
    exporter, sensors, continuous, branches, model, memory
):
    policy = policy_for(sensors, continuous, branches, recurrent_size=8, **model)
    file = onnx.load_from_string(content := unity_onnx(policy))
    onnx.checker.check_model(file, full_check=True)
    assert [opset.version for opset in file.opset_import] == [9 if exporter == "tracing" else 15]

    inputs = {f"obs_{index}": ["batch", *sensor.shape] for index, sensor in enumerate(sensors)}
    constants, outputs = {"version_number": [3.0], "memory_size": [memory]}, {}
    if continuous:
        constants["continuous_action_output_shape"] = [continuous]
        outputs["continuous_actions"] = ["batch", continuous]
    if branches:
        constants["discrete_action_output_shape"] = [branches]
        inputs["action_masks"] = ["batch", sum(branches)]
        outputs["discrete_actions"] = ["batch", len(branches)]
    outputs |= {f"deterministic_{name}": shape for name, shape in outputs.items()}
    if memory:
        inputs["recurrent_in"] = outputs["recurrent_out"] = ["batch", 1, memory]
    outputs |= {name: list(np.shape(value)) for name, value in constants.items()}
    session = onnxruntime.InferenceSession(content)
    assert {entry.name: entry.shape for entry in session.get_inputs()} == inputs
    assert {entry.name: entry.shape for entry in session.get_outputs()} == outputs
    for entry in session.get_inputs() + session.get_outputs():
        assert entry.type == f"tensor({'int64' if 'discrete_actions' in entry.name else 'float'})"
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in file.graph.initializer}
    assert {name: stored[name].tolist() for name in constants} == constants
    # The network runs once for both kinds of action.
    convolutions = sum(isinstance(layer, torch.nn.Conv2d) for layer in policy.modules())
    assert [node.op_type for node in file.graph.node].count("Conv") == convolutions
    products = [node for node in file.graph.node if node.op_type in ("Gemm", "MatMul")]
    assert max(Counter(node.input[1] for node in products).values()) == 1
    # Unity's importer folds all that follows from constants and shapes, even a random draw.
    varying = set(inputs)
    for node in file.graph.node:
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(node.output)
    draws = [node for node in file.graph.node if "Random" in node.op_type]
    assert len(draws) == bool(continuous) + bool(branches)
    assert all(node.output[0] in varying for node in draws)

    chance, rows, contract = np.random.default_rng(0), 7, policy.contract
    ours = {spec.name: spec.zeros(rows) for spec in contract.inputs}
    theirs = {"recurrent_in": np.zeros((rows, 1, memory), np.float32)} if memory else {}
    runner = TorchPolicy(policy)
    for _ in range(4):
        for index, sensor in enumerate(sensors):
            seen = chance.uniform(0, 255, (rows, *sensor.shape)).astype(sensor.dtype)
            ours[f"observation/obs_{index}"] = seen
            theirs[f"obs_{index}"] = seen if sensor is VECTOR else (seen / 255).astype(np.float32)
        if branches:
            forbidden = [
                np.arange(size) == chance.integers(size, size=(rows, 1)) for size in branches
            ]
            ours["mask"] = ~np.concatenate(forbidden, axis=1)
            theirs["action_masks"] = ours["mask"].astype(np.float32)
        expected = runner.act(ours)
        actual = dict(zip(outputs, session.run(list(outputs), theirs), strict=True))
        for leaf in contract.spaces.action:
            name = f"deterministic_{leaf.name.removeprefix('action/')}_actions"
            np.testing.assert_allclose(actual[name], expected[leaf.name], atol=1e-4)
        ours |= {spec.name: expected[f"next_{spec.name}"] for spec in contract.state}
        theirs |= {"recurrent_in": actual["recurrent_out"]} if memory else {}


def test_the_graph_samples_from_the_policys_distribution_within_mask_and_bounds(exporter):
    policy, rows = policy_for([VECTOR], 1, [3, 2], initial_log_std=-1), 20_000
    with torch.no_grad():
        policy.policy_head.weight *= 0
        policy.policy_head.bias[:] = torch.tensor([1, 5, 3, 1, 1, np.e**0.2]).log()
    feed = {
        "obs_0": np.zeros((rows, 5), np.float32),
        "action_masks": np.tile(np.float32([1, 0, 1, 1, 1]), (rows, 1)),
    }
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(unity_onnx(policy))
    aims, choices = session.run(["continuous_actions", "discrete_actions"], feed)
    shares = np.bincount(choices[:, 0] * 2 + choices[:, 1]) / rows
    assert shares == pytest.approx([1 / 8, 1 / 8, 0, 0, 3 / 8, 3 / 8], abs=0.02) and not shares[2]
    assert np.quantile(aims, [0.16, 0.5, 1]) == pytest.approx([0.2 - 1 / np.e, 0.2, 1], abs=0.02)


def test_a_policy_that_unity_cannot_feed_is_refused():
    with pytest.raises(UsageError, match="feed_action_reward"):
        unity_onnx(policy_for([VECTOR], 1, [], recurrent="gru", feed_action_reward=True))
    spaces = Spaces(leaves({"x": VECTOR}, "observation"), leaves({"y": VECTOR}, "action"))
    with pytest.raises(UsageError, match="trained on a Unity env"):
        unity_onnx(actor_critic(spaces, ModelConfig()))
