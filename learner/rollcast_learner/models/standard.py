"""The built-in actor-critic network."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from torch import Tensor, nn

from rollcast_common.data.spaces import Spaces
from rollcast_learner.core.batch import Rows, Tensors
from rollcast_learner.models.actions import RawAction
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.custom import CustomActorCritic
from rollcast_learner.models.encoders import StandardEncoder, build_encoder
from rollcast_learner.models.feedback import LAST_ACTION, feedback_for_rows, feedback_for_step
from rollcast_learner.models.layers import RecurrentCore, join, orthogonal
from rollcast_learner.models.preprocessing import EncoderInputs, Preprocessor
from rollcast_learner.models.team_critic import TeamEncoder


def actor_critic(spaces: Spaces, model: ModelConfig) -> ActorCritic:
    """Builds the network that `model` describes, as a policy that samples its actions."""
    return (CustomActorCritic if model.custom else StandardActorCritic)(spaces, model)


def without_own_encoder(config: ModelConfig) -> ModelConfig:
    """Returns the settings for a critic's inputs, which the user's encoder was not written for."""
    return config.model_copy(update={"encoder": None, "kwargs": {}})


class _PrivilegedCritic(nn.Module):
    """Encodes the whole observation, with the parts that the policy does not see."""

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.features = Preprocessor(spaces, without_own_encoder(config))
        self.encoder = StandardEncoder(self.features, config.hidden, config.value_layer_norm)
        self.size = self.encoder.size

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        encoded: Tensor = self.encoder(self.features(observation))
        return encoded


Critic: TypeAlias = _PrivilegedCritic | TeamEncoder


class StandardActorCritic(ActorCritic):
    """The policy and the value each have an encoder, perhaps a recurrent core, and a linear head.

    With a shared trunk, the value has only a head of its own. A `critic` that sees more than the
    policy replaces the value's encoder and core, and reads the policy's memory without training it.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig, critic: Critic | None = None) -> None:
        super().__init__(spaces, config)
        self.critic = critic or (_PrivilegedCritic(spaces, config) if config.critic_only else None)
        shared = bool(self.features.images) if config.shared_trunk is None else config.shared_trunk
        shared |= bool(self.critic)
        self.trunk, size = build_encoder(self.features)
        self.value_trunk = None if shared else _value_encoder(self.features)
        self.core: RecurrentCore | None = None
        self.value_core: RecurrentCore | None = None
        state = {}
        if config.feed_action_reward:
            state["action"] = (self.actions.feature_size,)
            size += self.actions.feature_size + 1
        if config.recurrent:
            self.core = RecurrentCore(config.recurrent, size, config.recurrent_size, "policy")
            state |= self.core.state_shapes
            if not shared:
                self.value_core = RecurrentCore(config.recurrent, size, self.core.size, "value")
                state |= self.value_core.state_shapes
            size = self.core.size
        # A small last layer starts the policy off close to uniform.
        self.policy_head = orthogonal(nn.Linear(size, self.actions.outputs), gain=0.01)
        if self.critic:
            size = self.critic.size + size * bool(self.core)
        self.value_head = orthogonal(nn.Linear(size, 1), gain=1.0)
        self.declare_state(spaces, state)

    def describe(self) -> Iterator[str]:
        yield from self.features.describe()
        if self.config.recurrent:
            yield f"{self.config.recurrent.upper()} of {self.config.recurrent_size}"
        if self.critic:
            yield f"the critic also sees {', '.join(self.critic_only) or 'the team'}"
            return
        yield f"policy and value {'share a' if self.value_trunk is None else 'each have a'} trunk"

    def hidden_weights(self) -> list[Tensor]:
        layers = (m for m in self.modules() if isinstance(m, nn.Linear | nn.Conv2d))
        return [m.weight for m in layers if m not in (self.policy_head, self.value_head)]

    def zero_values(self) -> None:
        nn.init.zeros_(self.value_head.weight)

    def encode(self, observation: Mapping[str, Tensor]) -> Tensor:
        if not (self.features.images or self.config.encoder):
            return super().encode(observation)
        encoded: Tensor = self.trunk(self.features(observation))
        return encoded

    def step(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensors]:
        features = self.features(inputs)
        hidden = self.trunk(features)
        if not self.core:
            return self.policy_head(hidden), {}
        fed = feedback_for_step(inputs) if self.config.feed_action_reward else []
        hidden, state = self.core.step(join([hidden, *fed]), inputs)
        if self.value_core and self.value_trunk is not None:
            # The learner needs the value's state at the start of each unroll too.
            state |= self.value_core.step(join([self.value_trunk(features), *fed]), inputs)[1]
        return self.policy_head(hidden), state

    def act_outputs(self, action: RawAction, state: Tensors) -> Tensors:
        if self.config.feed_action_reward:
            state[LAST_ACTION] = self.actions.as_features(action)
        return super().act_outputs(action, state)

    def unroll(self, rows: Rows, length: int) -> tuple[Tensor, Tensor]:
        features, acted = self.features(rows.flat_observation()), length * rows.first.shape[1]
        if self.value_trunk is not None and not self.core and isinstance(features, EncoderInputs):
            # The policy's trunk can skip the last row, which is there only to be valued.
            outputs = self.policy_head(self.trunk(features.select(slice(acted))))
            return outputs, self.value_head(self.value_trunk(features))

        fed = feedback_for_rows(rows, self.actions) if self.config.feed_action_reward else []

        def run(trunk: nn.Module, core: RecurrentCore | None) -> Tensor:
            hidden: Tensor = trunk(features)
            return core.unroll(join([hidden, *fed]), rows.first, rows.state) if core else hidden

        hidden = value_hidden = run(self.trunk, self.core)
        if self.critic:
            value_hidden = join(
                [self.critic(rows.flat_observation()), *[hidden.detach()] * bool(self.core)]
            )
        elif self.value_trunk is not None:
            value_hidden = run(self.value_trunk, self.value_core)
        return self.policy_head(hidden)[:acted], self.value_head(value_hidden)


def _value_encoder(features: Preprocessor) -> nn.Module:
    config = features.config
    if config.value_layer_norm and not config.encoder:
        return StandardEncoder(features, config.hidden, layer_norm=True)
    return build_encoder(features)[0]
