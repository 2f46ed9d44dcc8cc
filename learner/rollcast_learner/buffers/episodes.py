"""Whole episodes: joins each slot's unrolls, and makes batches of the episodes that have ended.

An episode that is too long, or that a fault or a lost unroll breaks, is trained on in parts. Each
bootstraps from its last row, as an unroll does, and none is listed in `Batch.episodes`.
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.steps import FIRST, PADDING, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.buffers.base import WholeEpisodes
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch, EpisodeSpan, make_batch
from rollcast_learner.core.serials import column_origins

log = logging.getLogger("rollcast")

# A slot that has sent nothing for this many updates has left or is slow. Its episode is cut.
_PATIENCE = 500


class _Stretch(NamedTuple):
    """Rows `first` to `last` of a column, both included."""

    unroll: Unroll
    column: int
    first: int
    last: int


@dataclass
class _Episode:
    began: bool
    """Whether its first row is here."""
    ended: bool = False
    steps: int = 0
    stretches: list[_Stretch] = field(default_factory=list)
    next_column: int = 0
    heard: int = 0


class EpisodeBuffer:
    def __init__(
        self, needs: WholeEpisodes, batch_size: int, contract: Contract, device: torch.device
    ) -> None:
        self._max_length = needs.max_length
        self._batch_size = batch_size * collectives.count_ranks()
        self._contract = contract
        self._device = device
        self._open: dict[int, _Episode] = {}
        self._ready: list[_Episode] = []
        self._warned = False
        self._diagnostics: dict[str, float] = {}

    def batches(self, unrolls: list[Unroll], version: int) -> Iterator[Batch]:
        for unroll in unrolls:
            for column, (slot, count) in enumerate(column_origins(unroll)):
                self._take(unroll, column, slot, count, version)
        silent = [slot for slot, e in self._open.items() if version - e.heard >= _PATIENCE]
        self._ready += map(self._open.pop, silent)

        count = (
            collectives.set_rank_weight(sum(episode.steps for episode in self._ready))
            // self._batch_size
        )
        if not count:
            return
        ready, self._ready = self._ready, []
        for episodes in (ready[index::count] for index in range(count)):
            if collectives.set_rank_weight(sum(episode.steps for episode in episodes)):
                yield self._batch_of(episodes, version)

    def diagnostics(self) -> dict[str, float]:
        return self._diagnostics

    def get_data(self) -> Arrays:
        """Nothing: the envs of a resumed run begin new episodes."""
        return {}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        pass

    def _take(self, unroll: Unroll, column: int, slot: int, count: int, version: int) -> None:
        kinds = unroll.kind[:, column].tobytes().rstrip(bytes([PADDING]))
        episode = self._open.pop(slot, None)
        if episode and (episode.next_column != count or not kinds):
            self._ready.append(episode)
            episode = None
        starts = [row for row, kind in enumerate(kinds) if kind == FIRST or not row]
        for first, stop in itertools.pairwise([*starts, len(kinds)]):
            episode = episode or _Episode(began=kinds[first] == FIRST)
            episode.stretches.append(_Stretch(unroll, column, first, stop - 1))
            episode.steps += stop - 1 - first
            episode.ended = kinds[stop - 1] >= TERMINATED
            going = stop == len(kinds) and not episode.ended
            if going and 0 < episode.steps < self._max_length:
                episode.next_column, episode.heard = count + 1, version
                self._open[slot] = episode
            elif episode.steps:
                self._ready.append(episode)
                if going:
                    self._warn_of_length()
            episode = None

    def _warn_of_length(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "An episode is longer than %d steps. Such episodes are trained on in parts, and "
                "not as whole ones. Set env.max_episode_steps, or raise the bound, which for the "
                "built-in algorithms is algo.max_episode_length.",
                self._max_length,
            )

    def _batch_of(self, episodes: list[_Episode], version: int) -> Batch:
        spans, length = _lay_out(episodes), max((e.steps for e in episodes), default=1)
        unroll = Unroll.zeros(self._contract, length, 1 + max((s.column for s in spans), default=0))
        fresh = np.zeros(unroll.kind.shape, bool)
        for episode, span in zip(episodes, spans, strict=True):
            _copy(episode, unroll, span)
            # The last row of a part is also the first of the next.
            fresh[span.start : span.stop + episode.ended, span.column] = True
        whole = [s for e, s in zip(episodes, spans, strict=True) if e.began and e.ended]
        if len(lags := version - unroll.version[unroll.transitions()]):
            self._diagnostics = {
                "whole_share": sum(span.stop - span.start for span in whole) / len(lags),
                "episode_lag": lags.mean(),
            }
        return dataclasses.replace(
            make_batch(unroll, self._contract, self._device),
            fresh=torch.from_numpy(fresh).to(self._device),
            episodes=tuple(whole),
        )


def _lay_out(episodes: list[_Episode]) -> list[EpisodeSpan]:
    """End to end in columns as long as the longest, so that padding never dwarfs the data."""
    spans: dict[int, EpisodeSpan] = {}
    column, start, length = -1, 0, 0
    for index, episode in sorted(enumerate(episodes), key=lambda pair: -pair[1].steps):
        length = length or episode.steps
        # Only a column's first row can be given the state that a later part needs.
        if column < 0 or start + episode.steps > length or not episode.began:
            column, start = column + 1, 0
        spans[index] = EpisodeSpan(column, start, start + episode.steps)
        start += episode.steps + 1
    return [spans[index] for index in range(len(episodes))]


def _copy(episode: _Episode, into: Unroll, span: EpisodeSpan) -> None:
    if not episode.began:
        opening = episode.stretches[0]
        for name, state in into.state.items():
            state[span.column] = opening.unroll.state[name][opening.column]
    at = span.start
    for unroll, column, first, last in episode.stretches:
        end = at + last - first
        for name, rows in into.observation.items():
            rows[at : end + 1, span.column] = unroll.observation[name][first : last + 1, column]
        for target, source in (
            (into.reward, unroll.reward),
            (into.kind, unroll.kind),
            (into.mask, unroll.mask),
        ):
            if target is not None and source is not None:
                target[at : end + 1, span.column] = source[first : last + 1, column]
        sources = unroll.action | unroll.extras
        for name, rows in (into.action | into.extras).items():
            rows[at:end, span.column] = sources[name][first:last, column]
        into.version[at:end, span.column] = unroll.version[first:last, column]
        at = end
