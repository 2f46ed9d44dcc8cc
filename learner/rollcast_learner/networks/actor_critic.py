"""A policy and a value function over one observation."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor, nn

from rollcast_common.acting import Contract
from rollcast_common.spaces import Spaces
from rollcast_learner.experience.batch import Rows
from rollcast_learner.networks.acting import ActingModule
from rollcast_learner.networks.actions import ActionHead, Distribution
from rollcast_learner.networks.config import ModelConfig
from rollcast_learner.networks.encoders import Encoder, orthogonal
from rollcast_learner.networks.features import Features


class Prediction(NamedTuple):
    """What the model makes of the rows that were acted on."""

    policy: Distribution
    log_prob: Tensor
    """[T, B], of the actions that were taken."""
    value: Tensor
    """[T, B]."""
    bootstrap: Tensor
    """[B], the value of the last observed row."""


class ActorCritic(ActingModule):
    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.features = Features(spaces, config)
        self.actions = ActionHead(spaces, config.initial_log_std)
        shared = bool(self.features.images) if config.shared_trunk is None else config.shared_trunk
        self.trunk = Encoder(self.features, config)
        self.value_trunk = None if shared else Encoder(self.features, config)
        # A small last layer starts the policy off close to uniform.
        self.policy_head = orthogonal(nn.Linear(self.trunk.size, self.actions.outputs), gain=0.01)
        self.value_head = orthogonal(nn.Linear(self.trunk.size, 1), gain=1.0)
        self.contract = Contract(
            spaces,
            extras=self.actions.extras,
            uniform_noise=self.actions.uniform_noise,
            normal_noise=self.actions.normal_noise,
        )

    def act(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.policy_head(self.trunk(self.features(inputs)))
        policy = self.actions.distribution(outputs, inputs.get("mask"))
        return self.actions.answer(policy, policy.draw(inputs, inputs["exploration"]))

    def predict(self, rows: Rows) -> Prediction:
        length, columns = rows.length, rows.first.shape[1]
        inputs = self.features(rows.flat_observation())
        if self.value_trunk is None:
            value_hidden = self.trunk(inputs)
            hidden = value_hidden[: length * columns]
        else:
            value_hidden = self.value_trunk(inputs)
            hidden = self.trunk(inputs.head(length * columns))
        values = self.value_head(value_hidden).view(-1, columns)
        outputs = self.policy_head(hidden).view(length, columns, -1)

        policy = self.actions.distribution(outputs, rows.mask)
        log_prob = policy.log_prob(self.actions.taken(rows.action, rows.extras))
        return Prediction(policy, log_prob, values[:length], values[-1])
