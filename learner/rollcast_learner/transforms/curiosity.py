"""The base of RND and ICM, which pay for a network's error on what is new."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from rollcast_common.data.spaces import Arrays
from rollcast_learner.buffers.reservoir import Reservoir
from rollcast_learner.core import losses
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.models.preprocessing import EncoderInputs
from rollcast_learner.transforms.bonus import Bonus, RecentNormalizer

_ROWS, _STEPS = 256, 2
_PREFIX = "curiosity/"
_WEIGHT_DECAY = 3e-4


class Curiosity(Bonus):
    """The network learns from a sample of the whole run.

    On fresh batches it would forget, and lead the policy round in circles. Weight decay keeps it
    from fitting what is rare, so the bonus still leads back to the edge of what is known.
    """

    optimizer: Optimizer
    """It trains the `predictor`, and any other network."""
    predictor: nn.Module

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.errors = RecentNormalizer().to(self.device)
        self._history = Reservoir(self.policy.contract, self.device)

    @abstractmethod
    def predict(self, batch: Batch, inputs: EncoderInputs) -> tuple[Tensor, Tensor]:
        """Returns each step's squared error, and the loss to train on. Both are [T · B]."""

    def observe_fresh(self, batch: Batch) -> None:
        super().observe_fresh(batch)
        self._history.add(batch)

    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        with torch.no_grad():
            errors = self.predict(batch, inputs)[0].sqrt()
        self.errors.update(errors, batch.valid.flatten())
        self.metrics = {"curiosity_bonus": losses.mean(errors, losses.mean_weights(batch.valid))}
        if batch.steps is not None:  # A replay's transitions are old too, and may span more steps.
            self._train(batch)
        for _ in range(_STEPS * (batch.steps is None)):
            self._train(self._history.draw(_ROWS))
        return self.errors.forward(errors).view_as(batch.valid)

    def get_data(self) -> Arrays:
        return self._history.get_data(_PREFIX)

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        if shards:
            self._history.set_data(shards[rank % len(shards)], _PREFIX)

    def _train(self, past: Batch) -> None:
        each = self.predict(past, self.features(past.rows.flat_observation()))[1]
        weights = [p.flatten() for p in self.predictor.parameters() if p.ndim > 1]
        decay = _WEIGHT_DECAY * torch.cat(weights).square().sum()
        loss = losses.mean(each, losses.mean_weights(past.valid))
        self.optimizer.minimize(loss + decay, self.config.lr)
