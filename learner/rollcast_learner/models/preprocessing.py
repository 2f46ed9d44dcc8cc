"""Turns raw observations into what encoders take."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, nest
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.images import ImageSpec, find_images
from rollcast_learner.models.normalizer import Normalizer

# Discrete observations are embedded from this many choices in all, and for each element on average.
_MANY_CHOICES, _MANY_CHOICES_EACH = 1024, 128


class EncoderInputs(NamedTuple):
    vector: Tensor | None
    images: list[Tensor]
    hot: Tensor | None = None
    """[N, elements], if the one-hot part is left out of `vector`: where in that part each element's
    1 would be, or -1 for a value outside its space."""

    def head(self, rows: int) -> "EncoderInputs":
        vector, hot = (None if part is None else part[:rows] for part in (self.vector, self.hot))
        return EncoderInputs(vector, [image[:rows] for image in self.images], hot)


class Preprocessor(nn.Module):
    """Quantities are flattened and normalised, choices are one-hot, and images stay images.

    Every method takes an observation with one leading axis of rows.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.low_precision = False
        """Whether, on a GPU, the built-in CNNs get their images, and so compute, in bfloat16."""
        self.images = find_images(spaces, config)
        self.readers = nn.ModuleList(
            _ImageReader(i, config.normalize_observations) for i in self.images
        )
        self._leaves = spaces.observation
        pictured = {image.leaf.name for image in self.images}
        others = [leaf for leaf in spaces.observation if leaf.name not in pictured]
        self._flags = [leaf for leaf in others if _is_flag(leaf)]
        self._quantities = [
            leaf for leaf in others if leaf.kind is LeafKind.BOX and not _is_flag(leaf)
        ]
        discrete = [leaf for leaf in others if leaf.kind is LeafKind.DISCRETE]
        self.choices = nn.ModuleList(map(_OneHot, discrete))
        quantities = sum(map(_seen_size, self._quantities))
        normalize = config.normalize_observations and quantities
        self.normalizer = Normalizer(quantities) if normalize else None
        self.one_hot_size = one_hot_size(spaces)
        self._embeds = embeds_choices(spaces, config)
        self.vector_size = quantities + sum(map(_seen_size, self._flags)) + self.one_hot_size

    def forward(self, observation: Mapping[str, Tensor], one_hot: bool = False) -> EncoderInputs:
        """One vector, and images of [N, channels, height, width].

        Large discrete observations come as indices, unless `one_hot` asks for the whole vector.
        """
        parts = [self._normalized(observation)] if self._quantities else []
        if self._flags:
            parts.append(_flatten(observation, self._flags))
        hot = self._hot(observation) if self._embeds and not one_hot else None
        if hot is None:
            parts += [choices(observation) for choices in self.choices]
        images = [read(observation, self.low_precision) for read in self.readers]
        return EncoderInputs(join(parts) if parts else None, images, hot)

    def nested(self, observation: Mapping[str, Tensor]) -> Any:
        """For the user's networks: scaled alike, but in the structure and shapes of the space."""
        leaves = {
            leaf.name: observation[leaf.name].long()
            for leaf in self._leaves
            if leaf.kind is LeafKind.DISCRETE
        }
        leaves |= {leaf.name: observation[leaf.name].float() for leaf in self._flags}
        if self._quantities:
            parts = split(self._normalized(observation), [*map(_seen_size, self._quantities)])
            for leaf, part in zip(self._quantities, parts, strict=True):
                leaves[leaf.name] = part.reshape(-1, *leaf.seen_shape)
        for image, read in zip(self.images, self.readers, strict=True):
            rows, shape = read(observation), image.leaf.seen_shape
            if image.channels_last:
                rows = rows.reshape(-1, *shape[:-3], shape[-1], *shape[-3:-1])
                rows = rows.movedim(rows.ndim - 3, rows.ndim - 1)
            leaves[image.leaf.name] = rows.reshape(-1, *shape)
        return nest({leaf.name: leaves[leaf.name] for leaf in self._leaves})

    def observe(self, observation: Mapping[str, Tensor], counted: Tensor) -> None:
        """Update the normalisers with the rows where `counted` is true."""
        if self.normalizer:
            self.normalizer.update(_flatten(observation, self._quantities), counted)
        for reader in self.readers:
            assert isinstance(reader, _ImageReader)
            reader.observe(observation, counted)

    def _hot(self, observation: Mapping[str, Tensor]) -> Tensor:
        parts, start = [], 0
        for choices in self.choices:
            assert isinstance(choices, _OneHot)
            parts.append(choices.indices(observation, start))
            start += choices.size
        return join(parts)

    def _normalized(self, observation: Mapping[str, Tensor]) -> Tensor:
        quantities = _flatten(observation, self._quantities)
        return self.normalizer.forward(quantities) if self.normalizer else quantities


class _ImageReader(nn.Module):
    """Pixels are scaled to 0..1, flags are left alone, and all else is normalised by channel."""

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
        if not torch.onnx.is_in_onnx_export():
            # Half as fast again on a CPU. ONNX Runtime picks its own layout.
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
    element: Tensor
    value: Tensor
    low: Tensor
    counts: Tensor
    starts: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        counts = torch.tensor(leaf.choices() * max(1, leaf.stack))
        low = torch.from_numpy(leaf.bounds()[0]).long().repeat(max(1, leaf.stack))
        element = torch.repeat_interleave(counts)
        value = torch.arange(len(element)) + (low + counts - counts.cumsum(0))[element]
        self.register_buffer("element", element, persistent=False)
        self.register_buffer("value", value, persistent=False)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("starts", counts.cumsum(0) - counts, persistent=False)
        self.size = len(element)

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        rows = observation[self._leaf.name].reshape(-1, _seen_size(self._leaf)).long()
        return (rows.index_select(1, self.element) == self.value).float()

    def indices(self, observation: Mapping[str, Tensor], start: int) -> Tensor:
        """Where `forward` has its ones, counted from `start`. See `EncoderInputs.hot`."""
        rows = observation[self._leaf.name].reshape(-1, _seen_size(self._leaf)).long() - self.low
        return torch.where((rows >= 0) & (rows < self.counts), rows + self.starts + start, -1)


def one_hot_size(spaces: Spaces) -> int:
    discrete = [leaf for leaf in spaces.observation if leaf.kind is LeafKind.DISCRETE]
    return sum(max(1, leaf.stack) * sum(leaf.choices()) for leaf in discrete)


def embeds_choices(spaces: Spaces, config: ModelConfig) -> bool:
    """Whether the first layer looks its weights up, and no one-hot vector is made."""
    discrete = [leaf for leaf in spaces.observation if leaf.kind is LeafKind.DISCRETE]
    elements = sum(map(_seen_size, discrete))
    return bool(config.hidden) and one_hot_size(spaces) >= max(
        _MANY_CHOICES, _MANY_CHOICES_EACH * elements
    )


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate along the last axis, without a copy if there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def split(rows: Tensor, sizes: list[int]) -> list[Tensor]:
    return [rows] if len(sizes) == 1 else list(rows.split(sizes, dim=-1))


def _is_flag(leaf: Leaf) -> bool:
    return leaf.kind is LeafKind.BINARY or leaf.dtype == bool


def _seen_size(leaf: Leaf) -> int:
    return math.prod(leaf.seen_shape)


def _flatten(observation: Mapping[str, Tensor], leaves: list[Leaf]) -> Tensor:
    rows = [(observation[leaf.name], _seen_size(leaf)) for leaf in leaves]
    return join([(x if x.ndim == 2 else x.reshape(-1, size)).float() for x, size in rows])
