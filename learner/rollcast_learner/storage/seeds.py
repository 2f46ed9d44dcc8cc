"""Counts restarts and hands out env seeds, so that neither is reused, even after a rollback."""

import hashlib
import json
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollcast_common.data.limits import MAX_SLOTS
from rollcast_common.errors import RollcastError
from rollcast_learner.storage.files import write_json

# Some simulators take only 31 bits of seed. A run starts in the lower half and counts up.
_SEED_RANGE = 1 << 31
# More are reserved when half of these are left, so a store that is down has time to come back.
_SEEDS_AHEAD = 4 * MAX_SLOTS


class SeedAllocator:
    """Records the incarnation and a reserve of seeds in `starts.json`, before either is used."""

    def __init__(self, run_seed: int, rank: int = 0, ranks: int = 1) -> None:
        """Each of several ranks owns every n-th block of seeds, and rank 0 records them for all."""
        self._rank = rank
        self._ranks = ranks
        # Hashed, so that runs with neighbouring seeds do not share envs.
        digest = hashlib.sha256(str(run_seed).encode()).digest()
        self._base = int.from_bytes(digest) % (_SEED_RANGE // 2)
        self._path: Path | None = None
        self._lock = threading.Lock()
        self.used = 0
        self._on_write: Callable[[], None] = lambda: None
        self.run_id = secrets.token_hex(8)
        self.incarnation = 1
        self.seeds_reserved = 0

    def continue_from(self, incarnation: int, seeds_reserved: int, run_id: str) -> None:
        """Goes on after an earlier start, given its `to_json`."""
        self.run_id = run_id
        self.incarnation = max(self.incarnation, incarnation + 1)
        self.used = self.seeds_reserved = max(self.seeds_reserved, seeds_reserved)

    def persist_in(self, path: Path, on_write: Callable[[], None]) -> None:
        """Goes on from the file if it exists, and keeps it up to date from now on."""
        with self._lock:
            if path.exists():
                try:
                    self.continue_from(**json.loads(path.read_bytes()))
                except (ValueError, TypeError):
                    raise RollcastError(
                        f"{path} is damaged. Delete it to go on from the newest checkpoint's copy."
                    ) from None
            self._path, self._on_write = path, on_write
            self._reserve(self.used)

    def take_seeds(self, count: int) -> int:
        """Returns the first of `count` consecutive seeds that have never been used."""
        with self._lock:
            first = self.used
            while self._ranks > 1 and not self._owns(first, count):
                first += MAX_SLOTS - first % MAX_SLOTS
            self.used = first + count
        self.reserve_beyond(first + count)
        return (self._base + first) % (_SEED_RANGE - MAX_SLOTS)

    def reserve_beyond(self, used: int) -> None:
        """Keeps the recorded reserve well ahead of this many seeds."""
        with self._lock:
            if used + self._ranks * _SEEDS_AHEAD // 2 > self.seeds_reserved:
                with suppress(OSError):  # The next actor's arrival tries again.
                    self._reserve(used)

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "incarnation": self.incarnation,
            "seeds_reserved": self.seeds_reserved,
        }

    def adopt(self, leader: dict[str, Any]) -> None:
        """Takes over rank 0's `to_json`, to which its `used` has been added."""
        self.run_id, self.incarnation = leader["run_id"], leader["incarnation"]
        self.used = leader["used"]

    def _owns(self, first: int, count: int) -> bool:
        block, offset = divmod(first, MAX_SLOTS)
        return block % self._ranks == self._rank and offset + count <= MAX_SLOTS

    def _reserve(self, used: int) -> None:
        reserved = used + self._ranks * _SEEDS_AHEAD
        if self._path:
            write_json(self._path, self.to_json() | {"seeds_reserved": reserved})
            self._on_write()
        self.seeds_reserved = reserved
