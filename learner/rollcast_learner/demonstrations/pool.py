"""Keeps demonstrations in memory to draw batches from, and streams those that do not fit."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.replay import stored_batch
from rollcast_learner.buffers.replay_storage import ReplayStorage, older_frames, row_specs
from rollcast_learner.buffers.unrolls import episode_unroll, split_in_time
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch
from rollcast_learner.demonstrations.dataset import Dataset, read_checked
from rollcast_learner.models.acting import NOISE_STATE
from rollcast_learner.models.actions import SAMPLE, ActionHead

MAX_BYTES = 256 << 20
# A model with memory gets sequences of this length, counted from each episode's start.
_SEQUENCE_LENGTH = 64
# While streaming, one new step is read for so many that are drawn.
_DRAWS_PER_STEP = 8

EpisodeIndex = tuple[Dataset, int]


def list_episodes(datasets: Sequence[Dataset]) -> list[EpisodeIndex]:
    return [(dataset, index) for dataset in datasets for index in range(dataset.episodes)]


def read_unrolls(episodes: Sequence[EpisodeIndex], contract: Contract) -> Iterator[Unroll]:
    """Yields each episode as if the policy had played it. What only a critic sees is 0."""
    spaces, head = contract.spaces, ActionHead(contract.spaces)
    for dataset, index in episodes:
        arrays, rewards, terminated = read_checked(dataset, index)
        if not len(rewards):
            continue
        arrays |= {x.name: x.zeros(len(rewards) + 1) for x in spaces.observation if x.for_critic}
        if not spaces.masked:
            arrays.pop("mask", None)
        if any(spec.name == SAMPLE for spec in contract.extras):
            arrays[SAMPLE] = head.unscale(arrays)
        yield episode_unroll(contract, arrays, rewards, terminated)


class DemonstrationPool:
    """Holds its share of `MAX_BYTES`. Any other episodes take their place as batches are drawn."""

    def __init__(
        self, episodes: list[EpisodeIndex], contract: Contract, device: torch.device
    ) -> None:
        self.episodes, self._contract, self._device = episodes, contract, device
        self._memory = [spec for spec in contract.state if spec.name != NOISE_STATE]
        self._random = np.random.default_rng([torch.initial_seed(), collectives.own_rank()])
        row_bytes = sum(spec.nbytes for spec in row_specs(contract, bool(self._memory)))
        spare = 4 * (_SEQUENCE_LENGTH + 1 + older_frames(contract))
        datasets = {dataset for dataset, _ in episodes}
        rows = sum(each.steps + each.episodes for each in datasets)
        share = len(episodes) / sum(each.episodes for each in datasets)
        capacity = min(rows, int(share * MAX_BYTES) // row_bytes) + spare
        self._storage = ReplayStorage(contract, capacity, bool(self._memory))
        self._starts: list[int] = []
        self._pieces, self._owed = self._read_once(), 0.0
        while self._storage.added < capacity - spare // 2 and (piece := next(self._pieces, None)):
            self._add(piece)
        self.streams = self._storage.added >= capacity - spare // 2
        if self.streams:
            laps = (self._read_once() for _ in itertools.count())
            self._pieces = itertools.chain(self._pieces, itertools.chain.from_iterable(laps))

    def draw(self, steps: int, n_step: int = 1) -> Batch:
        """Returns about this many steps: single ones or, for a model with memory, sequences."""
        self._owed += steps / _DRAWS_PER_STEP * self.streams
        while self._owed > 0:
            self._owed -= self._add(next(self._pieces))
        storage, state = self._storage, {}
        arrays: dict[str, Any]
        if self._memory:
            starts = np.array(self._starts)
            starts = starts[storage.holds(starts)]
            self._starts = starts.tolist()
            mean_length = min(_SEQUENCE_LENGTH, storage.steps / len(starts))
            rows = self._random.choice(starts, max(1, round(steps / mean_length)))
            arrays = storage.sequences(rows, _SEQUENCE_LENGTH)
            length = int(arrays["valid"].any(1).sum())
            arrays = {name: a[: length + len(a) - _SEQUENCE_LENGTH] for name, a in arrays.items()}
            state = {spec.name: spec.zeros(len(rows)) for spec in self._memory}
        else:
            arrays = storage.transitions(storage.sample(steps, self._random), n_step, 1.0)
        tensors = {n: torch.as_tensor(a, device=self._device) for n, a in (arrays | state).items()}
        return stored_batch(tensors, self._contract)

    def draw_unobserved(self, steps: int) -> Batch:
        """Returns a batch for `Algorithm.observe` to take into its running statistics."""
        batch = self.draw(steps)
        fresh = torch.cat([batch.valid, torch.zeros_like(batch.valid[:1])])
        return replace(batch, fresh=fresh, observed=False)

    def _read_once(self) -> Iterator[Unroll]:
        order = [self.episodes[index] for index in self._random.permutation(len(self.episodes))]
        for unroll in read_unrolls(order, self._contract):
            yield from split_in_time(unroll, _SEQUENCE_LENGTH)

    def _add(self, piece: Unroll) -> int:
        first = int(self._storage.add(piece)[0, 0])
        self._starts += [first] * bool(self._memory)
        return piece.length
