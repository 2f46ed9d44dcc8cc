"""The defaults of the `model` section that follow from the spaces."""

import math
from typing import Any

from rollcast_common.data.spaces import LeafKind, Spaces
from rollcast_learner.models import preprocessing
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.sizes import network_size

RULES = {
    "hidden": "`[128, 128]` beyond 12 inputs and outputs",
    "initial_log_std": "-ln √n for n continuous actions, within -0.5 and -1.5",
    "slow_noise": "0.25 / n for n continuous actions",
}
"""Each key that `fitted_defaults` gives, with its rule in words."""


def fitted_defaults(spaces: Spaces, config: ModelConfig) -> dict[str, Any]:
    """Returns the defaults for these spaces. The n continuous actions share one amount of noise."""
    size = network_size(spaces, config)
    pixels = sum(math.prod(image.shape) for image in preprocessing.find_images(spaces, config))
    embedded = preprocessing.one_hot_size(spaces) * preprocessing.embeds_choices(spaces, config)
    width = 128 if size.inputs + embedded - pixels + size.outputs > 12 else 64
    count = sum(leaf.size for leaf in spaces.action if leaf.kind is LeafKind.BOX)
    return {
        "hidden": (width, width),
        "initial_log_std": round(min(-0.5, max(-1.5, -math.log(count) / 2)), 2) if count else 0.0,
        "slow_noise": round(0.25 / count, 3) if count else 0.0,
    }
