"""Turns raw observations into what encoders take: one vector, and images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rollcast_common.spaces import Leaf, LeafKind, Spaces
from rollcast_learner.networks.config import ModelConfig
from rollcast_learner.networks.normalizer import Normalizer

# The smallest side that the Nature CNN's kernels fit into.
_MIN_SIDE = 36


@dataclass(frozen=True)
class Image:
    """How to read a leaf as channels of one height and width."""

    leaf: Leaf
    channels_last: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width. Stacked frames count as channels."""
        shape = self.leaf.seen_shape
        height, width = shape[-3:-1] if self.channels_last else shape[-2:]
        return math.prod(shape) // (height * width), height, width

    def read(self, rows: Tensor) -> Tensor:
        """float32 [N, channels, height, width], from 0 to 1 if the leaf is uint8."""
        if self.channels_last:
            rows = rows.movedim(rows.ndim - 1, rows.ndim - 3)
        rows = rows.reshape(-1, *self.shape)
        if not torch.onnx.is_in_onnx_export():
            # Half as fast again on a CPU. ONNX Runtime picks its own layout.
            rows = rows.contiguous(memory_format=torch.channels_last)
        return rows.float().mul_(1 / 255) if rows.dtype == torch.uint8 else rows.float()


def find_images(spaces: Spaces) -> list[Image]:
    images = []
    for leaf in spaces.observation:
        if leaf.kind is LeafKind.BOX and 2 <= len(leaf.shape) <= 4:
            image = Image(leaf, len(leaf.shape) > 2 and leaf.shape[-1] < leaf.shape[-3])
            if min(image.shape[1:]) >= _MIN_SIDE:
                images.append(image)
    return images


class Inputs(NamedTuple):
    vector: Tensor | None
    images: list[Tensor]

    def head(self, rows: int) -> "Inputs":
        vector = None if self.vector is None else self.vector[:rows]
        return Inputs(vector, [image[:rows] for image in self.images])


class Features(nn.Module):
    """Quantities are flattened and normalised, choices are one-hot, and images stay images."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.images = find_images(spaces)
        pictured = {image.leaf.name for image in self.images}
        others = [leaf for leaf in spaces.observation if leaf.name not in pictured]
        self._quantities = [leaf for leaf in others if leaf.kind is LeafKind.BOX]
        self._flags = [leaf for leaf in others if leaf.kind is LeafKind.BINARY]
        self.choices = nn.ModuleList(
            _OneHot(leaf) for leaf in others if leaf.kind is LeafKind.DISCRETE
        )
        quantities = sum(math.prod(leaf.seen_shape) for leaf in self._quantities)
        normalize = config.normalize_observations and quantities
        self.normalizer = Normalizer(quantities) if normalize else None
        self.vector_size = quantities + sum(
            max(1, leaf.stack)
            * (sum(leaf.choices()) if leaf.kind is LeafKind.DISCRETE else leaf.size)
            for leaf in others
            if leaf.kind is not LeafKind.BOX
        )

    def forward(self, observation: Mapping[str, Tensor]) -> Inputs:
        """`observation` has one leading axis of rows."""
        parts = []
        if self._quantities:
            quantities = _flatten(observation, self._quantities)
            parts.append(self.normalizer(quantities) if self.normalizer else quantities)
        if self._flags:
            parts.append(_flatten(observation, self._flags))
        parts += [one_hot(observation) for one_hot in self.choices]
        images = [image.read(observation[image.leaf.name]) for image in self.images]
        return Inputs(join(parts) if parts else None, images)

    def observe(self, observation: Mapping[str, Tensor], counted: Tensor) -> None:
        """Update the normaliser with the rows where `counted` is true."""
        if self.normalizer:
            self.normalizer.update(_flatten(observation, self._quantities), counted)


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._leaf = leaf
        counts = torch.tensor(leaf.choices() * max(1, leaf.stack))
        low = torch.from_numpy(leaf.bounds()[0]).long().repeat(max(1, leaf.stack))
        element = torch.repeat_interleave(counts)
        value = torch.arange(len(element)) + (low + counts - counts.cumsum(0))[element]
        self.register_buffer("element", element, persistent=False)
        self.register_buffer("value", value, persistent=False)

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        rows = observation[self._leaf.name].reshape(-1, math.prod(self._leaf.seen_shape)).long()
        return (rows.index_select(1, self.element) == self.value).float()


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate along the last axis, without a copy if there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def _flatten(observation: Mapping[str, Tensor], leaves: list[Leaf]) -> Tensor:
    rows = [(observation[leaf.name], math.prod(leaf.seen_shape)) for leaf in leaves]
    return join([(x if x.ndim == 2 else x.reshape(-1, size)).float() for x, size in rows])
