"""Every kind of space and model must learn a tiny task. The envs check each action they get."""

import pytest
import torch

import toy_envs
from lab import Lab
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.images import find_images
from rollcast_learner.models.layers import Tanh
from strategies import box_leaf

PICTURES = [str(shape) for shape in toy_envs.IMAGES]
OTHERS = [name for name in toy_envs.SPACES if name not in PICTURES]
MEMORIES = {
    "lstm": {"recurrent": "lstm", "recurrent_size": 16},
    "gru": {"recurrent": "gru", "recurrent_size": 16, "shared_trunk": True},
    "fed": {"recurrent": "lstm", "recurrent_size": 16, "feed_action_reward": True},
    "own encoder": {"recurrent": "gru", "recurrent_size": 16, "encoder": "toy_models:Encoder"},
    "own model": {"custom": "toy_models:Elman"},
}


def learns(lab, most_updates=60):
    for _ in range(most_updates):
        lab.train(1)
        if lab.mean_return() > 9:
            return True
    return False


@pytest.mark.parametrize("name", [name for name in OTHERS if name != "flags"])
def test_every_action_space(name):
    assert learns(Lab(lambda: toy_envs.Cue(action=name), gamma=0, epochs=4, lr=5e-3))


@pytest.mark.parametrize("name", OTHERS)
def test_every_observation_space(name):
    assert learns(Lab(lambda: toy_envs.Cue(observation=name), gamma=0, epochs=4))


@pytest.mark.parametrize("name", PICTURES)
def test_every_image_layout_acts_and_updates(name):
    lab = Lab(lambda: toy_envs.Cue(observation=name), epochs=1)
    assert lab.train(1)["grad_norm"] > 0
    assert ("small" if name == "(7, 7, 3)" else "nature") in next(lab.module.describe())


@pytest.mark.parametrize("cnn", ["small", "resnet"])
def test_the_other_cnns(cnn):
    lab = Lab(lambda: toy_envs.Cue(observation="(7, 7, 3)"), model={"cnn": cnn}, gamma=0, epochs=2)
    assert learns(lab)


@pytest.mark.parametrize(
    ("shape", "stack", "layout", "read"),
    [
        ((3, 64, 48), 0, "auto", (3, 64, 48)),
        ((64, 48, 3), 0, "auto", (3, 64, 48)),
        ((64, 48, 3), 2, "auto", (6, 64, 48)),
        ((84, 84), 4, "auto", (4, 84, 84)),
        ((4, 84, 84, 1), 0, "auto", (4, 84, 84)),
        ((7, 7, 20), 0, "auto", (20, 7, 7)),
        ((20, 7, 7), 0, "auto", (20, 7, 7)),
        ((7, 7, 20), 0, "channels_first", (7, 7, 20)),
        ((64, 48, 3), 0, "flat", None),
        ((5, 5), 0, "auto", None),
    ],
)
def test_how_images_are_read(shape, stack, layout, read):
    spaces = Spaces((box_leaf("observation", shape, "uint8", stack),), ())
    images = find_images(spaces, ModelConfig(image_layout=layout))
    assert [image.shape for image in images] == ([read] if read else [])


@pytest.mark.parametrize("name", ["nested", "(64, 64, 3)", "(4, 84, 84, 1)"])
def test_a_users_network_gets_the_structure_of_the_space(name):
    lab = Lab(lambda: toy_envs.Cue(observation=name), model={"normalize_observations": False})
    raw = lab.collect().rows.flat_observation()
    nested = lab.module.features.nested(raw)
    if name == "nested":
        (choice, quantity), flags = nested["a/b"], nested["c"]
        assert [part.dtype for part in (choice, quantity, flags)] == [
            torch.int64,
            *[torch.float32] * 2,
        ]
        assert torch.equal(quantity, raw["observation/a%2Fb/[1]"])
    else:
        torch.testing.assert_close(nested, raw["observation"] / 255)


@pytest.mark.parametrize("where", ["info", "observation"])
def test_masks(where):
    assert learns(Lab(lambda: toy_envs.Masked(where), gamma=0))


@pytest.mark.parametrize("name", MEMORIES)
def test_recurrent_models_remember_and_are_recomputed_exactly(name):
    """Episodes of 11 rows cross the boundaries of unrolls of 16."""
    lab = Lab(toy_envs.Recall, model=MEMORIES[name], gamma=0.5, epochs=2, minibatches=2, lr=0.01)
    assert learns(lab)
    for _ in range(3):
        rows = lab.collect().rows
        recomputed = lab.module.predict(rows).log_prob
        torch.testing.assert_close(recomputed, rows.extras["extra/log_prob"], atol=1e-5, rtol=0)


def test_a_model_without_memory_cannot_recall():
    assert not learns(Lab(toy_envs.Recall, gamma=0.5, epochs=2, lr=0.01), 30)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_cores_equal_torchs_own(kind):
    core = Lab(
        toy_envs.Match, model={"recurrent": kind, "recurrent_size": 3, "hidden": [2]}
    ).module.core
    cell = (torch.nn.LSTMCell if kind == "lstm" else torch.nn.GRUCell)(2, 3)
    # torch has the candidate before the output gate.
    order = torch.arange(12).view(4, 3)[[0, 1, 3, 2]].flatten() if kind == "lstm" else slice(None)
    for ours, side in ((core.from_input, "ih"), (core.from_state, "hh")):
        ours.weight.data, ours.bias.data = (
            getattr(cell, f"{p}_{side}")[order] for p in ("weight", "bias")
        )
    inputs, state = torch.randn(5, 2), [torch.randn(5, 3) for _ in core.state]
    hidden, _ = core.step(inputs, {spec.name: s for spec, s in zip(core.state, state, strict=True)})
    torch.testing.assert_close(
        hidden, cell(inputs, tuple(state))[0] if kind == "lstm" else cell(inputs, *state)
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"custom": "toy_models:WideValue"}, r"should return value of shape \[2\], not \[2, 1\]"),
        ({"encoder": "toy_models:Encoder", "kwargs": {"depth": 1}}, "unexpected keyword argument"),
        ({"encoder": "builtins:str"}, "should be a torch.nn.Module"),
    ],
)
def test_a_wrong_network_is_explained(model, message):
    with pytest.raises(UsageError, match=message):
        Lab(toy_envs.Match, model=model)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_the_tanh_of_large_batches_has_torchs_values_and_derivatives():
    inputs = (3 * torch.randn(1024, 64)).requires_grad_()
    assert "NumpyTanh" in Tanh()(inputs.clone()).grad_fn.name()

    def results(tanh):
        values = tanh(inputs.clone())
        [first] = torch.autograd.grad(values.sum(), inputs, create_graph=True)
        [second] = torch.autograd.grad(first.sum(), inputs)
        functional = torch.func.grad(lambda x: tanh(x.clone()).sum())(inputs)
        traced = torch.jit.trace(lambda x: tanh(x.clone()), torch.zeros(1024, 64))
        return values, first, second, functional, traced(inputs)

    torch.testing.assert_close(results(Tanh()), results(torch.tanh))
