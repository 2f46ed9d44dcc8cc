"""Gradient steps on a replay's batches, as CUDA graphs."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rollcast_learner.algorithms.base import Algorithm, Diagnostics
from rollcast_learner.core.batch import Batch
from rollcast_learner.core.batch_tensors import batch_tensors, clone_batch
from rollcast_learner.core.recording import SettingsKey, dry_run
from rollcast_learner.cuda import graphs
from rollcast_learner.models.target import step_counters

_KEPT_GRAPHS = 8
# A kind of step is recorded only after this many, since some come only once.
_EAGER_STEPS = 2


@dataclass(frozen=True)
class _PhaseGraph:
    inputs: list[Tensor]
    replay: Callable[[], Diagnostics]


class ReplayUpdates:
    """Takes the place of `algorithm.update`. It keeps a graph for each `update_phase` and shape."""

    def __init__(self, algorithm: Algorithm, device: torch.device) -> None:
        self._algorithm = algorithm
        self._progress = torch.zeros((), device=device)
        self._counters = step_counters(algorithm)
        self._settings = SettingsKey()
        self._seen: Counter[Hashable] = Counter()
        self._capturing = True
        self.graphs: dict[Hashable, _PhaseGraph] = {}

    def update(self, batch: Batch, progress: float) -> Diagnostics:
        algorithm, tensors = self._algorithm, batch_tensors(batch)
        settings = self._settings.of(algorithm.config)
        kind = settings, algorithm.update_phase, *(tensor.shape for tensor in tensors)
        self._progress.fill_(progress)
        if kind not in self.graphs:
            self._seen[kind] += 1
            if not (self._capturing and self._seen[kind] > _EAGER_STEPS and self._add(kind, batch)):
                return algorithm.update(batch, progress)
        graph = self.graphs[kind] = self.graphs.pop(kind)  # The one used last is dropped last.
        torch._foreach_copy_(graph.inputs, tensors)
        return graph.replay()

    def _add(self, kind: Hashable, batch: Batch) -> bool:
        if len(self.graphs) == _KEPT_GRAPHS:
            del self.graphs[next(iter(self.graphs))]
        try:
            self.graphs[kind] = self._capture(batch)
        except graphs.GraphError as error:
            self._capturing = False
            graphs.warn_no_graph("The update", error)
        return self._capturing

    def _capture(self, batch: Batch) -> _PhaseGraph:
        algorithm, counters = self._algorithm, self._counters
        own = clone_batch(batch)

        def step() -> tuple[Diagnostics, Tensor | None, list[int]]:
            """A graph cannot count steps on the host, so they are taken back here and returned."""
            before = [int(counter) for counter in counters]
            try:
                diagnostics = algorithm.update(own, self._progress)
                counted = [int(now) - then for now, then in zip(counters, before, strict=True)]
                return diagnostics, algorithm.priorities, counted
            finally:
                for counter, count in zip(counters, before, strict=True):
                    counter.fill_(count)

        expected = dry_run(algorithm, step)
        recorded = graphs.capture_on_all_ranks(step)
        graphs.check_agreement(dry_run(algorithm, recorded), expected)
        return _PhaseGraph(batch_tensors(own), partial(self._replay, recorded))

    def _replay(
        self, recorded: Callable[[], tuple[Diagnostics, Tensor | None, list[int]]]
    ) -> Diagnostics:
        diagnostics, self._algorithm.priorities, counted = recorded()
        for counter, count in zip(self._counters, counted, strict=True):
            counter.add_(count)
        return diagnostics
