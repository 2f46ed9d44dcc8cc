"""RUDDER (Arjona-Medina et al., 2019): moves a delayed reward to the steps that caused it.

An LSTM predicts each episode's return at every step, and a step's new reward is what it changed in
that prediction. RR, the new rewards under a short trace, is then mixed into the advantage:

    (1 - w q) A + w q RR

where q, the episode's quality, is 0 if its return was predicted poorly or was paid evenly anyway.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rollcast_common.data.spaces import Arrays
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.config.rudder import RudderConfig
from rollcast_learner.core.optimizer import Optimizer
from rollcast_learner.core.returns import reverse_scan
from rollcast_learner.models import custom
from rollcast_learner.models.actor_critic import ActorCritic
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.transforms.base import BatchTransform
from rollcast_learner.transforms.rudder import redistribution
from rollcast_learner.transforms.rudder.lessons_buffer import EncodedEpisode, LessonsBuffer
from rollcast_learner.transforms.rudder.predictor import ReturnPredictor

REAL, REDISTRIBUTED = "rudder/real", "rudder/redistributed"
"""The names under which a checkpoint holds the rewards of the latest episode, for a plot."""

_EPISODES_PER_PASS = 64


class Rudder(BatchTransform):
    policy: ActorCritic

    def __init__(
        self, policy: ActorCritic, device: torch.device, config: RudderConfig, microbatches: int
    ) -> None:
        super().__init__(policy, device)
        self._config = config
        self._microbatches = microbatches
        blank = custom.blank_observation(policy.contract.spaces, 2)
        with torch.no_grad():
            size = policy.encode({name: rows.to(device) for name, rows in blank.items()}).shape[1]
        self.predictor = ReturnPredictor(size, policy.actions.feature_size, config.units).to(device)
        self.returns = Normalizer().to(device)
        """The statistics of whole episodes' returns, which are the predictor's units."""
        self.optimizer = Optimizer(self.predictor, max_grad_norm=1.0)
        self.lessons = LessonsBuffer(config.lessons)
        self._diagnostics: dict[str, float] = {}
        self._example: Arrays = {}

    @torch.no_grad()
    def forward(self, batch: Batch, progress: float) -> Batch:
        """Redistributes first and learns afterwards, so quality is measured on unseen episodes."""
        episodes = self._encode(batch)
        earned = self._returns_of(episodes)
        advantages, shares = self._redistribute(batch, episodes, earned)
        self.returns.update(earned, torch.ones_like(earned, dtype=torch.bool))
        self.predictor.observe([(episode.features, episode.actions) for episode in episodes])
        self._learn(episodes)
        return batch.with_advantages(advantages, shares)

    def diagnostics(self) -> dict[str, float]:
        return self._diagnostics

    def get_data(self) -> Arrays:
        return self.lessons.get_data() | self._example

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        self.lessons.set_data(shards, rank, ranks, self.device)
        for shard in shards:
            self._example |= {name: shard[name] for name in (REAL, REDISTRIBUTED) if name in shard}

    def _redistribute(
        self, batch: Batch, episodes: list[EncodedEpisode], earned: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns RR in the rewards' units, and w q. Both are [T, B]."""
        config, returns = self._config, self.returns
        advantages, shares = torch.zeros_like(batch.reward), torch.zeros_like(batch.reward)
        trained, errors, qualities = bool(self.optimizer.steps), [], []
        # Episodes of similar length share a pass, so that little is padding.
        order = sorted(range(len(episodes)), key=lambda index: len(episodes[index].actions))
        for at in range(0, len(order), _EPISODES_PER_PASS):
            chunk = order[at : at + _EPISODES_PER_PASS]
            standard, lengths = self._predict([episodes[index] for index in chunk])
            # Both are measured from the mean return, which is thus the first step's baseline.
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
            self._diagnostics = {
                "rudder_error": float(torch.cat(errors).median()),
                "rudder_quality": float(torch.cat(qualities).mean()),
            }
        return advantages, shares

    def _encode(self, batch: Batch) -> list[EncodedEpisode]:
        if not batch.episodes:
            return []
        policy, rows, rewards = self.policy, batch.rows, batch.reward.cpu().numpy()
        parts = [
            policy.encode(part.flat_observation()).unflatten(0, part.first.shape)
            for part in rows.split(self._microbatches)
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

    def _returns_of(self, episodes: list[EncodedEpisode]) -> Tensor:
        return torch.tensor([episode.earned for episode in episodes], device=self.device)

    def _predict(self, episodes: list[EncodedEpisode]) -> tuple[Tensor, Tensor]:
        """Returns [T, E] normalised predictions and [E] lengths, and sets each episode's error."""
        lengths = torch.tensor([len(episode.actions) for episode in episodes], device=self.device)
        predicted: Tensor = self.predictor(
            pad_sequence([episode.features for episode in episodes]),
            pad_sequence([episode.actions for episode in episodes]),
        )
        finals = redistribution.last(predicted.detach(), lengths)
        finals = self.returns.shift.addcdiv(finals, self.returns.scale)
        for episode, final in zip(episodes, finals.tolist(), strict=True):
            episode.error = (final - episode.earned) ** 2
        return predicted, lengths

    @torch.enable_grad()
    def _learn(self, new: list[EncodedEpisode]) -> None:
        config, returns = self._config, self.returns
        new_on_all_ranks = collectives.sum_over_ranks(torch.tensor(len(new)))
        for _ in range(config.steps if new_on_all_ranks else 0):
            chosen = [new[index] for index in torch.randperm(len(new))[: config.episodes].tolist()]
            if episodes := chosen + self.lessons.sample(config.episodes):
                predicted, lengths = self._predict(episodes)
                targets = (self._returns_of(episodes) - returns.shift) * returns.scale
                loss = redistribution.prediction_losses(
                    predicted, targets, lengths, config.early_weight
                ).mean()
                self._diagnostics["rudder_loss"] = loss.item()
            else:  # This rank has nothing to add to the others' gradient.
                loss = self.predictor.head.bias.sum() * 0
            self.optimizer.minimize(loss, config.lr)
        self.lessons.add(new)

    def _keep_example(self, real: Tensor, departures: Tensor) -> None:
        rewards = departures.clone()
        rewards[0] += self.returns.shift
        self._example = {REAL: real.cpu().numpy().copy(), REDISTRIBUTED: rewards.cpu().numpy()}
