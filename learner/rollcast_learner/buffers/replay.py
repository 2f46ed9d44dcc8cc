"""The replay buffer. It draws transitions or sequences, evenly or by priority.

All gradient steps that fresh unrolls earn are taken before more are added. Flow control therefore
holds the replay ratio for any number of actors.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Array, Arrays, Spec
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_learner.buffers.base import Buffer, BufferSetup
from rollcast_learner.buffers.priorities import StartIndex
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.buffers.replay_segments import ReplaySegments
from rollcast_learner.buffers.replay_storage import ReplayStorage, older_frames, row_specs
from rollcast_learner.buffers.unrolls import as_one_slot
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch, Rows, count_transitions
from rollcast_learner.core.memory import format_bytes

_SHARE_OF_MEMORY = 0.4
# On a resume, a follower holds the rows that it was sent beside its storage.
_COPIES_ON_RANKS = 2
# Batches are drawn many at a time, up to this size. With priorities, fewer keep those fresh.
_CHUNK_BYTES = 4 << 20
_MOST_PRIORITIZED_BATCHES = 8
# Agents that skip steps send short unrolls, and so more states for as many rows.
_STARTS_PER_UNROLL = 2
_FILL_LENGTH = 64

_Chunk = dict[str, Any]
"""The arrays of several batches, along a first axis."""


class ReplayBuffer(Buffer):
    replays = True

    def __init__(
        self,
        setup: BufferSetup,
        settings: Callable[[], ReplayConfig],
        gamma: float,
        fresh_shape: tuple[int, int],
        state: tuple[Spec, ...] = (),
    ) -> None:
        """Builds an empty replay.

        Args:
            settings: Returns the present settings, whose ratio and batch size may change.
            fresh_shape: The length and the number of columns of what one `add` brings.
            state: The policy's memory. With any, sequences are drawn.
        """
        super().__init__(setup)
        config, ranks, (length, columns) = settings(), collectives.count_ranks(), fresh_shape
        self._settings = settings
        self._gamma, self._unroll_length = gamma, length
        self._learned_rows = max(config.sequence_length, length) if state else 1
        self._sequence_rows = config.burn_in + self._learned_rows if state else 0
        row_bytes = sum(spec.nbytes for spec in row_specs(self.contract, bool(state)))
        state_bytes = sum(spec.nbytes for spec in state) * _STARTS_PER_UNROLL // length
        capacity = _choose_capacity(setup, config, row_bytes + state_bytes)
        least = 2 * columns * (max(length, self._sequence_rows) + 1 + older_frames(self.contract))
        if capacity < least:
            raise UsageError(
                f"algo.replay.capacity should be at least {least * ranks:,}, to hold two batches."
            )
        device = _storage_device(self.device, config, capacity * row_bytes)
        self._storage = ReplayStorage(self.contract, capacity, bool(state), device)
        self._starts = None
        if state or config.priority_exponent:
            size = capacity * _STARTS_PER_UNROLL // length if state else capacity
            self._starts = StartIndex(size, state, config.priority_exponent)
        self._segments = ReplaySegments(self._storage, self._starts)
        self._random = np.random.default_rng(torch.initial_seed())
        # A GPU gathers its own rows while the host goes on.
        self._gatherer = None if device else ThreadPoolExecutor(1, "replay")
        # These count the steps of all ranks together. The last two count from the ratio's change.
        self._steps_held = self._steps_added = self._steps_at_ratio = self._batches_at_ratio = 0
        self._ratio = config.ratio

    @property
    def unsaved_bytes(self) -> int:
        return self._segments.unsaved_bytes * self._settings().save

    def add(self, unrolls: list[Unroll], version: int) -> None:
        storage, starts, config = self._storage, self._starts, self._settings()
        for unroll in unrolls:
            self._store(unroll)
        if starts:
            starts.admit(partial(storage.goes_on_for, length=self._sequence_rows), storage.oldest)
        added = collectives.set_rank_weight(count_transitions(unrolls))
        # A rank's weight is the size of its shard, so that every stored transition counts alike.
        can_draw = not starts or starts.tree.total > 0
        self._steps_held = collectives.set_rank_weight(storage.steps * can_draw)
        self._steps_added += added
        if config.ratio != self._ratio:
            self._ratio, self._steps_at_ratio, self._batches_at_ratio = config.ratio, 0, 0
        if self._steps_held and max(self._steps_added, self._steps_held) >= config.warmup:
            self._steps_at_ratio += added

    def fill(self, episodes: Iterable[Unroll]) -> int:
        """Fills up to half of an empty replay, which earns no gradient steps. Returns its steps."""
        storage = self._storage
        if storage.steps:
            return 0
        length = self._unroll_length if self._sequence_rows else _FILL_LENGTH
        for piece in as_one_slot(episodes, length):
            if storage.added + piece.length >= storage.capacity // 2:
                break
            self._store(piece)
        return storage.steps

    def sample(self) -> Iterator[Batch]:
        due = int(self._steps_at_ratio * self._ratio) - self._batches_at_ratio
        self._batches_at_ratio += due
        return self.draw(due)

    def draw(self, count: int) -> Iterator[Batch]:
        """Yields this many batches. While some are trained on, a thread gathers the next."""
        config = self._settings()
        columns = -(-config.batch_size // (collectives.count_ranks() * self._learned_rows))
        row_bytes = self._storage.row_bytes * (1 + older_frames(self.contract))
        at_once = max(1, _CHUNK_BYTES // (row_bytes * columns * max(2, self._sequence_rows)))
        if config.priority_exponent:
            at_once = min(at_once, _MOST_PRIORITIZED_BATCHES)
        plans = (self._plan((min(at_once, left), columns)) for left in range(count, 0, -at_once))
        if count <= at_once or not self._gatherer:
            for gather in plans:
                yield from self._as_batches(gather())
            return
        ahead: Future[_Chunk] = self._gatherer.submit(next(plans))
        for gather in plans:
            chunk, ahead = ahead.result(), self._gatherer.submit(gather)
            yield from self._as_batches(chunk)
        yield from self._as_batches(ahead.result())

    def update_priorities(self, keys: Array, priorities: Array) -> None:
        assert self._starts
        self._starts.update(keys, priorities)

    def diagnostics(self) -> dict[str, float]:
        steps = self._steps_at_ratio
        ratio = {"replay_ratio": self._batches_at_ratio / steps} if steps else {}
        return {"replay_steps": self._steps_held, **ratio}

    def get_data(self) -> Arrays:
        return self._segments.get_data() if self._settings().save else {}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        self._segments.set_data(shards, rank, ranks)

    def _store(self, unroll: Unroll) -> None:
        rows, starts = self._storage.add(unroll), self._starts
        if starts and starts.state:
            moves = (rows[1:2] >= 0).any(0)
            starts.add(rows[0, moves], {name: unroll.state[name][moves] for name in starts.state})
        elif starts:
            starts.add(rows[:-1][unroll.transitions()], {})

    def _plan(self, shape: tuple[int, int]) -> Callable[[], _Chunk]:
        """Chooses the rows of [batches, columns], and returns a function that gathers them."""
        storage, starts, config = self._storage, self._starts, self._settings()
        count, chosen = shape[0] * shape[1], {}
        if not starts:
            rows = storage.sample(count, self._random)
        else:
            places = starts.draw(count, self._random, storage.holds)
            rows, places = starts.rows[places], np.resize(places, shape)
            chosen = {name: state[places] for name, state in starts.state.items()}
            if config.priority_exponent and len(rows):
                weights = starts.importance_weights(places, config.importance_exponent)
                chosen |= {"keys": places, "weights": weights}
            elif config.priority_exponent:  # All ranks must record the same CUDA graphs.
                chosen["weights"] = np.ones(shape, np.float32)
        # A rank that has nothing to draw still makes each step, on a batch that counts for nothing.
        counts, rows = len(rows) > 0, np.resize(rows, shape)

        def gather() -> _Chunk:
            if self._sequence_rows:
                chunk = storage.sequences(rows, self._sequence_rows)
                chunk["valid"][:, : config.burn_in] = False
            else:
                chunk = storage.transitions(rows, config.n_step, self._gamma)
            chunk["valid"] &= counts
            return chunk | chosen

        return gather

    def _as_batches(self, chunk: _Chunk) -> Iterator[Batch]:
        keys, device = chunk.pop("keys", None), self.device
        parts = [torch.as_tensor(array, device=device).unbind() for array in chunk.values()]
        for index, own in enumerate(zip(*parts, strict=True)):
            tensors = dict(zip(chunk, own, strict=True))
            yield stored_batch(tensors, self.contract, None if keys is None else keys[index])


def stored_batch(
    tensors: dict[str, torch.Tensor], contract: Contract, keys: Array | None = None
) -> Batch:
    """Returns the transitions or sequences that a `ReplayStorage` has gathered as a batch."""
    return Batch(
        Rows.from_tensors(tensors, contract),
        tensors["return"],
        tensors["terminated"],
        tensors["valid"],
        fresh=torch.zeros_like(tensors["first"]),
        steps=tensors.get("steps"),
        keys=keys,
        weights=tensors.get("weights"),
        observed=True,
    )


def _choose_capacity(setup: BufferSetup, config: ReplayConfig, row_bytes: int) -> int:
    """Returns this rank's rows. Raises `UsageError` if the user has asked for more than fit."""
    ranks, free = collectives.count_ranks(), max(0.0, setup.free_bytes)
    rows, copies = config.capacity // ranks, _COPIES_ON_RANKS if config.save and ranks > 1 else 1
    if "capacity" in config.open_keys:
        share = _SHARE_OF_MEMORY / collectives.count_local_ranks()
        rows = int(min(rows, share * free / row_bytes))
    if (size := rows * row_bytes) * copies > free:
        resuming = f" on each learner, and {format_bytes(size * copies)} on a resume" * (ranks > 1)
        raise UsageError(
            f"A replay of {config.capacity:,} rows takes {format_bytes(size)}{resuming}, and "
            f"{format_bytes(free)} of memory is available. Lower algo.replay.capacity to well "
            f"under {int(free) // (row_bytes * copies) * ranks:,}."
        )
    log.info("The replay has room for %s rows in %s.", f"{rows:,}", format_bytes(size))
    return rows


def _storage_device(device: torch.device, config: ReplayConfig, size: int) -> torch.device | None:
    """Returns the GPU if the replay is to be there, and None for the host."""
    if device.type != "cuda" or config.on_gpu is False:
        return None
    fits = size <= _SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]
    return device if config.on_gpu or fits else None
