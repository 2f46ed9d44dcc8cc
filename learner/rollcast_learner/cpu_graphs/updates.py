"""Decides which of an algorithm's updates to record, and checks each graph before it is used."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rollcast_common.logs import log
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.recording import batch_tensors, clone_batch, dry_run
from rollcast_learner.cpu_graphs.memory import NotRecordable
from rollcast_learner.cpu_graphs.recording import Graph
from rollcast_learner.models.target import TargetNetwork

EAGER_UPDATES = 20
"""A kind of update is recorded after this many. That costs about what they could have saved."""
_KEPT_KINDS = 16
# A larger update would gain little, and take much time and memory to record.
_LONGEST_SECONDS, _MOST_WEIGHTS = 0.25, 1_000_000
# At the same processor time a graph is still better, since it leaves the GIL to the serving thread.
_ALLOWED_TIME_RATIO = 1.05
# Rounding can tip a ReLU or a clip, and Adam makes much of the smallest gradients.
_TOLERANCE, _ROUNDING = 0.02, 1e-5


def can_record(algorithm: Algorithm) -> bool:
    """True for a static update without the user's code, which may count or draw in Python."""
    kinds = {type(module) for module in algorithm.modules()}
    built_in = all(kind.__module__.startswith(("rollcast_learner.", "torch.")) for kind in kinds)
    small = sum(weight.numel() for weight in algorithm.parameters()) <= _MOST_WEIGHTS
    return algorithm.static_update and built_in and small and torch.nn.Conv2d not in kinds


class _RecordedUpdate:
    def __init__(self, algorithm: Algorithm, batch: Batch, progress: float) -> None:
        """Records the update, and leaves the algorithm's weights as they were."""
        self._algorithm, self._progress = algorithm, torch.tensor(float(progress))
        own, before = clone_batch(batch), dict(vars(algorithm))
        self._inputs = batch_tensors(own)
        counters = [m.steps for m in algorithm.modules() if isinstance(m, TargetNetwork)]

        def record() -> None:
            self._graph = Graph(lambda: algorithm.update(own, self._progress), counters)

        dry_run(algorithm, record)
        self._attributes = {k: v for k, v in vars(algorithm).items() if v is not before.get(k)}
        """What the update sets, such as `priorities`. The graph refreshes the tensors in them."""

    def __call__(self, tensors: list[Tensor], progress: float) -> Diagnostics:
        """Makes the update on a batch's `batch_tensors`."""
        torch._foreach_copy_(self._inputs, tensors)
        self._progress.fill_(progress)
        vars(self._algorithm).update(self._attributes)
        return self._graph.replay()


@dataclass
class _Kind:
    """Updates with the same settings, phase and shapes."""

    count: int = 0
    eager_seconds: float = math.inf
    recorded: _RecordedUpdate | None = None
    checked: bool = False


class CpuUpdates:
    """Takes the place of `algorithm.update`, and replays a graph wherever that is faster.

    A small model's update is hundreds of short operations, each of which costs torch and Python
    more than its arithmetic, and hands the GIL to the serving thread and back.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._modules, self._weights = [*algorithm.modules()], [*algorithm.parameters()]
        self._config: Any = None
        self._settings = ""
        self._kinds: dict[Hashable, _Kind] = {}
        self.problem: str | None = None
        """Why the update cannot be recorded, once that has been found."""
        self.replays = 0

    def update(self, batch: Batch, progress: float) -> Diagnostics:
        if self._has_hooks():
            return self._algorithm.update(batch, progress)
        kind = self._kind_of(batch, tensors := batch_tensors(batch))
        kind.count += 1
        try:
            if kind.recorded and not kind.checked:
                self._check(kind, kind.recorded, batch, progress)
            if kind.recorded:
                self.replays += 1
                return kind.recorded(tensors, progress)
            is_due = kind.count == EAGER_UPDATES and kind.eager_seconds < _LONGEST_SECONDS
            if is_due and not self.problem:
                kind.recorded = _RecordedUpdate(self._algorithm, batch, progress)
        except NotRecordable as error:
            log.debug("Updates stay in torch: %s.", error)
            kind.recorded, self.problem = None, str(error)
        began = time.thread_time()
        diagnostics = self._algorithm.update(batch, progress)
        kind.eager_seconds = min(kind.eager_seconds, time.thread_time() - began)
        return diagnostics

    def _has_hooks(self) -> bool:
        """A callback may have put some on the model, and a graph would not call them."""
        return any(weight._backward_hooks for weight in self._weights) or any(
            each._forward_hooks or each._forward_pre_hooks or each._backward_hooks
            for each in self._modules
        )

    def _kind_of(self, batch: Batch, tensors: list[Tensor]) -> _Kind:
        algorithm = self._algorithm
        if algorithm.config is not self._config:
            self._config = algorithm.config
            self._settings = self._config.model_dump_json(exclude={"batch_size", "replay"})
        extras = [tuple(p for p in e if not isinstance(p, Tensor)) for e in batch.extra_advantages]
        plain = batch.observed, batch.keys is None, batch.episodes, *extras
        trained = tuple(weight.requires_grad for weight in self._weights)
        key = (
            self._settings,
            algorithm.update_phase,
            plain,
            trained,
            *(each.shape for each in tensors),
        )
        kind = self._kinds[key] = self._kinds.pop(key, _Kind())
        if len(self._kinds) > _KEPT_KINDS:
            del self._kinds[next(iter(self._kinds))]  # It is the one that was used longest ago.
        return kind

    def _check(self, kind: _Kind, recorded: _RecordedUpdate, batch: Batch, progress: float) -> None:
        """Tries the graph on another batch than it was recorded with. Drops it if it is slower."""
        algorithm, seconds = self._algorithm, []

        def changes(update: Callable[[Any, float], object], data: object) -> list[Tensor]:
            def timed() -> None:
                began = time.thread_time()
                update(data, progress)
                seconds.append(time.thread_time() - began)

            return dry_run(algorithm, timed)

        actual, *_ = (changes(recorded, batch_tensors(batch)) for _ in range(3))
        is_faster = min(seconds) < _ALLOWED_TIME_RATIO * kind.eager_seconds
        expected = changes(algorithm.update, batch)
        state = (*algorithm.parameters(), *algorithm.buffers())
        for ours, theirs, tensor in zip(actual, expected, state, strict=True):
            size = tensor.detach().double().nan_to_num(0, 0, 0).norm()
            if not (ours - theirs).norm() <= _TOLERANCE * theirs.norm() + _ROUNDING * (1 + size):
                raise NotRecordable("the graph's result is not torch's")
        kind.recorded, kind.checked = recorded if is_faster else None, True
