"""Central inference, which runs a policy on the steps of many actors at once."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from rollcast_common.data.contract import GatheringRunner, PolicyRunner, Snapshot
from rollcast_common.data.spaces import Arrays
from rollcast_learner.core.stats import TrafficStats

Reply: TypeAlias = Callable[[Arrays, int], None]
"""Takes a request's outputs, and the version of the weights that gave them."""


class Batcher:
    """Runs whatever has arrived as soon as the policy is free. It never waits to fill a batch.

    A cheap policy runs on the event loop itself, where it takes less time than handing it to a
    thread would. Requests that arrive in one turn of the loop then share a batch.
    """

    def __init__(
        self,
        make_policy: Callable[[], PolicyRunner],
        snapshot: Snapshot,
        cheap: bool,
        stats: TrafficStats,
    ) -> None:
        self.snapshot = snapshot
        """The weights for the next batch."""
        self.max_requests: int | None = None
        """The most requests in one batch, or None for no limit."""
        self._make_policy = make_policy
        self._policy: PolicyRunner | None = None
        self._gathering: GatheringRunner | None = None
        self._loaded: Snapshot | None = None
        self._stats = stats
        self._thread = None if cheap else ThreadPoolExecutor(1, "inference")
        self._waiting: list[tuple[Arrays, Reply]] = []
        self._busy = False

    def submit(self, inputs: Arrays, reply: Reply) -> None:
        self._waiting.append((inputs, reply))
        if not self._busy:
            self._busy = True
            asyncio.get_running_loop().call_soon(self._start)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._waiting.clear()

    def _start(self) -> None:
        requests, snapshot = self._waiting[: self.max_requests], self.snapshot
        del self._waiting[: len(requests)]
        if not requests:  # The batcher was closed after this call was scheduled.
            return
        batch = [inputs for inputs, _ in requests]
        if self._thread is None:
            self._answer(requests, self._act(batch, snapshot), snapshot.version)
            return
        running = asyncio.get_running_loop().run_in_executor(
            self._thread, self._act, batch, snapshot
        )
        running.add_done_callback(
            lambda done: self._answer(requests, done.result(), snapshot.version)
        )

    def _act(self, batch: list[Arrays], snapshot: Snapshot) -> Arrays:
        if self._policy is None:
            self._policy = self._make_policy()
            self._gathering = self._policy if isinstance(self._policy, GatheringRunner) else None
        if snapshot is not self._loaded:
            self._policy.load(snapshot.weights)
            self._loaded = snapshot
        if self._gathering:
            return self._gathering.act_on_all(batch)
        if len(batch) == 1:
            return self._policy.act(batch[0])
        return self._policy.act(
            {name: np.concatenate([b[name] for b in batch]) for name in batch[0]}
        )

    def _answer(self, requests: list[tuple[Arrays, Reply]], outputs: Arrays, version: int) -> None:
        end = 0
        for inputs, reply in requests:
            rows = slice(end, end := end + len(inputs["exploration"]))
            reply({name: array[rows] for name, array in outputs.items()}, version)
        self._stats.inference_batches += 1
        self._stats.inference_rows += end
        self._stats.inference_batch_rows.add(end)
        self._busy = bool(self._waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._start)
