"""The exported graph acts as the torch module does, with either of torch's exporters."""

from functools import partial

import onnx
import onnxruntime
import pytest
import torch

import toy_envs
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.models.acting import TorchPolicy, example_inputs
from rollcast_learner.models.export.acting_graph import export_graph, standalone_onnx
from rollcast_learner.models.export.converter import ExportError
from support.cases import cases
from support.harness import AlgorithmHarness

FED_LSTM = {"recurrent": "lstm", "recurrent_size": 8, "feed_action_reward": True}


@pytest.mark.parametrize("env", [toy_envs.Match, toy_envs.MatchQuantity, toy_envs.MatchImage])
def test_the_graph_follows_new_weights_at_any_batch_size(env):
    harness = AlgorithmHarness(env)
    reference = TorchPolicy(harness.module)
    for rows in (1, 5, 1):
        harness.train(1)
        inputs = example_inputs(harness.module.contract, rows)
        for policy in (harness.policy, reference):
            policy.load(harness.module.copy_weights())
        torch.testing.assert_close(
            harness.policy.act(inputs), reference.act(inputs), atol=1e-4, rtol=1e-4
        )


def test_this_torch_still_has_the_tracing_exporter():
    """Once it fails, every start takes seconds longer. Say so in the docs, and drop the tracing."""
    graph = export_graph(AlgorithmHarness(toy_envs.Match).module)
    assert onnx.load_from_string(graph.onnx).opset_import[0].version == 17


@cases(
    ("env", "algorithm", "model"),
    {
        "mlp": (toy_envs.Match, "ppo", {}),
        "large cnn": (partial(toy_envs.Cue, observation="(64, 64, 3)"), "ppo", {}),
        "resnet": (partial(toy_envs.Cue, observation="(7, 7, 3)"), "ppo", {"cnn": "resnet"}),
        "lstm": (toy_envs.Recall, "ppo", FED_LSTM),
        "masked gru": (toy_envs.Masked, "ppo", {"recurrent": "gru", "recurrent_size": 8}),
        "hybrid": (partial(toy_envs.Cue, observation="nested", action="nested"), "ppo", {}),
        "own model": (toy_envs.Recall, "ppo", {"custom": "toy_models:Elman"}),
        "own encoder": (toy_envs.Match, "ppo", {"encoder": "toy_models:Encoder"}),
        "masked q": (toy_envs.Masked, "q", {}),
        "ddpg": (toy_envs.MatchQuantity, "ddpg", {}),
        "sac": (partial(toy_envs.Cue, observation="nested", action="nested"), "sac", FED_LSTM),
    },
)
def test_without_tracing_actors_get_a_graph_of_the_same_kind(request, env, algorithm, model):
    module = AlgorithmHarness(env, algorithm, model).module
    traced = export_graph(module)
    request.getfixturevalue("no_tracing_exporter")
    graph = export_graph(module)
    assert set(graph.weights) == set(traced.weights)
    assert graph.constant_weights == traced.constant_weights
    # ONNX Runtime 1.20, the oldest that actors may have, reads up to IR version 10 and opset 21.
    file = onnx.load_from_string(graph.onnx)
    assert file.ir_version <= 10
    assert [(opset.domain, opset.version) for opset in file.opset_import] == [("", 18)]
    assert b".py" not in graph.onnx

    runner = OnnxRunner(graph, module.contract)
    for rows in (1, 5):
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += 0.01 * torch.randn_like(parameter)
        runner.load(module.copy_weights())
        inputs = example_inputs(module.contract, rows)
        expected = TorchPolicy(module).act(inputs)
        actual = runner.act(inputs)
        torch.testing.assert_close(actual, {k: expected[k] for k in actual}, atol=1e-4, rtol=1e-3)


@cases(
    ("stochastic", "noise"),
    {"greedy": (False, set()), "stochastic": (True, {"noise/uniform", "noise/normal"})},
)
def test_a_standalone_file_takes_only_what_the_policy_needs(exporter, stochastic, noise):
    env = partial(toy_envs.Cue, action="nested")
    module = AlgorithmHarness(env, model={"recurrent": "gru", "shared_trunk": True}).module
    session = onnxruntime.InferenceSession(standalone_onnx(module, stochastic, {}))
    names = {entry.name for entry in session.get_inputs()}
    assert names == {"observation", "state/policy_h", *noise}
    for rows in (1, 4):
        inputs = example_inputs(module.contract, rows)
        inputs["exploration"] *= stochastic
        outputs = [entry.name for entry in session.get_outputs()]
        actual = session.run(outputs, {name: inputs[name] for name in names})
        expected = TorchPolicy(module).act(inputs)
        torch.testing.assert_close(actual, [expected[k] for k in outputs], atol=1e-4, rtol=1e-3)


def test_a_model_that_leaves_torch_is_refused(exporter):
    with pytest.raises(ExportError):
        AlgorithmHarness(toy_envs.Match, model={"encoder": "toy_models:Branching"})
