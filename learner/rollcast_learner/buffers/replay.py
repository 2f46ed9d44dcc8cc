"""A replay buffer that samples single transitions, each as likely as any other.

All gradient steps that fresh unrolls earn are taken before more are added. Flow control therefore
holds the replay ratio for any number of actors.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_learner.buffers.base import Buffer, BufferSetup
from rollcast_learner.buffers.replay_storage import ReplayStorage, older_frames, row_specs
from rollcast_learner.core import collectives
from rollcast_learner.core.batch import Batch, Rows, count_transitions, to_device
from rollcast_learner.core.config.section import Count, Positive, Section
from rollcast_learner.core.memory import format_bytes

_PREFIX = "replay/"
# The storage, the checkpoint's copy of it, and that copy as a file's bytes, which are made twice.
_COPIES_WHILE_SAVING = 4


class ReplayConfig(Section):
    """Batches of one transition to a column, drawn evenly from the newest that were collected."""

    capacity: Count = 100_000
    """Rows to keep, on all learners together: one for each step, and one more for each episode."""
    batch_size: Count = 256
    """Transitions in each gradient step, on all learners together."""
    ratio: Positive = 1 / 32
    """Gradient steps for each step that is collected."""
    warmup: Annotated[int, Field(ge=0)] = 1000
    """Steps to store before learning begins."""
    n_step: Count = 1
    """Rewards that a target adds up before it bootstraps."""
    save: bool = False
    """Keep it in each checkpoint. Otherwise a resumed run warms up again."""

    @model_validator(mode="before")
    @classmethod
    def _from_other(cls, value: Any) -> Any:
        """Accepts a `ReplayConfig` where an algorithm has a subclass with other defaults."""
        return value.model_dump(exclude_unset=True) if isinstance(value, ReplayConfig) else value

    @model_validator(mode="after")
    def _check_warmup(self) -> Self:
        if self.warmup > self.capacity:
            raise ValueError(f"warmup ({self.warmup}) should be at most capacity ({self.capacity})")
        return self


class ReplayBuffer(Buffer):
    replays = True

    def __init__(
        self, setup: BufferSetup, config: ReplayConfig, gamma: float, fresh_shape: tuple[int, int]
    ) -> None:
        """`fresh_shape` is the length and the number of columns of what one `add` brings."""
        super().__init__(setup)
        ranks, (length, columns) = collectives.count_ranks(), fresh_shape
        self._config = config
        self._gamma = gamma
        self._capacity = config.capacity // ranks
        self._batch_size = -(-config.batch_size // ranks)
        least = 2 * columns * (length + 1 + older_frames(self.contract))
        if self._capacity < least:
            raise UsageError(
                f"algo.replay.capacity should be at least {least * ranks:,}, to hold two batches."
            )
        _check_memory(setup, config, ranks)
        self._storage = ReplayStorage(self.contract, self._capacity)
        self._random = np.random.default_rng(torch.initial_seed())
        # These count the steps of all ranks together.
        self._steps_held = self._steps_added = self._steps_after_warmup = 0
        self._batches = 0

    def add(self, unrolls: list[Unroll], version: int) -> None:
        for unroll in unrolls:
            self._storage.add(unroll)
        added = collectives.set_rank_weight(count_transitions(unrolls))
        # A rank's weight is the size of its shard, so that every stored transition counts alike.
        self._steps_held = collectives.set_rank_weight(self._storage.steps)
        self._steps_added += added
        if self._steps_held and max(self._steps_added, self._steps_held) >= self._config.warmup:
            self._steps_after_warmup += added

    def sample(self) -> Iterator[Batch]:
        while self._batches < int(self._steps_after_warmup * self._config.ratio):
            self._batches += 1
            yield self._sample_batch()

    def diagnostics(self) -> dict[str, float]:
        steps = self._steps_after_warmup
        ratio = {"replay_ratio": self._batches / steps} if steps else {}
        return {"replay_steps": self._steps_held, **ratio}

    def get_data(self) -> Arrays:
        rows = self._storage.get_rows() if self._config.save else {}
        return {_PREFIX + name: array for name, array in rows.items()}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        saved = [
            {name.removeprefix(_PREFIX): a for name, a in shard.items() if name.startswith(_PREFIX)}
            for shard in shards
        ]
        if len(saved) == ranks:
            saved, rank, ranks = [saved[rank]], 0, 1
        saved = [rows for rows in saved if rows]
        total = sum(len(rows["kind"]) for rows in saved)
        for rows in saved:
            # The newest rows of each shard that there is room for are cut into one part a rank.
            size = len(rows["kind"])
            kept = min(size, size * self._capacity * ranks // max(1, total))
            each = min(-(-kept // ranks), self._capacity)
            stop = max(0, size - rank * each)
            self._storage.add_rows(rows, min(stop, max(size - kept, stop - each)), stop)
        if saved:
            log.info("The replay goes on with %s steps.", f"{self._storage.steps:,}")
        else:
            log.info("The replay starts empty, since none was saved (its setting `save`).")

    def _sample_batch(self) -> Batch:
        rows, valid = self._storage.sample(self._batch_size, self._random)
        arrays = self._storage.transitions(rows, self._config.n_step, self._gamma)
        tensors = to_device(arrays | {"valid": valid[None]}, self.device)
        return Batch(
            Rows.from_tensors(tensors, self.contract),
            tensors["return"],
            tensors["terminated"],
            tensors["valid"],
            fresh=torch.zeros_like(tensors["first"]),
            steps=tensors["steps"],
            observed=True,
        )


def _check_memory(setup: BufferSetup, config: ReplayConfig, ranks: int) -> None:
    row, rows = sum(spec.nbytes for spec in row_specs(setup.contract)), config.capacity // ranks
    size, copies = row * rows, _COPIES_WHILE_SAVING if config.save else 1
    if size * copies > setup.free_bytes:
        saving = f", and {format_bytes(size * copies)} while it is saved" * config.save
        raise UsageError(
            f"A replay of {config.capacity:,} rows takes {format_bytes(size)}"
            f"{' on each learner' * (ranks > 1)}{saving}, and {format_bytes(setup.free_bytes)} of "
            "memory is available. Lower algo.replay.capacity to well under "
            f"{int(max(0, setup.free_bytes)) // (row * copies) * ranks:,}."
        )
    log.info("The replay has room for %s rows in %s.", f"{rows:,}", format_bytes(size))
