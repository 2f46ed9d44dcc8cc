"""Decides which of an algorithm's updates to record, and checks each graph before it is used."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rollcast_common.logs import log
from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.batch_tensors import batch_tensors, clone_batch
from rollcast_learner.core.recording import SettingsKey, dry_run
from rollcast_learner.cpu_graphs.memory import NotRecordable
from rollcast_learner.cpu_graphs.recording import CpuGraph
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.models.target import step_counters

EAGER_UPDATES = 40
"""A kind of update is recorded after this many, which is about how many replays pay for that."""
# Settings may change before a graph has paid. Such losses stay within this share of the time.
_LOSS_SHARE = 0.03
_KEPT_KINDS, _KEPT_GRAPHS = 16, 4
# A larger update would gain little, and take much time and memory to record.
_LONGEST_SECONDS, _MOST_WEIGHTS = 0.15, 1_000_000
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
        counters = step_counters(algorithm)

        def record() -> None:
            self._graph = CpuGraph(lambda: algorithm.update(own, self._progress), counters)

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
    saved_seconds: float | None = None
    """What a replay saves. It is None until the graph has been checked."""


class CpuUpdates:
    """Takes the place of `algorithm.update`, and replays a graph wherever that is faster.

    A small model's update is hundreds of short operations, each of which costs torch and Python
    more than its arithmetic, and hands the GIL to the serving thread and back.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._modules, self._weights = [*algorithm.modules()], [*algorithm.parameters()]
        self._normalizers = [each for each in self._modules if isinstance(each, Normalizer)]
        self._settings = SettingsKey()
        self._kinds: dict[Hashable, _Kind] = {}
        """The one that was used longest ago is first."""
        self._debt = 0.0
        """The seconds that recording has cost, and replays have yet to save."""
        self.problem: str | None = None
        """Why the update cannot be recorded, once that has been found."""
        self.replays = 0

    def update(self, batch: Batch, progress: float) -> Diagnostics:
        if self._has_hooks():
            return self._algorithm.update(batch, progress)
        kind = self._kind_of(batch, tensors := batch_tensors(batch))
        kind.count += 1
        if kind.saved_seconds is None and not self.problem:
            self._prepare(kind, batch, progress)
        if kind.recorded and kind.saved_seconds is not None:
            self.replays += 1
            self._debt = max(0, self._debt - kind.saved_seconds)
            return kind.recorded(tensors, progress)
        began = time.thread_time()
        diagnostics = self._algorithm.update(batch, progress)
        kind.eager_seconds = min(kind.eager_seconds, seconds := time.thread_time() - began)
        self._debt = max(0, self._debt - _LOSS_SHARE * seconds)
        return diagnostics

    def _has_hooks(self) -> bool:
        """A graph would call neither a hook on the model nor the user's wrapper of `update`."""
        home = getattr(self._algorithm.update, "__globals__", {}).get("__name__", "")
        return (
            not home.startswith("rollcast_learner.")
            or any(weight._backward_hooks for weight in self._weights)
            or any(
                m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in self._modules
            )
        )

    def _kind_of(self, batch: Batch, tensors: list[Tensor]) -> _Kind:
        algorithm = self._algorithm
        key = (
            self._settings.of(algorithm.config),
            algorithm.update_phase,
            (batch.observed, batch.keys is None, batch.episodes),
            *(p for extra in batch.extra_advantages for p in extra if not isinstance(p, Tensor)),
            *(weight.requires_grad for weight in self._weights),
            *(normalizer.frozen for normalizer in self._normalizers),
            *(tensor.shape for tensor in tensors),
        )
        kind = self._kinds[key] = self._kinds.pop(key, _Kind())
        if len(self._kinds) > _KEPT_KINDS:
            del self._kinds[next(iter(self._kinds))]
        return kind

    def _prepare(self, kind: _Kind, batch: Batch, progress: float) -> None:
        """Records the update once that is due, and checks the graph on the kind's next batch."""
        is_due = kind.count >= EAGER_UPDATES and kind.eager_seconds < _LONGEST_SECONDS
        if not (kind.recorded or (is_due and not self._debt)):
            return
        began = time.thread_time()
        try:
            if kind.recorded:
                seconds = _check(self._algorithm, kind.recorded, batch, progress)
                kind.saved_seconds = max(0, kind.eager_seconds - seconds)
                if seconds > _ALLOWED_TIME_RATIO * kind.eager_seconds:
                    kind.recorded = None
            else:
                keys = [key for key, each in self._kinds.items() if each.recorded]
                for key in keys[: 1 - _KEPT_GRAPHS]:
                    del self._kinds[key]
                kind.recorded = _RecordedUpdate(self._algorithm, batch, progress)
        except Exception as error:  # The weights are as they were. A true fault recurs in torch.
            log.debug("Updates stay in torch: %s.", error)
            kind.recorded, self.problem = None, str(error) or repr(error)
        self._debt += time.thread_time() - began


def _check(algorithm: Algorithm, recorded: _RecordedUpdate, batch: Batch, progress: float) -> float:
    """Returns the seconds of a replay. Raises `NotRecordable` unless it does what torch does."""
    seconds = []

    def results(update: Callable[[], object]) -> list[Tensor]:
        def timed() -> None:
            began = time.thread_time()
            update()
            seconds.append(time.thread_time() - began)

        changes, priorities = dry_run(algorithm, timed), algorithm.priorities
        return [*changes, torch.zeros(()) if priorities is None else priorities.clone()]

    actual, _ = (results(partial(recorded, batch_tensors(batch), progress)) for _ in range(2))
    expected = results(partial(algorithm.update, batch, progress))
    state = (*algorithm.parameters(), *algorithm.buffers(), expected[-1])
    for ours, theirs, tensor in zip(actual, expected, state, strict=True):
        size = tensor.detach().double().nan_to_num(0, 0, 0).norm()
        if not (ours - theirs).norm() <= _TOLERANCE * theirs.norm() + _ROUNDING * (1 + size):
            raise NotRecordable("the graph's result is not torch's")
    return min(seconds[:2])
