"""How models read images and nested spaces, and their recurrent cells and activations."""

import pytest
import torch

import toy_envs
from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.layers import Tanh
from rollcast_learner.models.preprocessing import find_images
from support.cases import cases
from support.harness import AlgorithmHarness
from support.strategies import box_leaf

PICTURES = [str(shape) for shape in toy_envs.IMAGES]


@pytest.mark.parametrize("name", PICTURES)
def test_every_image_layout_acts_and_updates(name):
    harness = AlgorithmHarness(lambda: toy_envs.Cue(observation=name), epochs=1)
    assert harness.train(1)["grad_norm"] > 0
    assert ("small" if name == "(7, 7, 3)" else "nature") in next(harness.module.describe())


@cases(
    ("shape", "stack", "layout", "read"),
    {
        "channels first": ((3, 64, 48), 0, "auto", (3, 64, 48)),
        "channels last": ((64, 48, 3), 0, "auto", (3, 64, 48)),
        "stacked colour": ((64, 48, 3), 2, "auto", (6, 64, 48)),
        "stacked grey": ((84, 84), 4, "auto", (4, 84, 84)),
        "stack with one channel": ((4, 84, 84, 1), 0, "auto", (4, 84, 84)),
        "many channels last": ((7, 7, 20), 0, "auto", (20, 7, 7)),
        "many channels first": ((20, 7, 7), 0, "auto", (20, 7, 7)),
        "layout given": ((7, 7, 20), 0, "channels_first", (7, 7, 20)),
        "flat given": ((64, 48, 3), 0, "flat", None),
        "small matrix": ((5, 5), 0, "auto", None),
    },
)
def test_how_images_are_read(shape, stack, layout, read):
    spaces = Spaces((box_leaf("observation", shape, "uint8", stack),), ())
    images = find_images(spaces, ModelConfig(image_layout=layout))
    assert [image.shape for image in images] == ([read] if read else [])


@pytest.mark.parametrize("name", ["nested", "(64, 64, 3)", "(4, 84, 84, 1)"])
def test_a_users_network_gets_the_structure_of_the_space(name):
    harness = AlgorithmHarness(
        lambda: toy_envs.Cue(observation=name), model={"normalize_observations": False}
    )
    raw = harness.collect().rows.flat_observation()
    nested = harness.module.features.nested(raw)
    if name == "nested":
        (choice, quantity), flags = nested["a/b"], nested["c"]
        assert [part.dtype for part in (choice, quantity, flags)] == [
            torch.int64,
            *[torch.float32] * 2,
        ]
        assert torch.equal(quantity, raw["observation/a%2Fb/[1]"])
    else:
        torch.testing.assert_close(nested, raw["observation"] / 255)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_cores_equal_torchs_own(kind):
    core = AlgorithmHarness(
        toy_envs.Match, model={"recurrent": kind, "recurrent_size": 3, "hidden": [2]}
    ).module.core
    cell = (torch.nn.LSTMCell if kind == "lstm" else torch.nn.GRUCell)(2, 3)
    # torch has the candidate before the output gate.
    order = torch.arange(12).view(4, 3)[[0, 1, 3, 2]].flatten() if kind == "lstm" else slice(None)
    for ours, side in ((core.from_input, "ih"), (core.from_state, "hh")):
        ours.weight.data, ours.bias.data = (
            getattr(cell, f"{p}_{side}")[order] for p in ("weight", "bias")
        )
    inputs, state = torch.randn(5, 2), [torch.randn(5, 3) for _ in core.state_shapes]
    named = {f"state/{name}": s for name, s in zip(core.state_shapes, state, strict=True)}
    hidden, _ = core.step(inputs, named)
    torch.testing.assert_close(
        hidden, cell(inputs, tuple(state))[0] if kind == "lstm" else cell(inputs, *state)
    )


@cases(
    ("model", "message"),
    {
        "wrong value shape": (
            {"custom": "toy_models:WideValue"},
            r"should return value of shape \[2\], not \[2, 1\]",
        ),
        "unknown argument": (
            {"encoder": "toy_models:Encoder", "kwargs": {"depth": 1}},
            "unexpected keyword argument",
        ),
        "no module": ({"encoder": "builtins:str"}, "should be a torch.nn.Module"),
    },
)
def test_a_wrong_network_is_explained(model, message):
    with pytest.raises(UsageError, match=message):
        AlgorithmHarness(toy_envs.Match, model=model)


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
