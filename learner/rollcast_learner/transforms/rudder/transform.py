"""RUDDER (Arjona-Medina et al., 2019): moves a delayed reward to the steps that caused it.

An LSTM predicts each episode's return at every step, and a step's new reward is what it changed in
that prediction. RR, the new rewards under a short trace, is then mixed into the advantage:

    (1 - w q) A + w q RR

where q, the episode's quality, is 0 if its return was predicted poorly or was paid evenly anyway.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.section import Count, Fraction, NonNegative, Positive, Section
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import reverse_scan
from rollcast_learner.models import custom
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.transforms.rudder import redistribution
from rollcast_learner.transforms.rudder.lessons_buffer import EncodedEpisode, LessonsBuffer
from rollcast_learner.transforms.rudder.predictor import ReturnPredictor

REAL, REDISTRIBUTED = "rudder/real", "rudder/redistributed"
"""In `get_data`: the rewards along the latest episode."""

_AT_ONCE = 64


class RudderConfig(Section):
    weight: Fraction = 0.5
    """The most that the redistributed reward counts for in an advantage."""
    quality_threshold: Fraction = 0.2
    """An episode whose return is predicted with this relative error or more keeps its rewards."""
    trace: Fraction = 0.5
    """How much of a step's redistributed reward also counts for the step before."""
    early_weight: NonNegative = 0.5
    """The weight of the predictor's errors before the last step. Lower it if returns are noisy."""
    units: Count = 16
    """Of the predictor's LSTM."""
    lr: Positive = 0.04
    """The predictor's learning rate."""
    steps: Count = 16
    """The predictor's gradient steps in each update."""
    episodes: Count = 8
    """New episodes in each such step, and as many lessons."""
    lessons: Annotated[int, Field(ge=0)] = 64
    """How many of the worst predicted episodes each learner keeps to learn from again."""


class Rudder(nn.Module):
    def __init__(
        self, config: RudderConfig, policy: ActorCritic, parts: int, device: torch.device
    ) -> None:
        """The policy's encoder will see a batch in this many `parts`."""
        super().__init__()
        self._config = config
        self._parts = parts
        self._device = device
        blank = custom.blank_observation(policy.contract.spaces, 2)
        with torch.no_grad():
            size = policy.encode({name: rows.to(device) for name, rows in blank.items()}).shape[1]
        self.predictor = ReturnPredictor(size, policy.actions.feature_size, config.units).to(device)
        self.returns = Normalizer().to(device)
        """Of whole episodes: the units of the predictor."""
        self.optimizer = Optimizer(self.predictor, max_grad_norm=1.0)
        self.lessons = LessonsBuffer(config.lessons)
        self.diagnostics: dict[str, float] = {}
        self._latest: Arrays = {}

    @torch.no_grad()
    def advise(self, batch: Batch, policy: ActorCritic) -> tuple[Tensor, Tensor]:
        """RR in the rewards' units, and w q, both [T, B]. Then it learns from the batch.

        In that order, so that quality is measured on episodes that the predictor has not seen.
        """
        config, returns = self._config, self.returns
        episodes = self._read(batch, policy)
        earned = torch.tensor([episode.earned for episode in episodes], device=self._device)
        advantages, shares = torch.zeros_like(batch.reward), torch.zeros_like(batch.reward)
        trained, errors, qualities = bool(self.optimizer.steps), [], []
        # Those of like length together, so that little is padding.
        order = sorted(range(len(episodes)), key=lambda index: len(episodes[index].actions))
        for chunk in (order[at : at + _AT_ONCE] for at in range(0, len(order), _AT_ONCE)):
            standard, lengths = self._predict([episodes[index] for index in chunk])
            # As departures from the mean return, which is so the first step's baseline.
            predicted, actual = standard / returns.scale, earned[chunk] - returns.shift
            rewards = redistribution.redistribute(predicted, actual, lengths)
            traced = reverse_scan(rewards, torch.full_like(rewards, config.trace))
            final = redistribution.last(predicted, lengths) + returns.shift
            errors.append(redistribution.relative_errors(final, earned[chunk], returns.shift))
            quality = redistribution.quality(errors[-1], config.quality_threshold) * trained
            for place, index in enumerate(chunk):
                column, start, stop = batch.episodes[index]
                quality[place] *= redistribution.unevenness(batch.reward[start:stop, column])
                advantages[start:stop, column] = traced[: stop - start, place]
                shares[start:stop, column] = config.weight * quality[place]
            qualities.append(quality)
            self._keep_example(batch.reward[start:stop, column], rewards[: stop - start, -1])
        if errors:
            self.diagnostics = {
                "rudder_error": float(torch.cat(errors).median()),
                "rudder_quality": float(torch.cat(qualities).mean()),
            }
        returns.update(earned, torch.ones_like(earned, dtype=torch.bool))
        self.predictor.observe([(episode.features, episode.actions) for episode in episodes])
        self._learn(episodes)
        return advantages, shares

    def get_data(self) -> Arrays:
        return self.lessons.get_data() | self._latest

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        self.lessons.set_data(shards, rank, ranks, self._device)
        for shard in shards:
            self._latest |= {name: shard[name] for name in (REAL, REDISTRIBUTED) if name in shard}

    def _read(self, batch: Batch, policy: ActorCritic) -> list[EncodedEpisode]:
        if not batch.episodes:
            return []
        rows, rewards = batch.rows, batch.reward.cpu().numpy()
        parts = [
            policy.encode(part.flat_observation()).unflatten(0, part.first.shape)
            for part in rows.split(self._parts)
        ]
        features = torch.cat(parts, dim=1)
        actions = policy.actions.as_features(policy.actions.from_env(rows.action, rows.extras))
        return [
            EncodedEpisode(
                features[start : stop + 1, column].clone(),
                actions[start:stop, column].clone(),
                float(rewards[start:stop, column].sum()),
            )
            for column, start, stop in batch.episodes
        ]

    def _predict(self, episodes: list[EncodedEpisode]) -> tuple[Tensor, Tensor]:
        """[T, E] predictions in the predictor's units, and [E] lengths. Notes each one's error."""
        lengths = torch.tensor([len(episode.actions) for episode in episodes], device=self._device)
        predicted: Tensor = self.predictor(
            pad_sequence([episode.features for episode in episodes]),
            pad_sequence([episode.actions for episode in episodes]),
        )
        finals = redistribution.last(predicted.detach(), lengths)
        for episode, final in zip(
            episodes, self.returns.shift.addcdiv(finals, self.returns.scale).tolist(), strict=True
        ):
            episode.error = (final - episode.earned) ** 2
        return predicted, lengths

    @torch.enable_grad()
    def _learn(self, new: list[EncodedEpisode]) -> None:
        config, returns = self._config, self.returns
        anywhere = collectives.sum_over_ranks(torch.tensor(len(new)))
        for _ in range(config.steps if anywhere else 0):
            chosen = [new[index] for index in torch.randperm(len(new))[: config.episodes].tolist()]
            if episodes := chosen + self.lessons.draw(config.episodes):
                earned = torch.tensor([episode.earned for episode in episodes], device=self._device)
                predicted, lengths = self._predict(episodes)
                targets = (earned - returns.shift) * returns.scale
                loss = redistribution.prediction_losses(
                    predicted, targets, lengths, config.early_weight
                ).mean()
                self.diagnostics["rudder_loss"] = loss.item()
            else:  # This rank has nothing to add to the others' gradient.
                loss = self.predictor.head.bias.sum() * 0
            self.optimizer.minimize(loss, config.lr)
        self.lessons.add(new)

    def _keep_example(self, real: Tensor, departures: Tensor) -> None:
        rewards = departures.clone()
        rewards[0] += self.returns.shift
        self._latest = {REAL: real.cpu().numpy().copy(), REDISTRIBUTED: rewards.cpu().numpy()}
