"""Large observations and actions are handled in less memory, with the same results."""

import numpy as np
import pytest
import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.core.batch import make_batch
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.models import actor_critic as actor_critics
from rollcast_learner.models import preprocessing
from rollcast_learner.models.acting import example_inputs
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.sizes import network_size
from rollcast_learner.models.standard import actor_critic
from support.cases import cases
from support.harness import CPU, make_trainer
from support.strategies import box, choice

MIXED = (
    choice(3000, "observation/a", low=5, stack=2),
    box(3, name="observation/b"),
    choice(4, "observation/c", (2,)),
)


def gradients(module, loss):
    module.zero_grad()
    loss.backward()
    return torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None])


@cases("observation", {"mixed": MIXED, "one discrete": (choice(2000, "observation"),)})
def test_an_embedding_has_the_weights_and_results_of_a_one_hot_layer(observation, monkeypatch):
    spaces = Spaces(observation, (choice(3),))
    embedded = actor_critic(spaces, ModelConfig())
    monkeypatch.setattr(preprocessing, "_MANY_CHOICES", 10**9)
    one_hot = actor_critic(spaces, ModelConfig())
    one_hot.load_state_dict(embedded.state_dict())

    inputs = example_inputs(embedded.contract, 5)
    inputs[observation[0].name][:2] = [[1999], [-1]] if observation is MIXED else [1999, 2000]
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    assert embedded.features(tensors).indices.shape[1] <= 4
    assert one_hot.features(tensors).vector.shape[1] >= 2000
    ours, theirs = (module.step(tensors)[0] for module in (embedded, one_hot))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradients(embedded, ours.sum()), gradients(one_hot, theirs.sum()))
    torch.testing.assert_close(embedded.encode(tensors), one_hot.encode(tensors))

    exported = OnnxRunner(export_graph(embedded), embedded.contract)
    exported.load(embedded.copy_weights())
    expected = one_hot.act(tensors)["extra/log_prob"].detach().numpy()
    assert exported.act(inputs)["extra/log_prob"] == pytest.approx(expected, abs=1e-5)


def test_ddpgs_critic_reads_an_embedded_observation_as_one_hot():
    policy = make_trainer(
        Spaces(MIXED, (box(1, name="action"),)), {"name": "ddpg"}
    ).algorithm.policy
    tensors = {name: torch.from_numpy(a) for name, a in example_inputs(policy.contract, 5).items()}
    expected = policy.features.vector(tensors)
    assert torch.equal(policy.critics.encoder(policy.features(tensors)), expected)


@cases("model", {"plain": {}, "gru": {"recurrent": "gru", "recurrent_size": 8}})
def test_many_actions_in_parts_give_the_same_prediction(model, monkeypatch):
    module = actor_critic(Spaces((box(3),), (choice(500),), masked=True), ModelConfig(**model))
    rows = make_batch(example_unroll(module, 4, 6, 0), module.contract, CPU).rows

    def predict():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            policy, *results = module.predict(rows)
            results.append(policy.entropy())
        logits = sum(tensor.shape[:2] == (4, 6) and tensor.numel() >= 12_000 for tensor in kept)
        return logits, results, gradients(module, sum(result.sum() for result in results))

    whole = predict()
    monkeypatch.setattr(actor_critics, "MAX_LOGITS", 4000)
    parts = predict()
    assert whole[0] > parts[0] == 0
    torch.testing.assert_close(parts[1:], whole[1:], atol=1e-4, rtol=1e-4)


@cases(
    ("observation", "model"),
    {
        "mlp": (MIXED, {"hidden": [7, 9]}),
        "layer norm": (MIXED, {"hidden": [7, 9], "value_layer_norm": True}),
        "lstm": (MIXED, {"recurrent": "lstm", "recurrent_size": 8, "feed_action_reward": True}),
        "nature cnn": ((box(40, 44, 3, dtype=np.uint8, high=255),), {}),
        "resnet": ((box(2, 17, 21),), {"cnn": "resnet"}),
        "image and vector": (
            (box(2, 27, 30, name="observation/d"), *MIXED),
            {"shared_trunk": False},
        ),
    },
)
def test_parameters_are_counted_without_building_them(observation, model):
    spaces = Spaces(observation, (choice(5, "action/a"), box(2, name="action/b")))
    built = actor_critic(spaces, ModelConfig(**model))
    counted = network_size(spaces, ModelConfig(**model)).parameters
    assert counted == sum(parameter.numel() for parameter in built.parameters())
