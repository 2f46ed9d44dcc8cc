"""The intrinsic curiosity module (Pathak et al., 2017): a bonus for surprising results of actions.

    bonus[t] = ‖f(φ(s[t]), a[t]) - φ(s[t+1])‖²

φ learns only from guessing which action was taken, so it ignores what no action can change.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rollcast_learner.core.batch import Batch
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.actions import RawAction
from rollcast_learner.models.layers import mlp
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.bonus import Curiosity, RecentNormalizer

_FEATURES = 32


class ICM(Curiosity):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        width, head = (self.config.hidden or (64,))[-1], self.actions

        def model(inputs: int, outputs: int) -> nn.Module:
            return mlp(inputs, [width], "relu").append(nn.Linear(width, outputs)).to(self.device)

        self.models = nn.ModuleDict(
            {
                "encoder": self.network(_FEATURES),
                "inverse": model(2 * _FEATURES, head.outputs),
                "dynamics": model(_FEATURES + head.feature_size, _FEATURES),
            }
        )
        self.errors = RecentNormalizer().to(self.device)
        self.optimizer = Optimizer(self.models, max_grad_norm=1.0)

    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        models, columns = self.models, batch.valid.shape[1]
        # At a fixed size, the features cannot shrink or swell to change the error.
        features = nn.functional.layer_norm(models["encoder"](inputs), [_FEATURES])
        before, after, actions = (
            features[:-columns],
            features[columns:],
            self.action_features(batch),
        )
        predicted = models["dynamics"](torch.cat([before.detach(), actions], 1))
        errors = (predicted - after.detach()).square().mean(1)

        discrete = self.actions.from_env(batch.rows.action, batch.rows.extras).discrete
        taken = RawAction(
            None if discrete is None else discrete.flatten(0, 1),
            actions[:, : self.actions.normal_noise],
        )
        guess = self.actions.distribution(models["inverse"](torch.cat([before, after], 1)))
        return self.pay_and_learn(errors, errors - guess.log_prob(taken), batch)
