"""A buffer that joins each slot's unrolls, and makes batches of the episodes that have ended.

An episode that is too long, or that a fault or a lost unroll breaks, is trained on in parts. Each
bootstraps from its last row, as an unroll does, and none is listed in `Batch.episodes`.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from rollcast_common.data.steps import FIRST, PADDING, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_common.logs import log
from rollcast_learner.buffers.base import Buffer, BufferSetup
from rollcast_learner.buffers.unrolls import MAX_SILENT_UPDATES, timed_arrays
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch, EpisodeSpan, make_batch
from rollcast_learner.core.serials import column_origins


@dataclass(frozen=True)
class WholeEpisodes:
    """Batches of episodes that have ended, laid end to end in columns. See `Batch.episodes`."""

    max_length: int = 1000
    """An episode that is still going after this many steps comes in parts."""


class _ColumnPart(NamedTuple):
    """Rows `first` to `last` of a column, both included."""

    unroll: Unroll
    column: int
    first: int
    last: int


@dataclass
class _OpenEpisode:
    has_start: bool
    ended: bool = False
    steps: int = 0
    segments: list[_ColumnPart] = field(default_factory=list)
    next_column: int = 0
    last_version: int = 0


class EpisodeBuffer(Buffer):
    """Holds steps back until their episode has ended.

    It saves nothing, since the envs of a resumed run begin new episodes.
    """

    def __init__(self, setup: BufferSetup, config: WholeEpisodes, batch_size: int) -> None:
        super().__init__(setup)
        self._max_length = config.max_length
        self._batch_size = batch_size * collectives.count_ranks()
        self._open: dict[int, _OpenEpisode] = {}
        self._ready: list[_OpenEpisode] = []
        self._version = 0
        self._warned = False
        self._diagnostics: dict[str, float] = {}

    def add(self, unrolls: list[Unroll], version: int) -> None:
        self._version = version
        for unroll in unrolls:
            for column, (slot, count) in enumerate(column_origins(unroll)):
                self._add_column(unroll, column, slot, count)
        cutoff = version - MAX_SILENT_UPDATES
        silent = [slot for slot, episode in self._open.items() if episode.last_version <= cutoff]
        self._ready += map(self._open.pop, silent)

    def sample(self) -> Iterator[Batch]:
        if count := _steps_on_all_ranks(self._ready) // self._batch_size:
            ready, self._ready = self._ready, []
            for episodes in (ready[index::count] for index in range(count)):
                if _steps_on_all_ranks(episodes):
                    yield self._batch_of(episodes)

    def diagnostics(self) -> dict[str, float]:
        return self._diagnostics

    def _add_column(self, unroll: Unroll, column: int, slot: int, count: int) -> None:
        kinds = unroll.kind[:, column].tobytes().rstrip(bytes([PADDING]))
        episode = self._open.pop(slot, None)
        if episode and (episode.next_column != count or not kinds):
            self._ready.append(episode)
            episode = None
        starts = [row for row, kind in enumerate(kinds) if kind == FIRST or not row]
        for first, stop in itertools.pairwise([*starts, len(kinds)]):
            episode = episode or _OpenEpisode(has_start=kinds[first] == FIRST)
            episode.segments.append(_ColumnPart(unroll, column, first, stop - 1))
            episode.steps += stop - 1 - first
            episode.ended = kinds[stop - 1] >= TERMINATED
            going = stop == len(kinds) and not episode.ended
            if going and 0 < episode.steps < self._max_length:
                episode.next_column, episode.last_version = count + 1, self._version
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
                f"An episode is longer than {self._max_length} steps. Such episodes are trained "
                "on in parts, and not as whole ones. Set env.max_episode_steps, or raise the "
                "bound, which for the built-in algorithms is algo.max_episode_length."
            )

    def _batch_of(self, episodes: list[_OpenEpisode]) -> Batch:
        spans, length = _lay_out(episodes), max((e.steps for e in episodes), default=1)
        unroll = Unroll.zeros(self.contract, length, 1 + max((s.column for s in spans), default=0))
        fresh = np.zeros(unroll.kind.shape, bool)
        for episode, span in zip(episodes, spans, strict=True):
            _copy(episode, unroll, span)
            # The last row of a part is also the first of the next.
            fresh[span.start : span.stop + episode.ended, span.column] = True
        whole = [s for e, s in zip(episodes, spans, strict=True) if e.has_start and e.ended]
        if len(lags := self._version - unroll.version[unroll.transitions()]):
            self._diagnostics = {
                "whole_share": sum(span.stop - span.start for span in whole) / len(lags),
                "episode_lag": lags.mean(),
            }
        return dataclasses.replace(
            make_batch(unroll, self.contract, self.device),
            fresh=torch.from_numpy(fresh).to(self.device),
            episodes=tuple(whole),
        )


def _steps_on_all_ranks(episodes: list[_OpenEpisode]) -> int:
    """Returns the total, and weighs this rank's gradients by its share of it."""
    return collectives.set_rank_weight(sum(episode.steps for episode in episodes))


def _lay_out(episodes: list[_OpenEpisode]) -> list[EpisodeSpan]:
    """Places episodes end to end in columns as long as the longest, so that little is padding."""
    spans: dict[int, EpisodeSpan] = {}
    column, start, length = -1, 0, 0
    for index, episode in sorted(enumerate(episodes), key=lambda pair: -pair[1].steps):
        length = length or episode.steps
        # Only a column's first row can be given the state that a later part needs.
        if column < 0 or start + episode.steps > length or not episode.has_start:
            column, start = column + 1, 0
        spans[index] = EpisodeSpan(column, start, start + episode.steps)
        start += episode.steps + 1
    return [spans[index] for index in range(len(episodes))]


def _copy(episode: _OpenEpisode, into: Unroll, span: EpisodeSpan) -> None:
    if not episode.has_start:
        opening = episode.segments[0]
        for name, state in into.state.items():
            state[span.column] = opening.unroll.state[name][opening.column]
    at, targets = span.start, timed_arrays(into)
    for unroll, column, first, last in episode.segments:
        for name, rows in timed_arrays(unroll).items():
            # What is observed has one row more than what is done.
            part = rows[first : last + len(rows) - unroll.length, column]
            targets[name][at : at + len(part), span.column] = part
        at += last - first
