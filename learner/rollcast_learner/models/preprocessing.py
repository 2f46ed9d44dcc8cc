"""Decides which observations are images, and turns raw observations into what encoders take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, nest
from rollcast_common.errors import UsageError
from rollcast_learner.core.recording import is_recording
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.layers import constant_buffer, join, split
from rollcast_learner.models.normalizer import Normalizer

# The Nature CNN's kernels do not fit into a shorter side.
_NATURE_SIDE = 36
# Anything smaller than these is more likely a table of features.
_MIN_SIDE = 5
_MIN_SIDE_WITHOUT_CHANNELS = 16
# Discrete observations are embedded from this many choices in all, and for each element on average.
_MANY_CHOICES, _MANY_CHOICES_EACH = 1024, 128


@dataclass(frozen=True)
class ImageSpec:
    leaf: Leaf
    channels_last: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """The channels, height and width. Stacked frames count as channels."""
        shape = self.leaf.seen_shape
        height, width = shape[-3:-1] if self.channels_last else shape[-2:]
        return math.prod(shape) // (height * width), height, width

    @property
    def large(self) -> bool:
        return min(self.shape[1:]) >= _NATURE_SIDE

    @property
    def pixels(self) -> bool:
        """True if it holds brightness from 0 to 255. A small uint8 grid often holds codes."""
        return self.leaf.dtype == "uint8" and self.large and max(self.leaf.high) == 255

    def choose_cnn(self, config: ModelConfig) -> str:
        if config.cnn == "nature" and not self.large:
            raise UsageError(
                f"The Nature CNN needs images of {_NATURE_SIDE}x{_NATURE_SIDE} or more, and "
                f"{self}. Set model.cnn to small or resnet."
            )
        return config.cnn if config.cnn != "auto" else "nature" if self.large else "small"

    def __str__(self) -> str:
        channels, height, width = self.shape
        layout = "channels_last" if self.channels_last else "channels_first"
        return f"{self.leaf.name} is read as {layout}, {channels} channel(s) of {height}x{width}"


def find_images(spaces: Spaces, config: ModelConfig) -> list[ImageSpec]:
    images = []
    for leaf in spaces.observation:
        axes = len(leaf.shape)
        if leaf.kind is LeafKind.DISCRETE or not 2 <= axes <= 4 or config.image_layout == "flat":
            continue
        if config.image_layout != "auto":
            images.append(ImageSpec(leaf, axes > 2 and config.image_layout == "channels_last"))
            continue
        image = ImageSpec(leaf, axes > 2 and _looks_channels_last(*leaf.shape[-3:]))
        if min(image.shape[1:]) >= (_MIN_SIDE if axes > 2 else _MIN_SIDE_WITHOUT_CHANNELS):
            images.append(image)
    return images


def _looks_channels_last(first: int, middle: int, last: int) -> bool:
    """Takes two equal axes for the picture's sides, or else the shorter end for the channels."""
    return first == middle or (middle != last and last < first)


class EncoderInputs(NamedTuple):
    """What the built-in encoder takes."""

    vector: Tensor | None  # [N, features]
    images: list[Tensor]  # each [N, channels, height, width]
    indices: Tensor | None = None
    """[N, elements]. If there are many choices, this replaces the one-hot part of `vector`. It has
    the place of each element's 1, or -1 for a value outside its space."""

    def select(self, rows: slice) -> "EncoderInputs":
        vector, indices = (None if x is None else x[rows] for x in (self.vector, self.indices))
        return EncoderInputs(vector, [image[rows] for image in self.images], indices)


class Preprocessor(nn.Module):
    """Flattens and normalises quantities, makes choices one-hot, and scales images.

    Its methods take tensors of [N, ...] by name, and ignore those that are not in its spaces.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.spaces = spaces
        self.config = config
        self.low_precision = False
        """If true, the built-in CNNs get their images on a GPU in bfloat16, and compute in it."""
        normalize = config.normalize_observations
        self.images = find_images(spaces, config)
        self.readers = nn.ModuleList(_ImageReader(image, normalize) for image in self.images)
        images = [image.leaf for image in self.images]
        others = [leaf for leaf in spaces.observation if leaf not in images]
        self._flags = [leaf for leaf in others if _is_flag(leaf)]
        self.quantities = [x for x in others if x.kind is LeafKind.BOX and not _is_flag(x)]
        self._discrete = [leaf for leaf in others if leaf.kind is LeafKind.DISCRETE]
        self.vector_leaves = [*self.quantities, *self._flags, *self._discrete]
        """All but the images, in the order in which `vector` joins them."""
        self.choices = nn.ModuleList(map(_OneHot, self._discrete))
        quantities = sum(map(_seen_size, self.quantities))
        self.normalizer = Normalizer(quantities) if normalize and quantities else None
        self.one_hot_size = one_hot_size(spaces)
        self._embeds = embeds_choices(spaces, config)
        self.vector_size = quantities + sum(map(_seen_size, self._flags)) + self.one_hot_size

    def forward(self, observation: Mapping[str, Tensor]) -> Any:
        """Returns the input for any encoder that `build_encoder` makes of this preprocessor."""
        if self.config.encoder:
            return self.nested(observation)
        parts = self._vector_parts(observation, one_hot=not self._embeds)
        indices = self._indices(observation) if self._embeds else None
        images = [reader(observation, self.low_precision) for reader in self.readers]
        return EncoderInputs(join(parts) if parts else None, images, indices)

    def vector(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Returns all but the images as one [N, vector_size] tensor."""
        return join(self._vector_parts(observation, one_hot=True))

    def nested(self, observation: Mapping[str, Tensor]) -> Any:
        """Returns the scaled observation in the structure and the shapes of its space."""
        leaves = {leaf.name: observation[leaf.name].long() for leaf in self._discrete}
        leaves |= {leaf.name: observation[leaf.name].float() for leaf in self._flags}
        if self.quantities:
            parts = split(self._normalized(observation), [*map(_seen_size, self.quantities)])
            for leaf, part in zip(self.quantities, parts, strict=True):
                leaves[leaf.name] = part.reshape(-1, *leaf.seen_shape)
        for image, reader in zip(self.images, self.readers, strict=True):
            rows, shape = reader(observation), image.leaf.seen_shape
            if image.channels_last:
                rows = rows.reshape(-1, *shape[:-3], shape[-1], *shape[-3:-1])
                rows = rows.movedim(rows.ndim - 3, rows.ndim - 1)
            leaves[image.leaf.name] = rows.reshape(-1, *shape)
        return nest({leaf.name: leaves[leaf.name] for leaf in self.spaces.observation})

    def observe(self, observation: Mapping[str, Tensor], counted: Tensor) -> None:
        """Updates the normalisers with the rows where `counted` is true."""
        if self.normalizer:
            self.normalizer.update(_flatten(observation, self.quantities), counted)
        for reader in self.readers:
            assert isinstance(reader, _ImageReader)
            reader.observe(observation, counted)

    def describe(self) -> Iterator[str]:
        """Yields phrases on the encoder that each part of the observation goes to."""
        if self.config.encoder:
            yield f"the encoder is {self.config.encoder}"
            return
        yield from (f"{image}, by the {image.choose_cnn(self.config)} CNN" for image in self.images)
        if self.vector_size:
            yield f"{self.vector_size} feature(s) go to an MLP of {list(self.config.hidden)}"

    def _vector_parts(self, observation: Mapping[str, Tensor], one_hot: bool) -> list[Tensor]:
        parts = [self._normalized(observation)] if self.quantities else []
        if self._flags:
            parts.append(_flatten(observation, self._flags))
        return parts + [choices(observation) for choices in self.choices if one_hot]

    def _indices(self, observation: Mapping[str, Tensor]) -> Tensor:
        parts, start = [], 0
        for choices in self.choices:
            assert isinstance(choices, _OneHot)
            parts.append(choices.indices(observation, start))
            start += len(choices.element)
        return join(parts)

    def _normalized(self, observation: Mapping[str, Tensor]) -> Tensor:
        quantities = _flatten(observation, self.quantities)
        return self.normalizer.forward(quantities) if self.normalizer else quantities


class _ImageReader(nn.Module):
    """Scales pixels to 0..1, leaves flags alone, and normalises any other image by channel."""

    def __init__(self, image: ImageSpec, normalize: bool) -> None:
        super().__init__()
        self._image = image
        plain = image.pixels or _is_flag(image.leaf) or not normalize
        self.normalizer = None if plain else Normalizer(image.shape[0])

    def forward(self, observation: Mapping[str, Tensor], bfloat16: bool = False) -> Tensor:
        rows = self._channels_first(observation)
        dtype = torch.bfloat16 if bfloat16 and rows.is_cuda else torch.float32
        if rows.is_cuda and self._image.pixels:
            # One pass over memory transposes, converts and scales.
            scaled = torch.empty_like(rows, dtype=dtype, memory_format=torch.channels_last)
            return torch.mul(rows, 1 / 255, out=scaled)
        if not is_recording():
            # This layout makes a CNN 1.5 times as fast on a CPU. ONNX Runtime picks its own.
            rows = rows.contiguous(memory_format=torch.channels_last)
        if self.normalizer:
            rows = self.normalizer.forward(rows.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return rows.float().mul_(1 / 255) if self._image.pixels else rows.to(dtype)

    def observe(self, observation: Mapping[str, Tensor], counted: Tensor) -> None:
        if self.normalizer:
            channels, height, width = self._image.shape
            points = self._channels_first(observation).permute(0, 2, 3, 1).reshape(-1, channels)
            self.normalizer.update(points, counted[:, None].expand(-1, height * width).flatten())

    def _channels_first(self, observation: Mapping[str, Tensor]) -> Tensor:
        rows = observation[self._image.leaf.name]
        if self._image.channels_last:
            rows = rows.movedim(rows.ndim - 1, rows.ndim - 3)
        return rows.reshape(-1, *self._image.shape)


class _OneHot(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        frames = max(1, leaf.stack)
        self.counts = constant_buffer(torch.tensor(leaf.choices() * frames))
        self.low = constant_buffer(torch.from_numpy(leaf.bounds()[0]).long().repeat(frames))
        self.starts = constant_buffer(self.counts.cumsum(0) - self.counts)
        # Each place in the one-hot vector belongs to one element, and stands for one value.
        self.element = constant_buffer(torch.repeat_interleave(self.counts))
        offsets = (self.low - self.starts)[self.element]
        self.value = constant_buffer(torch.arange(len(offsets)) + offsets)

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        rows = observation[self._leaf.name].reshape(-1, _seen_size(self._leaf)).long()
        return (rows.index_select(1, self.element) == self.value).float()

    def indices(self, observation: Mapping[str, Tensor], start: int) -> Tensor:
        """Returns where `forward` would have its ones, counted from `start`."""
        rows = observation[self._leaf.name].reshape(-1, _seen_size(self._leaf)).long() - self.low
        return torch.where((rows >= 0) & (rows < self.counts), rows + self.starts + start, -1)


def one_hot_size(spaces: Spaces) -> int:
    discrete = [leaf for leaf in spaces.observation if leaf.kind is LeafKind.DISCRETE]
    return sum(max(1, leaf.stack) * sum(leaf.choices()) for leaf in discrete)


def embeds_choices(spaces: Spaces, config: ModelConfig) -> bool:
    """True if the first layer looks its weights up, so that no one-hot vector is made."""
    elements = sum(_seen_size(x) for x in spaces.observation if x.kind is LeafKind.DISCRETE)
    least = max(_MANY_CHOICES, _MANY_CHOICES_EACH * elements)
    return bool(config.hidden) and one_hot_size(spaces) >= least


def _is_flag(leaf: Leaf) -> bool:
    return leaf.kind is LeafKind.BINARY or leaf.dtype == bool


def _seen_size(leaf: Leaf) -> int:
    return math.prod(leaf.seen_shape)


def _flatten(observation: Mapping[str, Tensor], leaves: list[Leaf]) -> Tensor:
    rows = [(observation[leaf.name], _seen_size(leaf)) for leaf in leaves]
    return join([(x if x.ndim == 2 else x.reshape(-1, size)).float() for x, size in rows])
