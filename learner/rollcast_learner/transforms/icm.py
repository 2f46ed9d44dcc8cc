"""The intrinsic curiosity module (Pathak et al., 2017): a bonus for surprising results of actions.

    bonus[t] = ‖f(φ(s[t]), a[t]) - φ(s[t+1])‖ / visits[t+1]

φ learns only from guessing which action was taken, so it ignores what no action can change.
"""

from typing import Any

import torch
from torch import nn

from rollcast_learner.core.batch import Batch
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.actions import RawAction
from rollcast_learner.models.layers import mlp
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.curiosity import Curiosity, Surprise

_FEATURES = 32


class ICM(Curiosity):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        width, head = (self.config.hidden or (64,))[-1], self.actions

        def model(inputs: int, outputs: int) -> nn.Module:
            return mlp(inputs, [width], "relu").append(nn.Linear(width, outputs)).to(self.device)

        self.encoder = self.network(_FEATURES)
        self.inverse = model(2 * _FEATURES, head.outputs)
        self.predictor = model(_FEATURES + head.feature_size, _FEATURES)
        trained = nn.ModuleList([self.encoder, self.inverse, self.predictor])
        self.optimizer = Optimizer(trained, max_grad_norm=1.0)

    def predict(self, batch: Batch, inputs: EncoderInputs) -> Surprise:
        columns = batch.valid.shape[1]
        # At a fixed size, the features cannot shrink or swell to change the error.
        features = nn.functional.layer_norm(self.encoder(inputs), [_FEATURES])
        before, after, actions = (
            features[:-columns],
            features[columns:],
            self.action_features(batch),
        )
        predicted = self.predictor(torch.cat([before.detach(), actions], 1))
        errors = (predicted - after.detach()).square().mean(1)

        discrete = self.actions.from_env(batch.rows.action, batch.rows.extras).discrete
        taken = RawAction(
            None if discrete is None else discrete.flatten(0, 1),
            actions[:, : self.actions.normal_noise],
        )
        guess = self.actions.distribution(self.inverse(torch.cat([before, after], 1)))
        return Surprise(errors, errors - guess.log_prob(taken), after)
