"""Replay: fresh unrolls are stored, and earn gradient steps on transitions drawn from the store.

The steps are taken before the next batch is, so flow control holds the ratio with no more ado.
"""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll, concatenate
from rollcast_common.errors import UsageError
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.buffers.base import ReplayConfig
from rollcast_learner.buffers.replay_storage import ReplayStorage, older_frames, row_specs
from rollcast_learner.core import collectives, memory
from rollcast_learner.core.batch import Batch, Rows, make_batch
from rollcast_learner.core.memory import format_bytes

log = logging.getLogger("rollcast")

_PREFIX = "replay/"
# The store, the checkpoint's copy of it, and that copy as a file's bytes, which are made twice.
_COPIES_WHILE_SAVING = 4


class ReplayBuffer:
    def __init__(
        self,
        config: ReplayConfig,
        algo: AlgoConfig,
        contract: Contract,
        device: torch.device,
        observe: Callable[[Batch], None],
        loaded_bytes: int = 0,
    ) -> None:
        """`observe` gets each fresh batch."""
        ranks = collectives.count_ranks()
        self._config = config
        self._gamma = algo.gamma
        self._contract = contract
        self._device = device
        self._observe = observe
        self._capacity = config.capacity // ranks
        self._batch_size = -(-config.batch_size // ranks)
        least = 2 * algo.batch_columns * (algo.unroll_length + 1 + older_frames(contract))
        if self._capacity < least:
            raise UsageError(
                f"algo.replay.capacity should be at least {least * ranks:,}, to hold two batches."
            )
        _check_memory(config, contract, ranks, loaded_bytes)
        self._ring = ReplayStorage(contract, self._capacity)
        self._random = np.random.default_rng(torch.initial_seed())
        self._stored = self._steps = 0
        self._collected = self._drawn = 0

    def batches(self, unrolls: list[Unroll], version: int) -> Iterator[Batch]:
        fresh = make_batch(concatenate(unrolls), self._contract, self._device)
        self._observe(fresh)
        for unroll in unrolls:
            self._ring.add(unroll)
        collected = collectives.set_rank_weight(
            sum(int(unroll.transitions().sum()) for unroll in unrolls)
        )
        # By the size of its shard, so that every transition of the fleet counts alike.
        self._steps = collectives.set_rank_weight(self._ring.steps)
        self._stored += collected
        if not self._steps or max(self._stored, self._steps) < self._config.warmup:
            return
        self._collected += collected
        while self._drawn < int(self._collected * self._config.ratio):
            self._drawn += 1
            yield self._draw()

    def diagnostics(self) -> dict[str, float]:
        ratio = {"replay_ratio": self._drawn / self._collected} if self._collected else {}
        return {"replay_steps": self._steps, **ratio}

    def get_data(self) -> Arrays:
        rows = self._ring.get_rows() if self._config.save else {}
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
            # Each shard's newest rows, as far as there is room, in one stretch for each rank.
            size = len(rows["kind"])
            kept = min(size, size * self._capacity * ranks // max(1, total))
            each = min(-(-kept // ranks), self._capacity)
            stop = max(0, size - rank * each)
            self._ring.add_rows(rows, min(stop, max(size - kept, stop - each)), stop)
        if saved:
            log.info("The replay goes on with %s steps.", f"{self._ring.steps:,}")
        else:
            log.info("The replay starts empty, since none was saved (algo.replay.save).")

    def _draw(self) -> Batch:
        contract = self._contract
        drawn, valid = self._ring.draw(self._batch_size, self._random)
        arrays = self._ring.transitions(drawn, self._config.n_step, self._gamma)
        arrays["valid"] = valid[None]
        tensors = {name: torch.from_numpy(a).to(self._device) for name, a in arrays.items()}
        observation, action, extras = (
            {spec.name: tensors[spec.name] for spec in specs}
            for specs in (contract.spaces.observation, contract.spaces.action, contract.extras)
        )
        first, mask = tensors["first"], tensors.get("mask")
        return Batch(
            Rows(observation, first, tensors["reward"], {}, mask, action, extras),
            tensors["return"],
            tensors["terminated"],
            tensors["valid"],
            fresh=torch.zeros_like(first),
            steps=tensors["steps"],
        )


def _check_memory(config: ReplayConfig, contract: Contract, ranks: int, loaded: int) -> None:
    row = sum(spec.nbytes for spec in row_specs(contract))
    size, copies = row * (config.capacity // ranks), _COPIES_WHILE_SAVING if config.save else 1
    available = memory.available_bytes()
    if available is not None:
        available = available // collectives.count_local_ranks() + loaded
    if available is not None and size * copies > available:
        saving = f", and {format_bytes(size * copies)} while it is saved" * config.save
        raise UsageError(
            f"A replay of {config.capacity:,} rows takes {format_bytes(size)}"
            f"{' on each learner' * (ranks > 1)}{saving}, and {format_bytes(available)} of memory is "
            f"available. Lower algo.replay.capacity to well under "
            f"{max(0, available) // (row * copies) * ranks:,}."
        )
    log.info(
        "The replay has room for %s rows in %s.",
        f"{config.capacity // ranks:,}",
        format_bytes(size),
    )
