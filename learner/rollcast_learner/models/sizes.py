"""Works out how large the built-in networks are, without building them."""

import math
from dataclasses import dataclass
from itertools import pairwise

from rollcast_common.data.spaces import LeafKind, Spaces
from rollcast_learner.models import preprocessing
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import CNN_OUTPUTS, RESNET_CHANNELS, Convolution, convolutions


@dataclass(frozen=True)
class NetworkSize:
    """Counts a network's numbers. Of the user's own, only the inputs and outputs are known."""

    parameters: int  # of the policy and the value function together
    inputs: int  # that the encoders get for each row
    activations: int  # that the layers compute for each row
    outputs: int  # the policy's logits and means for each row


def network_size(spaces: Spaces, config: ModelConfig) -> NetworkSize:
    """Returns the size of `actor_critic`'s network. Other built-in policies are about as large."""
    images = preprocessing.find_images(spaces, config)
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
    one_hot = preprocessing.one_hot_size(spaces)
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
    normalized = sum(config.hidden) * bool(vector and config.value_layer_norm and not shared)
    return NetworkSize(
        trunks * parameters + 2 * normalized + (width + 1) * (sum(choices) + means + 1) + means,
        inputs + one_hot * (not preprocessing.embeds_choices(spaces, config)),
        trunks * activations + normalized,
        outputs,
    )


def _cnn_size(image: preprocessing.ImageSpec, config: ModelConfig) -> tuple[int, int, int]:
    """Returns the parameters, activations and outputs of the CNN for this image."""
    kind, (channels, height, width) = image.choose_cnn(config), image.shape
    layers, outputs = convolutions(kind, image), CNN_OUTPUTS[kind]
    if kind == "resnet":
        pool = Convolution(0, 3, 2, 1)  # It has no channels of its own, and so no parameters.
        stages = [Convolution(size, 3, 1, 1) for size in RESNET_CHANNELS]
        layers = [layer for conv in stages for layer in (conv, pool, conv, conv, conv, conv)]
    parameters = activations = 0
    for size, kernel, stride, padding in layers:
        parameters += (channels * kernel**2 + 1) * size
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = size or channels
        activations += channels * height * width
    return parameters + (channels * height * width + 1) * outputs, activations + outputs, outputs
