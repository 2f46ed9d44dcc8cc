"""Saves a replay in segments that never change, so that a checkpoint writes only what is new.

A segment holds a span of rows. It also holds again the older rows that were the last of their slots
before, since those get their action only with the slot's next unroll.
"""

import secrets
from typing import NamedTuple

import numpy as np

from rollcast_common.data.spaces import Array, Arrays
from rollcast_common.logs import log
from rollcast_learner.buffers.priorities import StartIndex
from rollcast_learner.buffers.replay_storage import NUMBER, ReplayStorage
from rollcast_learner.core.component import join_segments, split_segments

_PREFIX = "replay/"
_SPAN, _STARTS = "span", "starts"
_PRIORITIZED, _PRIORITIES = f"{_PREFIX}prioritized_rows", f"{_PREFIX}priorities"
_LARGEST_BYTES = 64 << 20
# A small last segment is written again with the new rows, so that there are never many files.
_SMALL_BYTES, _SMALL_SHARE = 16 << 20, 1 / 64


class _SavedRows(NamedTuple):
    name: str
    first: int
    stop: int
    older_rows: Array


class _Stretch(NamedTuple):
    """Saved rows without a gap."""

    first: int
    stop: int
    segments: dict[str, Arrays]
    shard: Arrays


class ReplaySegments:
    """Makes a replay's part of `get_data`, and restores the replay from it."""

    def __init__(self, storage: ReplayStorage, starts: StartIndex | None) -> None:
        self._storage = storage
        self._starts = starts
        self._saved: list[_SavedRows] = []
        self._tails = np.zeros(0, np.int64)

    @property
    def unsaved_bytes(self) -> int:
        return (self._storage.added - self._first_unsaved) * self._storage.row_bytes

    def get_data(self) -> Arrays:
        """Returns the new segments, the names of the earlier ones, and all priorities."""
        new = self._cut_new_segments() if self.unsaved_bytes else {}
        data = join_segments({each.name: new.get(each.name, {}) for each in self._saved})
        if starts := self._starts:
            (live,) = starts.tree.weights.nonzero()
            data[_PRIORITIZED] = starts.rows[live]
            data[_PRIORITIES] = starts.tree.weights[live].astype(np.float32)
        return data

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        if same_ranks := len(shards) == ranks:
            shards, rank, ranks = [shards[rank]], 0, 1
        stretches = [stretch for shard in shards for stretch in _find_stretches(shard)]
        total, storage = sum(each.stop - each.first for each in stretches), self._storage
        # If the rows keep their numbers, later checkpoints can go on using these segments.
        reused = same_ranks and len(stretches) == 1 and _PREFIX not in stretches[0].segments
        for stretch in stretches:
            # The newest rows of each stretch that there is room for are cut into one part a rank.
            size = stretch.stop - stretch.first
            kept = min(size, size * storage.capacity * ranks // max(1, total))
            each = min(-(-kept // ranks), storage.capacity)
            stop = max(stretch.first, stretch.stop - rank * each)
            first = min(stop, max(stretch.stop - kept, stop - each))
            if reused:
                storage.number_from(first)
                self._saved = [_describe(*segment) for segment in stretch.segments.items()]
            storage.restore(stretch.segments.values(), first, stop)
            if self._starts:
                self._restore_starts(self._starts, stretch, first, stop)
        if stretches:
            log.info("The replay goes on with %s steps.", f"{storage.steps:,}")
        else:
            log.info("The replay starts empty, since none was saved (its setting `save`).")

    @property
    def _first_unsaved(self) -> int:
        return max(self._saved[-1].stop if self._saved else 0, self._storage.oldest)

    def _cut_new_segments(self) -> dict[str, Arrays]:
        storage, older, new = self._storage, self._tails, {}
        saved = self._saved = [each for each in self._saved if each.stop > storage.oldest]
        small = min(_SMALL_BYTES / storage.row_bytes, _SMALL_SHARE * storage.capacity)
        if saved and saved[-1].stop - saved[-1].first < small:
            older = np.union1d(older, saved.pop().older_rows)
        longest = max(1, _LARGEST_BYTES // storage.row_bytes)
        for first in range(self._first_unsaved, storage.added, longest):
            stop = min(first + longest, storage.added)
            older = older[(older >= storage.oldest) & (older < first)]
            saved.append(_SavedRows(f"{first:012d}-{secrets.token_hex(8)}", first, stop, older))
            new[saved[-1].name], older = self._read(saved[-1]), older[:0]
        self._tails = storage.tails()
        return new

    def _read(self, segment: _SavedRows) -> Arrays:
        rows = np.concatenate([segment.older_rows, np.arange(segment.first, segment.stop)])
        arrays = self._storage.get_rows(rows) | {_SPAN: np.array([segment.first, segment.stop])}
        if (starts := self._starts) and starts.state:
            own = np.isin(starts.rows, rows)
            arrays |= {name: a[own] for name, a in (starts.state | {_STARTS: starts.rows}).items()}
        return arrays

    def _restore_starts(self, starts: StartIndex, stretch: _Stretch, first: int, stop: int) -> None:
        shift = self._storage.added - stop
        priorities = np.zeros(stop - first)
        if (rows := stretch.shard.get(_PRIORITIZED)) is not None:
            inside = (rows >= first) & (rows < stop)
            priorities[rows[inside] - first] = stretch.shard[_PRIORITIES][inside]
        if not starts.state:
            (moves,) = self._storage.begins_transition(np.arange(first, stop) + shift).nonzero()
            starts.add(moves + first + shift, {}, priorities[moves])
            return
        for segment in stretch.segments.values():
            inside = (segment[_STARTS] >= first) & (segment[_STARTS] < stop)
            rows, state = segment[_STARTS][inside], {k: segment[k][inside] for k in starts.state}
            starts.add(rows + shift, state, priorities[rows - first])


def _describe(name: str, segment: Arrays) -> _SavedRows:
    first, stop = segment[_SPAN].tolist()
    return _SavedRows(name, first, stop, segment[NUMBER][segment[NUMBER] < first])


def _find_stretches(shard: Arrays) -> list[_Stretch]:
    """There is more than one only if a segment's file was lost."""
    rest, segments = split_segments(shard)
    if (kind := rest.get(f"{_PREFIX}kind")) is not None:  # Release 0.1.0 saved the replay whole.
        whole = {k.removeprefix(_PREFIX): a for k, a in rest.items() if k.startswith(_PREFIX)}
        return [_Stretch(0, len(kind), {_PREFIX: whole | {NUMBER: np.arange(len(kind))}}, rest)]
    stretches: list[_Stretch] = []
    for name, segment in sorted(item for item in segments.items() if _SPAN in item[1]):
        first, stop = segment[_SPAN].tolist()
        earlier: dict[str, Arrays] = {}
        if stretches and stretches[-1].stop == first:
            first, _, earlier, _ = stretches.pop()
        stretches.append(_Stretch(first, stop, earlier | {name: segment}, rest))
    return stretches
