"""A deterministic policy with noise added for exploration, and critics of its actions."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rollcast_common.data.contract import NORMAL, Contract, next_name
from rollcast_common.data.spaces import Spaces
from rollcast_learner.core.batch import Tensors
from rollcast_learner.models.acting import NOISE_STATE, ActingModule
from rollcast_learner.models.actions import SAMPLE, ActionHead, RawAction
from rollcast_learner.models.config import ModelConfig
from rollcast_learner.models.encoders import (
    build_encoder,
    describe_encoder,
    encoder_input,
    mlp,
    orthogonal,
)
from rollcast_learner.models.preprocessing import Preprocessor
from rollcast_learner.models.recurrent import state_spec


class Critics(nn.Module):
    """MLPs over the observation and the action. Any CNN, or the user's encoder, serves them all."""

    def __init__(
        self, features: Preprocessor, spaces: Spaces, config: ModelConfig, actions: int, count: int
    ) -> None:
        super().__init__()
        self.encoder, size = build_encoder(
            features, spaces, config.model_copy(update={"hidden": ()})
        )
        sizes = (size + actions, *config.hidden)
        self.heads = nn.ModuleList(
            mlp(sizes[0], config.hidden, config.activation).append(
                orthogonal(nn.Linear(sizes[-1], 1), gain=1.0)
            )
            for _ in range(count)
        )

    def forward(self, read: Any, action: Tensor) -> Tensor:
        """[critics, N]."""
        inputs = torch.cat([self.encoder(read), action], dim=1)
        return torch.stack([head(inputs)[:, 0] for head in self.heads])

    def guide(self, read: Any, action: Tensor) -> Tensor:
        """The first one's values, [N], for the gradient of the action."""
        with torch.no_grad():
            encoded = self.encoder(read)
        values: Tensor = self.heads[0](torch.cat([encoded, action], dim=1))
        return values[:, 0]


class Deterministic(ActingModule):
    """Actions lie within ±1, which maps to the bounds. `exploration` is the noise's σ."""

    def __init__(
        self,
        spaces: Spaces,
        config: ModelConfig,
        critics: int,
        theta: float | None,
        training_exploration: float,
    ) -> None:
        """With `theta` the noise is Ornstein-Uhlenbeck, x ← (1 - θ) x + N(0, 1). Else Gaussian."""
        super().__init__()
        self.training_exploration = training_exploration
        self._config = config
        self._theta = theta
        self.features = Preprocessor(spaces, config)
        self.actions = ActionHead(spaces, 0.0)
        size = self.actions.outputs
        trunk, width = build_encoder(self.features, spaces, config)
        self.actor = nn.Sequential(trunk, orthogonal(nn.Linear(width, size), gain=0.01))
        self.critics = Critics(self.features, spaces, config, size, critics)
        state = () if theta is None else (state_spec("noise", size),)
        extras = tuple(spec for spec in self.actions.extras if spec.name == SAMPLE)
        self.contract = Contract(spaces, state, extras, normal_noise=size)

    def describe(self) -> Iterator[str]:
        yield from describe_encoder(self.features, self._config)
        yield f"{len(self.critics.heads)} critic(s) of the same size"

    def read(self, observation: Mapping[str, Tensor]) -> Any:
        """What `actor` and `critics` take. The actor's output is the action before its tanh."""
        return encoder_input(self.features, self._config, observation)

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        noise, state = inputs[NORMAL], {}
        if self._theta is not None:
            noise = state[next_name(NOISE_STATE)] = (1 - self._theta) * inputs[NOISE_STATE] + noise
        action = self.actor(self.read(inputs)).tanh() + inputs["exploration"][:, None] * noise
        return self.actions.answer(RawAction(None, action.clamp(-1, 1))) | state
