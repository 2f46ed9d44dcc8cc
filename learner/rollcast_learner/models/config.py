"""The `model` section of the config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rollcast_common.user_code.references import is_reference
from rollcast_learner.core.config.section import PLAIN, Count, Fraction, Section, Text


class ModelConfig(Section):
    """The network. Its encoders are chosen from the observation space."""

    hidden: tuple[Count, ...] = (64, 64)
    """Layer sizes of the MLP for all observations that are not images."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The MLP's activation: `tanh`, `relu`, `elu` or `silu`."""
    cnn: Literal["auto", "small", "nature", "resnet"] = "auto"
    """The network for each image. `auto` is `nature` from 36×36 up, and `small` below.
    `resnet` is IMPALA's deep network."""
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = "auto"
    """How to read observations of two or more axes: as images with `channels_first` or
    `channels_last`, or `flat` for the MLP."""
    recurrent: Literal["lstm", "gru"] | None = None
    """A recurrent core after the encoder: `lstm` or `gru`."""
    recurrent_size: Count = 128
    """The units of that recurrent core."""
    feed_action_reward: bool = False
    """Also give the recurrent core the last action and reward."""
    shared_trunk: bool | None = None
    """Whether policy and value share all but their last layers. Default: only with images."""
    critic_only: tuple[Text, ...] = ()
    """Keys of a Dict observation that only the critic sees. It then shares no trunk. With several
    agents, `state` means the env's `state()`, unless the observation has such a key."""
    value_layer_norm: bool = False
    """Use layer normalisation and ReLU in the value's MLP, if it has one of its own."""
    normalize_observations: bool = True
    """Scale observations by their running mean and deviation."""
    initial_log_std: float = 0.0
    """The first log standard deviation of continuous actions, whose bounds are scaled to ±1."""
    slow_noise: Fraction = 0.0
    """The share of episodes in which most of a continuous action's noise drifts over about twelve
    steps. A system with inertia hardly feels noise that is new at each step. DDPG ignores it."""
    encoder: str | None = None
    """`module:Class` of your own encoder, in place of the MLP and CNNs."""
    custom: str | None = None
    """`module:Class` of your own `rollcast.Model`, in place of the whole network."""
    kwargs: Annotated[dict[str, Any], PLAIN] = Field(default_factory=dict)
    """Keyword arguments for `encoder` or `custom`."""

    @field_validator("critic_only", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @field_validator("encoder", "custom")
    @classmethod
    def _check_reference(cls, reference: str | None) -> str | None:
        if reference is not None and not is_reference(reference):
            raise ValueError("should be package.module:Class or path/to/file.py:Class")
        return reference

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.custom and (self.encoder or self.recurrent):
            raise ValueError(
                "custom is the whole network, so it cannot go with encoder or recurrent"
            )
        if self.critic_only and self.custom:
            raise ValueError("custom is the whole network, so it cannot go with critic_only")
        if self.feed_action_reward and not self.recurrent:
            raise ValueError("feed_action_reward needs recurrent: lstm or gru")
        if self.kwargs and not (self.custom or self.encoder):
            raise ValueError("kwargs are for encoder or custom, and neither is set")
        return self
