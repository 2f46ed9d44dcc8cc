"""Random network distillation (Burda et al., 2019): a bonus for unfamiliar observations.

    bonus[t] = ‖f(s[t+1]) - g(s[t+1])‖²

g is a fixed random network, and f learns to predict it on the observations that it is shown.
"""

from typing import Any

import torch
from torch import Tensor

from rollcast_learner.core.batch import Batch
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.bonus import Curiosity, RecentNormalizer

_OUTPUTS = 32


class RND(Curiosity):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.target = self.network(_OUTPUTS).requires_grad_(False)
        # The outputs of a random CNN would hardly differ between pictures that are much alike.
        self.target_scale = Normalizer(_OUTPUTS).to(self.device)
        self.predictor = self.network(_OUTPUTS, gain=0.1)
        self.errors = RecentNormalizer().to(self.device)
        self.optimizer = Optimizer(self.predictor, max_grad_norm=1.0)

    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        after = inputs.select(slice(batch.valid.shape[1], None))
        with torch.no_grad():
            self.target_scale.update(targets := self.target(after), batch.valid.flatten())
        errors = (self.predictor(after) - self.target_scale(targets)).square().mean(1)
        return self.pay_and_learn(errors, errors, batch)
