"""The `model` section of the config."""

from typing import Literal

from rollcast_learner.config.section import Count, Section


class ModelConfig(Section):
    """The network. Its encoders are chosen from the observation space."""

    hidden: tuple[Count, ...] = (64, 64)
    """Layer sizes of the MLP for all observations that are not images."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The MLP's activation."""
    shared_trunk: bool | None = None
    """Whether policy and value share all but their last layers. Default: only with images."""
    normalize_observations: bool = True
    """Scale observations that are not images by their running mean and deviation."""
    initial_log_std: float = 0.0
    """Of continuous actions, whose bounds are scaled to ±1."""
