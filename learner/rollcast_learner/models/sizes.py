"""How large the built-in networks are, worked out without building them."""

import math
from dataclasses import dataclass
from itertools import pairwise

from rollcast_common.data.spaces import LeafKind, Spaces
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import choose_cnn
from rollcast_learner.models.images import ImageSpec, find_images
from rollcast_learner.models.preprocessing import embeds_choices, one_hot_size


@dataclass(frozen=True)
class NetworkSize:
    """Counts of numbers. Of the user's own networks, only the inputs and outputs are known."""

    parameters: int
    """Of the policy and the value function together."""
    inputs: int
    """What the encoders get for each row."""
    activations: int
    """What the layers compute for each row."""
    outputs: int
    """The policy's logits and means for each row."""


def network_size(spaces: Spaces, config: ModelConfig) -> NetworkSize:
    """Of `actor_critic`. The other built-in policies are about as large."""
    images = find_images(spaces, config)
    plain = [leaf for leaf in spaces.observation if leaf.kind is not LeafKind.DISCRETE]
    inputs = sum(math.prod(leaf.seen_shape) for leaf in plain)
    discrete = [leaf for leaf in spaces.action if leaf.kind is not LeafKind.BOX]
    choices = [count for leaf in discrete for count in leaf.choices()]
    means = sum(leaf.size for leaf in spaces.action if leaf.kind is LeafKind.BOX)
    outputs = len(choices) * max(choices, default=0) + means
    if config.custom or config.encoder:
        return NetworkSize(0, inputs, 0, outputs)

    cnns = [_cnn_size(image, config) for image in images]
    parameters, activations, width = (sum(cnn[part] for cnn in cnns) for part in range(3))
    one_hot = one_hot_size(spaces)
    if vector := inputs + one_hot - sum(math.prod(image.shape) for image in images):
        layers = (vector, *config.hidden)
        parameters += sum((before + 1) * after for before, after in pairwise(layers))
        activations, width = activations + sum(config.hidden), width + layers[-1]
    if config.recurrent:
        gates = config.recurrent_size * (4 if config.recurrent == "lstm" else 3)
        fed = (outputs + 1) * config.feed_action_reward
        parameters += (width + fed + config.recurrent_size + 2) * gates
        activations, width = activations + fed + 3 * gates, config.recurrent_size
    shared = bool(images) if config.shared_trunk is None else config.shared_trunk
    trunks = 1 if shared else 2
    return NetworkSize(
        trunks * parameters + (width + 1) * (sum(choices) + means + 1) + means,
        inputs + one_hot * (not embeds_choices(spaces, config)),
        trunks * activations,
        outputs,
    )


def _cnn_size(image: ImageSpec, config: ModelConfig) -> tuple[int, int, int]:
    """The parameters, activations and outputs of the CNN that `encoders` builds for this image."""
    channels, height, width = image.shape
    # Each layer's channels, kernel, stride and padding. A pooling layer has no channels.
    layers: list[tuple[int, int, int, int]] = []
    match choose_cnn(image, config):
        case "nature":
            layers, outputs = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 512
        case "resnet":
            for size in (16, 32, 32):
                layers += [(size, 3, 1, 1), (0, 3, 2, 1), *[(size, 3, 1, 1)] * 4]
            outputs = 256
        case _:
            side, outputs = min(height, width), 128
            while side > 12:
                layers, side = [*layers, (16, 3, 2, 1)], (side + 1) // 2
            layers.append((16, min(3, side), 1, 0))
    parameters = activations = 0
    for size, kernel, stride, padding in layers:
        parameters += (channels * kernel**2 + 1) * size
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = size or channels
        activations += channels * height * width
    return parameters + (channels * height * width + 1) * outputs, activations + outputs, outputs
