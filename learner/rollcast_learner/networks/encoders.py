"""Networks from an observation's features to one vector."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from rollcast_learner.networks.config import ModelConfig
from rollcast_learner.networks.features import Features, Inputs, join

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


class _Tanh(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values.tanh_()


# In place where the gradient allows it: a large batch is bound by memory traffic.
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": _Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "elu": partial(nn.ELU, inplace=True),
    "silu": nn.SiLU,
}


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hidden: Sequence[int], activation: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in hidden:
        layers += [orthogonal(nn.Linear(inputs, size)), _ACTIVATIONS[activation]()]
        inputs = size
    return nn.Sequential(*layers)


def nature_cnn(shape: tuple[int, int, int]) -> nn.Sequential:
    """The network of DQN (Mnih et al., 2015)."""
    layers: list[nn.Module] = []
    channels = shape[0]
    for outputs, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride)), nn.ReLU(inplace=True)]
        channels = outputs
    body = nn.Sequential(*layers, nn.Flatten())
    return body.extend(
        [orthogonal(nn.Linear(_output_size(body, shape), 512)), nn.ReLU(inplace=True)]
    )


class Encoder(nn.Module):
    """A CNN for each image and an MLP for the rest, side by side."""

    def __init__(self, features: Features, config: ModelConfig) -> None:
        super().__init__()
        shapes = [image.shape for image in features.images]
        self.cnns = nn.ModuleList(nature_cnn(shape) for shape in shapes)
        self.size = sum(map(_output_size, self.cnns, shapes))
        if features.vector_size:
            self.mlp = mlp(features.vector_size, config.hidden, config.activation)
            self.size += _output_size(self.mlp, (features.vector_size,))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [cnn(image) for cnn, image in zip(self.cnns, inputs.images, strict=True)]
        return join(parts if inputs.vector is None else [*parts, self.mlp(inputs.vector)])


@torch.no_grad()
def _output_size(network: nn.Module, shape: Sequence[int]) -> int:
    return int(network(torch.zeros(1, *shape)).shape[1])
