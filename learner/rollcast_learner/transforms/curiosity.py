"""The base of RND and ICM, which pay for a network's error on what is new."""

from abc import abstractmethod
from typing import Any, NamedTuple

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
# Two rows count as one place at a mean squared distance well below this.
_ALIKE = 0.01
_WINDOW = 128


class Surprise(NamedTuple):
    errors: Tensor  # [T · B], squared
    loss: Tensor  # [T · B], to train on
    embedding: Tensor  # [T · B, size], of where each step led, with a variance of about 1


def count_visits(embedding: Tensor, first: Tensor) -> Tensor:
    """Returns [T · B]: how many rows up to each, in its episode and its unroll, are like it.

    This is the episodic count of Badia et al. (2020), as far back as a batch reaches.
    """
    if len(first) > _WINDOW:  # The cost grows with the square of the length.
        parts = zip(embedding.split(_WINDOW * first.shape[1]), first.split(_WINDOW), strict=True)
        return torch.cat([count_visits(*part) for part in parts])
    rows = embedding.view(*first.shape, -1).transpose(0, 1)
    alike = (-torch.cdist(rows, rows).square() / (rows.shape[-1] * _ALIKE)).exp()
    episodes = first.cumsum(0).T
    earlier = (episodes[:, :, None] == episodes[:, None]).tril(-1)
    return 1 + (alike * earlier).sum(2).T.flatten()


class Curiosity(Bonus):
    """The network learns from a sample of the whole run.

    On fresh batches it would forget, and lead the policy round in circles. Weight decay keeps it
    from fitting what is rare, so the bonus still leads back to the edge of what is known. Its
    error is divided by the episode's visits, or the policy would linger, and seldom get that far.
    """

    optimizer: Optimizer
    """It trains the `predictor`, and any other network."""
    predictor: nn.Module

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.errors = RecentNormalizer().to(self.device)
        self._history = Reservoir(self.policy.contract, self.device)

    @abstractmethod
    def predict(self, batch: Batch, inputs: EncoderInputs) -> Surprise:
        """Runs the networks on a batch."""

    def observe_fresh(self, batch: Batch) -> None:
        super().observe_fresh(batch)
        self._history.add(batch)

    def learn(self, batch: Batch, inputs: EncoderInputs) -> Tensor:
        with torch.no_grad():
            surprise = self.predict(batch, inputs)
            errors = surprise.errors.sqrt() / count_visits(surprise.embedding, batch.rows.first[1:])
        self.errors.update(errors, batch.valid.flatten())
        self.metrics = {"curiosity_bonus": losses.mean(errors, losses.mean_weights(batch.valid))}
        if batch.steps is not None:  # A replay's transitions are old too, and may span more steps.
            self._train(batch)
        else:
            for _ in range(_STEPS):
                self._train(self._history.draw(_ROWS))
        return self.errors.forward(errors).view_as(batch.valid)

    def get_data(self) -> Arrays:
        return self._history.get_data(_PREFIX)

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        if shards:
            self._history.set_data(shards[rank % len(shards)], _PREFIX)

    def _train(self, past: Batch) -> None:
        each = self.predict(past, self.features(past.rows.flat_observation())).loss
        weights = [p.flatten() for p in self.predictor.parameters() if p.ndim > 1]
        decay = _WEIGHT_DECAY * torch.cat(weights).square().sum()
        loss = losses.mean(each, losses.mean_weights(past.valid))
        self.optimizer.minimize(loss + decay, self.config.lr)
