"""RUDDER's lessons buffer: the episodes whose returns were predicted worst."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.spaces import Arrays

# An episode is kept for this many updates at most. Its features go stale as the encoder learns,
# and one whose return is mere noise would otherwise stay for good.
_LIFETIME = 100


@dataclass(eq=False)
class EncodedEpisode:
    features: Tensor  # [length + 1, F]
    actions: Tensor  # [length, A]
    earned: float
    error: float = 0.0
    """The predictor's squared error at the last step, when it last saw this episode."""
    age: int = 0


class LessonsBuffer:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.episodes: list[EncodedEpisode] = []

    def add(self, new: list[EncodedEpisode]) -> None:
        """Keeps the worst predicted of the old and the new episodes. Call it once an update."""
        for lesson in self.episodes:
            lesson.age += 1
        young = [lesson for lesson in self.episodes + new if lesson.age < _LIFETIME]
        self.episodes = sorted(young, key=lambda lesson: -lesson.error)[: self._capacity]

    def sample(self, count: int) -> list[EncodedEpisode]:
        """Returns up to `count` different episodes, with odds that follow their error's rank."""
        if len(self.episodes) <= count:
            return list(self.episodes)
        ranked = sorted(self.episodes, key=lambda lesson: lesson.error)
        chosen = torch.multinomial(torch.arange(1.0, len(ranked) + 1), count)
        return [ranked[index] for index in chosen.tolist()]

    def get_data(self) -> Arrays:
        kept = self.episodes
        if not kept:
            return {}
        return {
            "lessons/features": torch.cat([lesson.features for lesson in kept]).cpu().numpy(),
            "lessons/actions": torch.cat([lesson.actions for lesson in kept]).cpu().numpy(),
            "lessons/facts": np.array([(len(k.actions), k.earned, k.error, k.age) for k in kept]),
        }

    def set_data(self, shards: list[Arrays], rank: int, ranks: int, device: torch.device) -> None:
        saved: list[tuple[Tensor, Tensor, list[float]]] = []
        for shard in (shard for shard in shards if "lessons/facts" in shard):
            facts = shard["lessons/facts"].tolist()
            lengths = [int(length) for length, *_ in facts]
            features = torch.tensor(shard["lessons/features"]).split([n + 1 for n in lengths])
            actions = torch.tensor(shard["lessons/actions"]).split(lengths)
            saved += zip(features, actions, facts, strict=True)
        ours = [
            EncodedEpisode(observed.to(device), acted.to(device), earned, error, int(age))
            for observed, acted, (_, earned, error, age) in saved[rank::ranks]
        ]
        self.episodes = sorted(ours, key=lambda lesson: -lesson.error)[: self._capacity]
