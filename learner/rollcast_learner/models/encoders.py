"""Encoders: networks from a preprocessed observation to one vector."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rollcast_common.errors import UsageError
from rollcast_learner.models import custom
from rollcast_learner.models.layers import join, mlp, orthogonal
from rollcast_learner.models.preprocessing import EncoderInputs, ImageSpec, Preprocessor

CNN_OUTPUTS = {"small": 128, "nature": 512, "resnet": 256}
RESNET_CHANNELS = (16, 32, 32)


def build_encoder(
    features: Preprocessor, hidden: Sequence[int] | None = None
) -> tuple[nn.Module, int]:
    """Returns a new network from `features(observation)` to [N, size], and that size.

    It is the user's `model.encoder`, or the built-in one, where `hidden` replaces `model.hidden`.
    """
    config = features.config
    if not (reference := config.encoder):
        encoder = StandardEncoder(features, config.hidden if hidden is None else hidden)
        return encoder, encoder.size
    module = custom.build(reference, features)
    result = custom.call_on_blank(reference, module, features)
    if not (isinstance(result, Tensor) and result.ndim == 2 and len(result) == 2):
        raise UsageError(
            f"{reference} should return [rows, features], but for 2 rows it returned "
            f"{custom.shape_of(result)}."
        )
    return module, result.shape[1]


class StandardEncoder(nn.Module):
    """Runs a CNN on each image and an MLP on the rest, and joins their outputs."""

    def __init__(
        self, features: Preprocessor, hidden: Sequence[int], layer_norm: bool = False
    ) -> None:
        super().__init__()
        kinds = [image.choose_cnn(features.config) for image in features.images]
        self.cnns = nn.ModuleList(map(_build_cnn, kinds, features.images))
        self._one_hot_size = features.one_hot_size
        self.size = sum(CNN_OUTPUTS[kind] for kind in kinds)
        if features.vector_size:
            activation = "relu" if layer_norm else features.config.activation
            self.mlp = mlp(features.vector_size, hidden, activation, layer_norm)
            self.size += hidden[-1] if hidden else features.vector_size

    def forward(self, inputs: EncoderInputs) -> Tensor:
        parts = [_run_cnn(cnn, image) for cnn, image in zip(self.cnns, inputs.images, strict=True)]
        if inputs.indices is not None:
            parts.append(self._embed(inputs.vector, inputs.indices))
        elif inputs.vector is not None:
            parts.append(self.mlp(inputs.vector))
        return join(parts)

    def _embed(self, vector: Tensor | None, indices: Tensor) -> Tensor:
        """Runs the MLP as if on a one-hot vector, by looking up columns of its first layer."""
        if not self.mlp:  # Without layers, the one-hot vector itself is the output.
            one_hot = torch.zeros(indices.shape[0], self._one_hot_size, device=indices.device)
            one_hot.scatter_add_(1, indices.clamp(min=0), (indices >= 0).float())
            return one_hot if vector is None else join([vector, one_hot])
        first, *others = self.mlp
        assert isinstance(first, nn.Linear)
        start = first.in_features - self._one_hot_size
        columns = first.weight.index_select(1, indices.clamp(min=0).flatten() + start)
        columns = columns.reshape(first.out_features, -1, int(indices.shape[1]))
        hidden: Tensor = (columns * (indices >= 0).float()).sum(2).t() + first.bias
        if vector is not None:
            hidden = hidden + nn.functional.linear(vector, first.weight[:, :start])
        for layer in others:
            hidden = layer(hidden)
        return hidden


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int = 1
    padding: int = 0


def convolutions(kind: str, image: ImageSpec) -> list[Convolution]:
    """Returns the layers of the `nature` or the `small` CNN.

    The first is DQN's (Mnih et al., 2015). The second is MinAtar's (Young and Tian, 2019), after
    layers that halve the image until it is at most 12×12.
    """
    if kind == "nature":
        return [Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3)]
    layers, side = [], min(image.shape[1:])
    while side > 12:
        layers.append(Convolution(16, 3, stride=2, padding=1))
        side = (side + 1) // 2
    return [*layers, Convolution(16, min(3, side))]


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        convolve = partial(nn.Conv2d, channels, channels, 3, padding=1)
        self.body = nn.Sequential(nn.ReLU(), convolve(), nn.ReLU(inplace=True), convolve())

    def forward(self, values: Tensor) -> Tensor:
        return values.add(self.body(values))


def _build_cnn(kind: str, image: ImageSpec) -> nn.Sequential:
    cnn, channels = nn.Sequential(), image.shape[0]
    if kind == "resnet":  # This is IMPALA's deep network (Espeholt et al., 2018, figure 3).
        for size in RESNET_CHANNELS:
            cnn.extend([nn.Conv2d(channels, size, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
            cnn.extend([_Residual(size), _Residual(size)])
            channels = size
        cnn.append(nn.ReLU())
    else:
        for layer in convolutions(kind, image):
            cnn.extend([orthogonal(nn.Conv2d(channels, *layer)), nn.ReLU(inplace=True)])
            channels = layer.channels
    with torch.no_grad():
        size = cnn.append(nn.Flatten())(torch.zeros(1, *image.shape)).shape[1]
    return cnn.extend([orthogonal(nn.Linear(size, CNN_OUTPUTS[kind])), nn.ReLU(inplace=True)])


def _run_cnn(cnn: nn.Module, image: Tensor) -> Tensor:
    """Computes in the image's precision. The result, and so every probability, is float32."""
    # The cache of cast weights would outlive the capture of a CUDA graph.
    autocast = partial(torch.autocast, "cuda", torch.bfloat16, cache_enabled=False)
    with autocast() if image.dtype == torch.bfloat16 else nullcontext():
        features: Tensor = cnn(image)
    return features.float() if image.is_cuda else features
