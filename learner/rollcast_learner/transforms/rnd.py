"""Random network distillation (Burda et al., 2019): a bonus for unfamiliar observations.

    bonus[t] = ‖f(s[t+1]) - g(s[t+1])‖ / visits[t+1]

g is a fixed random network, and f learns to predict it on the observations that it is shown.
"""

from typing import Any

from rollcast_learner.core.batch import Batch
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.curiosity import Curiosity, Surprise

_OUTPUTS = 32
_LEAST_VARIANCE = 1e-4


class RND(Curiosity):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.target = self.network(_OUTPUTS).requires_grad_(False)
        # It is set by the first batch. A random CNN's outputs hardly differ between like pictures.
        self.target_scale = Normalizer(_OUTPUTS).to(self.device)
        self.predictor = self.network(_OUTPUTS, gain=0.1)
        self.optimizer = Optimizer(self.predictor, max_grad_norm=1.0)

    def predict(self, batch: Batch, inputs: EncoderInputs) -> Surprise:
        after = inputs.select(slice(batch.valid.shape[1], None))
        targets = self.target(after)
        if not (first := self.target_scale).count:
            first.update(targets, batch.valid.flatten())
            first.scale.fill_((first.variance.mean() + _LEAST_VARIANCE).rsqrt())
        targets = (targets - first.shift) * first.scale
        errors = (self.predictor(after) - targets).square().mean(1)
        return Surprise(errors, errors, targets)
