"""One policy's training: unrolls in, snapshots out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.unrolls import Unroll, column_bytes, concatenate
from rollcast_common.errors import UsageError
from rollcast_common.process.machine import return_large_blocks
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.algorithms.base import Diagnostics
from rollcast_learner.algorithms.policy_gradient import PolicyGradient
from rollcast_learner.app.config.root import Config
from rollcast_learner.buffers.base import BufferSetup
from rollcast_learner.buffers.on_policy import OnPolicyBuffer
from rollcast_learner.core import collectives, memory
from rollcast_learner.core.batch import Batch, count_transitions, make_batch
from rollcast_learner.core.component import Component
from rollcast_learner.cuda.device import choose_kernels, explain_out_of_memory, use_bfloat16
from rollcast_learner.cuda.packed import download
from rollcast_learner.cuda.streams import CudaStream
from rollcast_learner.cuda.updates import GpuUpdates
from rollcast_learner.models.acting import copy_arrays, load_arrays
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.storage.format import PolicyState
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.divergence import DivergenceCheck
from rollcast_learner.training.hardware import count_learner_threads
from rollcast_learner.training.inference_plan import plan_inference
from rollcast_learner.training.memory_estimate import (
    check_memory,
    estimate_memory,
    log_memory,
)
from rollcast_learner.training.sizing.noise_scale import NoiseScale
from rollcast_learner.training.sizing.sizes import SizeRule, Sizes
from rollcast_learner.training.transforms import attach_transforms

_UPDATES_PER_INCARNATION = 1 << 40
_NOISE_PARTS = 8
# A batch that grows by itself takes at most this share of what is free, of memory or of the queue.
_SHARE_OF_MEMORY = 0.25


@dataclass(frozen=True)
class BatchStats:
    """What one update took in."""

    steps: int
    total_lag: int
    max_lag: int


class Trainer:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        device: torch.device,
        starts: SeedAllocator,
        local_actors: bool,
        frozen: bool = False,
        loaded_bytes: int = 0,
    ) -> None:
        """`loaded_bytes` of saved experience are in memory until `set_data` has taken them."""
        self.spaces = spaces
        self.updates = 0
        self._device = device
        self._starts = starts
        self._diagnostics: Diagnostics = dict
        self._sat_out = False
        """Whether the latest update was made on other learners' batches alone."""
        self._algo = config.algo
        self._unchecked = False
        """True if the weights have changed since they were last checked for divergence."""
        self.batch_stats = BatchStats(0, 0, 0)
        self.memory_estimate = estimate_memory(spaces, config, device)
        check_memory(self.memory_estimate, config, local_actors)
        return_large_blocks(self.memory_estimate.widest_row_bytes)
        with explain_out_of_memory(config.algo):
            self.algorithm = build_algorithm(config.algo, config.model, spaces, device)
            self.transforms = attach_transforms(self.algorithm, device)
        policy = self.algorithm.policy
        # The size of the user's own model is known only now.
        parameters = sum(parameter.numel() for parameter in policy.parameters())
        self.memory_estimate = estimate_memory(spaces, config, device, parameters)
        if config.model.custom or config.model.encoder:
            check_memory(self.memory_estimate, config, local_actors)
        log_memory(self.memory_estimate, config.algo.batch_size)
        self._divergence: DivergenceCheck | None = None
        # At a learning rate of 0 the policy must not change, and its statistics are part of it.
        for part in policy.modules():
            if isinstance(part, Normalizer):
                part.frozen = not (config.algo.lr.start or config.algo.lr.end)

        batch_bytes = config.algo.batch_columns * column_bytes(
            policy.contract, config.algo.unroll_length
        )
        if batch_bytes > config.flow.max_queue_bytes:
            raise UsageError(
                f"One batch takes {batch_bytes:,} bytes, and flow.max_queue_bytes is "
                f"{config.flow.max_queue_bytes:,}. Raise that, or lower algo.batch_size."
            )
        self.row_bytes = batch_bytes / config.algo.batch_size
        self.size_rule = SizeRule.for_config(
            config,
            recurrent=bool(policy.contract.state),
            most_rows=self._most_rows(config, parameters),
            ranks=collectives.count_ranks(),
        )
        self.sizes = self.size_rule.choices(envs=1)[-1]
        self.update_seconds = 0.0
        """What the latest update took."""
        self.noise_scale = NoiseScale()
        self._measures_noise = "batch_size" in self.size_rule.open_keys
        setup = BufferSetup(policy.contract, device, memory.available_bytes() + loaded_bytes)
        self.buffer = OnPolicyBuffer(setup) if frozen else self.algorithm.build_buffer(setup)
        self.threads = count_learner_threads(config, policy, local_actors)
        with explain_out_of_memory(config.algo):
            self.gpu = self._set_up_gpu(config, setup, frozen) if device.type == "cuda" else None
            self.buffer = self.gpu or self.buffer
            self._stream = self.gpu.stream if self.gpu else CudaStream(device)
            self.plan = plan_inference(policy, device, config, self.threads)
        # These share memory with the model, so they are looked up once.
        weights, names = policy.state_dict(), self.plan.weight_names
        self._published = weights if names is None else {name: weights[name] for name in names}

    @property
    def version(self) -> int:
        return self._starts.incarnation * _UPDATES_PER_INCARNATION + self.updates

    @property
    def may_be_diverging(self) -> bool:
        """Whether the latest gradient was not finite. If that lasts, `train` raises."""
        return bool(self._divergence and self._divergence.skipped)

    def resize(self, sizes: Sizes) -> None:
        """Train with these from the next update on. Batches of other shapes may still come."""
        self.sizes = sizes
        if self.size_rule.open_keys:
            self._algo = self.algorithm.config = sizes.applied_to(self.size_rule.algo)

    def prefetch(self, unrolls: list[Unroll]) -> None:
        """Begin to upload a list that `train` will get. It returns at once, on any thread."""
        if self.gpu:
            self.gpu.prefetch(unrolls)

    def train(self, unrolls: list[Unroll], progress: float) -> BatchStats:
        """A rank that has no batch for this update gets no unrolls, and still takes part."""
        with self.updating(unrolls, progress):
            self.add(unrolls)
            for sampled in self.buffer.sample():
                batch = self.transform(sampled, progress)
                self.update(batch, progress)
                if batch.keys is not None:
                    self.buffer.update_priorities(batch.keys, self.priorities())
        return self.batch_stats

    @contextmanager
    def updating(self, unrolls: list[Unroll], progress: float) -> Iterator[None]:
        """Encloses the work on one batch of fresh unrolls, and then checks and counts it."""
        self._sat_out = not unrolls
        self._divergence = self._divergence or DivergenceCheck(self.algorithm)
        with explain_out_of_memory(self._algo):
            if self.gpu:
                self.gpu.follow_config()
            if self._measures_noise and unrolls and self.noise_scale.due:
                self._measure_noise(unrolls)
            began = time.perf_counter()
            with self._stream():
                yield
                self.batch_stats = _batch_stats(unrolls, self.version)  # A GPU is still busy here.
        if self._unchecked:
            self._unchecked = False
            self._divergence.check(float(self._algo.lr.at(progress)))
        self.update_seconds = time.perf_counter() - began
        self.updates += 1

    def add(self, unrolls: list[Unroll]) -> None:
        """Adds fresh unrolls to the buffer. A rank that has none adds padding, of weight 0."""
        contract = self.algorithm.policy.contract
        if collectives.is_distributed():
            collectives.set_rank_weight(count_transitions(unrolls))
            shape = self._algo.unroll_length, self._algo.batch_columns
            unrolls = unrolls or [Unroll.zeros(contract, *shape)]
        if self.buffer.replays:
            self.algorithm.observe(make_batch(concatenate(unrolls), contract, self._device))
        self.buffer.add(unrolls, self.version)

    def transform(self, batch: Batch, progress: float) -> Batch:
        """Returns the batch after all transforms. They see the normalisers that the update will."""
        if self.transforms and not batch.observed:
            self.algorithm.observe(batch)
            batch = replace(batch, observed=True)
        for transform in self.transforms:
            if not isinstance(batch := transform(batch, progress), Batch):
                raise UsageError(f"{type(transform).__name__}.forward should return a batch.")
        if batch.extra_advantages and not self.algorithm.mixes_advantages:
            raise UsageError(
                f"A transform changes advantages, which {self._algo.name} does not take from the "
                "batch. Have it change the rewards, or use ppo, impala or a3c."
            )
        return batch

    def update(self, batch: Batch, progress: float) -> None:
        self._diagnostics = (self.gpu or self.algorithm).update(batch, progress)
        self._unchecked = True

    def priorities(self) -> Array:
        """Returns the algorithm's priorities for the batch of the latest `update`."""
        if self.algorithm.priorities is None:
            raise UsageError(
                f"The buffer's batches have keys, so the update of {self._algo.name} should set "
                "self.priorities."
            )
        return self.algorithm.priorities.detach().cpu().numpy()

    def snapshot(self) -> Snapshot:
        copy = download if self._device.type == "cuda" else copy_arrays
        with self._stream():
            weights = copy(self._published)
        return Snapshot(self.version, weights)

    @torch.no_grad()
    def diagnostics(self) -> dict[str, float]:
        """Returns the metrics of the latest update."""
        if self._sat_out:
            return {}
        values = self._diagnostics() if callable(self._diagnostics) else self._diagnostics
        for component in self._components:
            values = values | component.diagnostics()
        return {name: float(value) for name, value in values.items()}

    def get_state(self) -> PolicyState:
        return PolicyState(self.spaces, self.updates, copy_arrays(self.algorithm.state_dict()))

    def set_state(self, state: PolicyState) -> None:
        load_arrays(self.algorithm, state.tensors)
        self.updates, self._divergence = state.updates, None

    def get_data(self) -> Arrays:
        """A copy of the experience that this rank saves with a checkpoint. It may be large."""
        return {name: a for part in self._components for name, a in part.get_data().items()}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        """Take this rank's share of every rank's `get_data`, however many there were then."""
        for component in self._components:
            component.set_data(shards, rank, ranks)

    @property
    def _components(self) -> list[Component]:
        return [*self.transforms, self.buffer]

    def _most_rows(self, config: Config, parameters: int) -> float:
        """The largest batch that the run may choose."""
        rows = [_SHARE_OF_MEMORY * memory.available_bytes() / self.memory_estimate.row_bytes]
        rows.append(_SHARE_OF_MEMORY * config.flow.max_queue_bytes / self.row_bytes)
        if self._device.type == "cuda":
            # The estimate for a CPU counts the activations, which here are on the GPU.
            row = estimate_memory(self.spaces, config, torch.device("cpu"), parameters).row_bytes
            rows.append(_SHARE_OF_MEMORY * torch.cuda.mem_get_info(self._device)[0] / row)
        return min(rows)

    def _measure_noise(self, unrolls: list[Unroll]) -> None:
        """Before the update, which would fit the policy to this very batch."""
        algorithm, began, unroll = self.algorithm, time.perf_counter(), concatenate(unrolls)
        parts = min(_NOISE_PARTS, unroll.columns)
        if not isinstance(algorithm, PolicyGradient):
            return
        unroll = unroll.select(slice(unroll.columns // parts * parts))
        with self._stream():
            batch = make_batch(unroll, algorithm.policy.contract, self._device)
            gradients = algorithm.policy_gradients(batch, parts).cpu()
        rows = unroll.transitions().sum() / parts
        self.noise_scale.add(gradients, float(rows), time.perf_counter() - began)

    def _set_up_gpu(self, config: Config, setup: BufferSetup, frozen: bool) -> GpuUpdates | None:
        """Returns the faster replacement for an on-policy buffer, if that is the buffer."""
        choose_kernels(reproducible=config.sync)
        if config.cuda.bfloat16:
            use_bfloat16(self.algorithm, self._device)
        if frozen or type(self.buffer) is not OnPolicyBuffer:
            return None
        return GpuUpdates(setup, self.algorithm, config.cuda.graphs and not self.transforms)


def _batch_stats(unrolls: list[Unroll], version: int) -> BatchStats:
    versions = [unroll.version[unroll.transitions()] for unroll in unrolls]
    lags = version - np.concatenate([np.zeros(0, np.int64), *versions])
    return BatchStats(len(lags), int(lags.sum()), int(lags.max(initial=0)))
