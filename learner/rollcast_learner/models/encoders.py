"""Networks from an observation's features to one vector."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.models import custom
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.images import NATURE_SIDE, ImageSpec
from rollcast_learner.models.layers import ACTIVATIONS
from rollcast_learner.models.preprocessing import EncoderInputs, Preprocessor, join

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hidden: Sequence[int], activation: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in hidden:
        layers += [orthogonal(nn.Linear(inputs, size)), ACTIVATIONS[activation]()]
        inputs = size
    return nn.Sequential(*layers)


def small_cnn(shape: tuple[int, int, int]) -> nn.Sequential:
    """MinAtar's network (Young and Tian, 2019), after halving anything larger than 12×12."""
    channels, side = shape[0], min(shape[1:])
    layers = []
    while side > 12:
        layers += _convolution(channels, 16, 3, stride=2, padding=1)
        channels, side = 16, (side + 1) // 2
    return _with_head([*layers, *_convolution(channels, 16, min(3, side))], shape, 128)


def nature_cnn(shape: tuple[int, int, int]) -> nn.Sequential:
    """The network of DQN (Mnih et al., 2015)."""
    sizes = ((shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1))
    return _with_head([layer for size in sizes for layer in _convolution(*size)], shape, 512)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        convolve = partial(nn.Conv2d, channels, channels, 3, padding=1)
        super().__init__()
        self.body = nn.Sequential(nn.ReLU(), convolve(), nn.ReLU(inplace=True), convolve())

    def forward(self, values: Tensor) -> Tensor:
        return values.add(self.body(values))


def resnet(shape: tuple[int, int, int]) -> nn.Sequential:
    """IMPALA's deep network (Espeholt et al., 2018, figure 3)."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((shape[0], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(outputs), _Residual(outputs)]
    return _with_head([*layers, nn.ReLU()], shape, 256)


_CNNS = {"small": small_cnn, "nature": nature_cnn, "resnet": resnet}


def choose_cnn(image: ImageSpec, config: ModelConfig) -> str:
    if config.cnn == "nature" and not image.large:
        raise UsageError(
            f"The Nature CNN needs images of {NATURE_SIDE}x{NATURE_SIDE} or more, and {image}. "
            "Set model.cnn to small or resnet."
        )
    return config.cnn if config.cnn != "auto" else "nature" if image.large else "small"


class Encoder(nn.Module):
    """A CNN for each image and an MLP for the rest, side by side."""

    def __init__(self, features: Preprocessor, config: ModelConfig) -> None:
        super().__init__()
        images = features.images
        self.cnns = nn.ModuleList(_CNNS[choose_cnn(image, config)](image.shape) for image in images)
        self._one_hot_size = features.one_hot_size
        self.size = sum(map(_output_size, self.cnns, [image.shape for image in images]))
        if features.vector_size:
            self.mlp = mlp(features.vector_size, config.hidden, config.activation)
            self.size += _output_size(self.mlp, (features.vector_size,))

    def forward(self, inputs: EncoderInputs) -> Tensor:
        parts = [_see(cnn, image) for cnn, image in zip(self.cnns, inputs.images, strict=True)]
        if inputs.hot is not None:
            parts.append(self._embed(inputs.vector, inputs.hot))
        elif inputs.vector is not None:
            parts.append(self.mlp(inputs.vector))
        return join(parts)

    def _embed(self, vector: Tensor | None, hot: Tensor) -> Tensor:
        """The MLP of the whole vector, where a one-hot input picks a column of the first layer."""
        if not self.mlp:  # The encoder of a critic passes the vector on as it is.
            one_hot = torch.zeros(len(hot), self._one_hot_size, device=hot.device)
            one_hot.scatter_add_(1, hot.clamp(min=0), (hot >= 0).float())
            return one_hot if vector is None else join([vector, one_hot])
        first, *others = self.mlp
        assert isinstance(first, nn.Linear)
        start = first.in_features - self._one_hot_size
        columns = first.weight.index_select(1, hot.clamp(min=0).flatten() + start)
        columns = columns.reshape(first.out_features, -1, int(hot.shape[1]))
        hidden: Tensor = (columns * (hot >= 0).float()).sum(2).t() + first.bias
        if vector is not None:
            hidden = hidden + nn.functional.linear(vector, first.weight[:, :start])
        for layer in others:
            hidden = layer(hidden)
        return hidden


def build_encoder(
    features: Preprocessor, spaces: Spaces, config: ModelConfig
) -> tuple[nn.Module, int]:
    """The built-in encoder or the user's, and the size of what it returns."""
    if not (reference := config.encoder):
        encoder = Encoder(features, config)
        return encoder, encoder.size
    module = custom.build(reference, custom.gymnasium_space(spaces.observation), **config.kwargs)
    result = custom.try_out(reference, module, features.nested(custom.blank_observation(spaces, 2)))
    if not (isinstance(result, Tensor) and result.ndim == 2 and len(result) == 2):
        raise UsageError(
            f"{reference} should return [rows, features], but for 2 rows it returned "
            f"{custom.shape_of(result)}."
        )
    return module, result.shape[1]


def encoder_input(
    features: Preprocessor, config: ModelConfig, observation: Mapping[str, Tensor]
) -> Any:
    return features.nested(observation) if config.encoder else features(observation)


def describe_encoder(features: Preprocessor, config: ModelConfig) -> Iterator[str]:
    if config.encoder:
        yield f"the encoder is {config.encoder}"
        return
    yield from (f"{image}, by the {choose_cnn(image, config)} CNN" for image in features.images)
    if features.vector_size:
        yield f"{features.vector_size} feature(s) go to an MLP of {list(config.hidden)}"


def _see(cnn: nn.Module, image: Tensor) -> Tensor:
    """In the image's precision. What follows, and so every probability and value, is float32."""
    # The cache of cast weights would outlive a graph's capture.
    low = partial(torch.autocast, "cuda", torch.bfloat16, cache_enabled=False)
    with low() if image.dtype == torch.bfloat16 else nullcontext():
        features: Tensor = cnn(image)
    return features.float() if image.is_cuda else features


def _convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0
) -> list[nn.Module]:
    return [orthogonal(nn.Conv2d(inputs, outputs, kernel, stride, padding)), nn.ReLU(inplace=True)]


def _with_head(layers: list[nn.Module], shape: Sequence[int], size: int) -> nn.Sequential:
    body = nn.Sequential(*layers, nn.Flatten())
    return body.extend(
        [orthogonal(nn.Linear(_output_size(body, shape), size)), nn.ReLU(inplace=True)]
    )


@torch.no_grad()
def _output_size(network: nn.Module, shape: Sequence[int]) -> int:
    return int(network(torch.zeros(1, *shape)).shape[1])
