"""Decides which observations are images, how their axes are read, and which CNN they get."""

import math
from dataclasses import dataclass

from rollcast_common.data.spaces import Leaf, LeafKind, Spaces
from rollcast_common.errors import UsageError
from rollcast_learner.models.config import ModelConfig

# The Nature CNN's kernels do not fit into a shorter side.
_NATURE_SIDE = 36
# Anything smaller than these is more likely a table of features.
_MIN_SIDE = 5
_MIN_SIDE_WITHOUT_CHANNELS = 16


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
