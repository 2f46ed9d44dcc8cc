"""A policy as the serving side has it: its description, its current weights, and where it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import Protocol

import numpy as np

from rollcast_common.data import limits
from rollcast_common.data.contract import Contract, Inference, OnnxGraph, PolicyRunner, Snapshot
from rollcast_common.data.spaces import Array
from rollcast_common.data.unrolls import Unroll, column_bytes
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.wire.handshake import Assignment
from rollcast_learner.core.stats import TrafficStats
from rollcast_learner.serving.batcher import Batcher


class FlowSizes(Protocol):
    """The sizes that flow control needs. They may change during a run."""

    @property
    def batch_size(self) -> int: ...
    @property
    def unroll_length(self) -> int: ...
    @property
    def max_lag(self) -> int: ...


@dataclass(frozen=True)
class InferencePlan:
    """Says where a policy acts, and with which runtime."""

    inference: Inference
    graph: OnnxGraph | None
    make_policy: Callable[[], PolicyRunner]
    """Builds the learner's runner, which actors that cannot run the graph use in any case."""
    cheap: bool = False
    """True if a batch takes less time than handing it to a thread would."""
    weight_names: list[str] | None = None
    """The weights that a snapshot must hold, or None for all of them."""
    row_seconds: float | None = None
    """What a step costs on a CPU core, if an actor that is far away may run the policy itself."""


@dataclass(frozen=True)
class PolicySpec:
    """Everything that the training side hands over for a policy to be served."""

    name: str
    env: EnvSpec
    contract: Contract
    unroll_length: int
    """The longest unroll that the run will ask for."""
    shortest_unroll: int
    sizes: FlowSizes
    plan: InferencePlan
    snapshot: Snapshot
    progress: float
    """The share of the run that was done when `snapshot` was taken."""
    exploration: Callable[[range, Array, float], Array]
    """Returns the `exploration` input for slots with these places in the fleet, at a progress."""
    frozen: bool
    evaluation_exploration: float
    prepare_batch: Callable[[list[Unroll]], None]
    """Runs on the serving thread before each `BatchReady`, so it must not block."""


class FleetPlaces:
    """Spreads the slots that now collect for a policy evenly from 0 to 1, by their numbers."""

    def __init__(self) -> None:
        self._groups: list[range] = []
        self._offsets: dict[range, int] = {}
        """It is filled only when it is needed, since thousands of groups may join at once."""
        self._slots = 0

    def add(self, slots: range) -> None:
        self._groups.append(slots)
        self._offsets = {}

    def remove(self, slots: range) -> None:
        self._groups.remove(slots)
        self._offsets = {}

    def of(self, slots: range) -> Array:
        if not self._offsets:
            self._groups.sort(key=attrgetter("start"))
            *offsets, self._slots = accumulate(map(len, self._groups), initial=0)
            self._offsets = dict(zip(self._groups, offsets, strict=True))
        return (self._offsets[slots] + np.arange(len(slots))) / max(1, self._slots - 1)


class ServedPolicy:
    def __init__(self, spec: PolicySpec, stats: TrafficStats) -> None:
        self.spec = spec
        self.stats = stats
        self.snapshot = spec.snapshot
        """The weights to act with."""
        self.batcher = self.new_batcher()
        self.column_bytes = column_bytes(spec.contract, spec.unroll_length)
        self.weight_bytes = sum(w.nbytes for w in spec.plan.graph.weights) if spec.plan.graph else 0
        self.warned_of_empty_mask = False
        self.places = FleetPlaces()
        self._progress = spec.progress

    def new_batcher(self) -> Batcher:
        """Returns a batcher with its own copy of the policy."""
        return Batcher(self.spec.plan.make_policy, self.snapshot, self.spec.plan.cheap, self.stats)

    def set_weights(self, snapshot: Snapshot, progress: float) -> None:
        self.snapshot = self.batcher.snapshot = snapshot
        self._progress = progress

    def exploration(self, slots: range) -> Array:
        return self.spec.exploration(slots, self.places.of(slots), self._progress)

    def assignment(self, inference: Inference) -> Assignment:
        spec = self.spec
        graph = spec.plan.graph if inference == "local" else None
        exploration = spec.evaluation_exploration
        return Assignment(
            spec.name, inference, spec.unroll_length, spec.contract, graph, exploration
        )


def place_inference(
    policy: ServedPolicy, envs: int, can_run_onnx: bool, round_trip: float
) -> tuple[Inference, str]:
    """Returns where the policy runs for one actor, and why if that is not its usual place."""
    plan = policy.spec.plan
    # A step is T times smaller than an unroll, so it may fit into a message when that does not.
    largest = max(policy.column_bytes * envs, policy.weight_bytes)
    fits = largest < limits.MAX_MESSAGE_BYTES - limits.HANDSHAKE_BYTES
    if plan.inference == "local":
        if not can_run_onnx:
            return "central", "it cannot run ONNX"
        return ("local", "") if fits else ("central", "unrolls or weights would not fit a message")
    # Each env waits one round trip for each step, which may take longer than acting for them all.
    if can_run_onnx and fits and plan.row_seconds and round_trip > plan.row_seconds * envs:
        return "local", (
            f"a round trip takes {round_trip * 1e3:,.1f} ms, and the policy about "
            f"{plan.row_seconds * envs * 1e3:,.1f} ms for its {envs} envs"
        )
    return "central", ""
