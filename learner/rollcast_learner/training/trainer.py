"""Holds what the loop needs to train one policy: its algorithm, buffer, transforms and sizes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rollcast_common.data.contract import Snapshot
from rollcast_common.data.spaces import Array, Arrays, Spaces
from rollcast_common.data.unrolls import Unroll, column_bytes, concatenate
from rollcast_common.errors import UsageError, wrap_user_errors
from rollcast_common.process.machine import return_large_blocks
from rollcast_common.user_code.callbacks import as_number
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.algorithms.base import Diagnostics
from rollcast_learner.algorithms.config import AlgoConfig
from rollcast_learner.algorithms.policy_gradient import PolicyGradient
from rollcast_learner.buffers.base import Buffer, BufferSetup, OnPolicyBuffer
from rollcast_learner.core import collectives, memory
from rollcast_learner.core.batch import Batch, count_transitions, make_batch
from rollcast_learner.core.component import Component
from rollcast_learner.core.schedule import Schedule
from rollcast_learner.core.torch_optimizers import TorchOptimizers
from rollcast_learner.cuda.device import (
    CudaStream,
    choose_kernels,
    explain_out_of_memory,
    use_bfloat16,
)
from rollcast_learner.cuda.transfers import download
from rollcast_learner.cuda.updates import GpuUpdates
from rollcast_learner.demonstrations.buffer import DemonstrationBuffer
from rollcast_learner.models.acting import copy_arrays, load_arrays
from rollcast_learner.models.normalizer import Normalizer
from rollcast_learner.storage.format import PolicyState
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training import memory_estimate
from rollcast_learner.training.batch_stats import BatchStats, count_batch
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.divergence import DivergenceCheck
from rollcast_learner.training.graphs import graphed_updates
from rollcast_learner.training.hardware import count_learner_threads
from rollcast_learner.training.imitation import Imitation
from rollcast_learner.training.inference_plan import plan_inference
from rollcast_learner.training.sizing.noise_scale import NoiseScale
from rollcast_learner.training.sizing.sizes import SizeRule, Sizes
from rollcast_learner.training.transforms import (
    OPTIONAL_TRANSFORMS,
    apply_transforms,
    attach_transforms,
    built_in_transforms,
    observe_fresh,
)

_UPDATES_PER_INCARNATION = 1 << 40
_NOISE_PARTS = 8
_OPTIONAL = ("discount_horizon.", *(f"{name}." for name in OPTIONAL_TRANSFORMS))


class Trainer:
    """Builds one policy's algorithm, buffer and transforms, and saves and restores them."""

    def __init__(
        self,
        config: TrainerConfig,
        spaces: Spaces,
        device: torch.device,
        seeds: SeedAllocator,
        local_actors: bool,
        frozen: bool = False,
        loaded_bytes: int = 0,
    ) -> None:
        """`loaded_bytes` of saved experience are in memory until `set_data` has taken them."""
        self.config, self.spaces, self.frozen = config, spaces, frozen
        self.updates = 0
        self.changed_settings: dict[str, Schedule] = {}
        """The `algo` settings that `configure` has changed."""
        self.batch_stats, self.update_seconds = BatchStats(0, 0, 0), 0.0
        """These describe the latest update."""
        self.noise_scale = NoiseScale()
        self._device = device
        self._seeds = seeds
        self._diagnostics: Diagnostics = dict
        self._had_batch = True
        """False if the latest update was made on other ranks' batches alone."""
        self._divergence: DivergenceCheck | None = None
        self._unchecked = False
        """True if the weights have changed since they were last checked for divergence."""

        if reproducible := config.sync:
            torch.set_num_threads(1)  # The rounding of the initial weights depends on it.
        self._build_algorithm(local_actors)
        algo, policy = config.algo, self.algorithm.policy
        batch_bytes = algo.batch_columns * column_bytes(policy.contract, algo.unroll_length)
        memory_estimate.check_queue(batch_bytes, config)
        self.row_bytes = batch_bytes / algo.batch_size
        max_rows = memory_estimate.max_batch_rows(policy, config, device, self.row_bytes)
        ranks = collectives.count_ranks()
        self.size_rule = SizeRule.for_config(config, policy.contract, max_rows, ranks)
        self.sizes = self.size_rule.choices(envs=1)[-1]

        setup = BufferSetup(policy.contract, device, memory.available_bytes() + loaded_bytes)
        self.threads = count_learner_threads(config, policy, local_actors)
        with explain_out_of_memory(algo):
            self.buffer = self._build_buffer(setup)
            self.graphed = None
            if not (self.imitation and self.imitation.cloning):  # Its loss draws its own batches.
                parts = self.algorithm, self.buffer, device, self.threads
                self.graphed = graphed_updates(config, *parts)
            self.gpu = self._set_up_gpu(setup, reproducible) if device.type == "cuda" else None
            self.buffer = self.gpu or self.buffer
            self.stream = self.gpu.stream if self.gpu else CudaStream(device)
            # A timing could fall either way, and the two runtimes round differently.
            self.plan = plan_inference(policy, device, config, self.threads, timed=not reproducible)
        # These tensors share memory with the model, so they are looked up only once.
        weights, names = policy.state_dict(), self.plan.weight_names
        self._published = weights if names is None else {name: weights[name] for name in names}

    @property
    def version(self) -> int:
        """The version of the present weights. It never repeats, even after a rollback."""
        return self._seeds.incarnation * _UPDATES_PER_INCARNATION + self.updates

    @property
    def may_be_diverging(self) -> bool:
        """True if the latest gradient was not finite. If that lasts, an update raises."""
        return bool(self._divergence and self._divergence.skipped)

    def resize(self, sizes: Sizes) -> None:
        """Uses these sizes from the next update on. Batches of other shapes may still come."""
        self.sizes = sizes
        if self.size_rule.open_keys or self.size_rule.open_replay_keys:
            self._use_config(sizes.applied_to(self.size_rule.algo))

    def configure(self, settings: dict[str, Any]) -> None:
        """Uses these schedules from the next update on, whatever the sizes."""
        self.changed_settings |= {key: Schedule.model_validate(v) for key, v in settings.items()}
        self._use_config(self.algorithm.config)
        self._freeze_normalizers_if_lr_is_zero()

    def prefetch(self, unrolls: list[Unroll]) -> None:
        """Begins to upload the unrolls of a coming update. It returns at once, on any thread."""
        if self.gpu:
            self.gpu.prefetch(unrolls)

    @contextmanager
    def updating(self, unrolls: list[Unroll], progress: float) -> Iterator[list[Unroll]]:
        """Encloses one update, and then checks and counts it. Yields the unrolls for the buffer."""
        algo = self.algorithm.config
        self._had_batch = bool(unrolls) or algo.offline
        self._divergence = self._divergence or DivergenceCheck(self.algorithm)
        with explain_out_of_memory(algo):
            if self.gpu:
                self.gpu.follow_config()
            if unrolls and "batch_size" in self.size_rule.open_keys and self.noise_scale.due:
                self._measure_noise(unrolls)
            began = time.perf_counter()
            with self.stream():
                yield self._prepare(unrolls)
                self.batch_stats = count_batch(unrolls, self.version)  # A GPU is still busy here.
        if isinstance(self.buffer, DemonstrationBuffer):
            self.batch_stats = BatchStats(self.buffer.steps_drawn, 0, 0)
        if self._unchecked:
            self._unchecked = False
            self._divergence.check(float(algo.lr.at(progress)))
        self.update_seconds = time.perf_counter() - began
        self.updates += 1

    def transform(self, batch: Batch, progress: float) -> Batch:
        return apply_transforms(self.algorithm, self._transforms, batch, progress)

    def record(self, diagnostics: Diagnostics) -> None:
        """Takes the result of the algorithm's `update`."""
        self._diagnostics, self._unchecked = diagnostics, True

    def priorities(self) -> Array:
        """Returns the algorithm's priorities for the batch of the latest `update`."""
        if self.algorithm.priorities is None:
            raise UsageError(
                f"The buffer's batches have keys, so the update of {self.config.algo.name} should "
                "set self.priorities. If it does not, leave the keys out."
            )
        return self.algorithm.priorities.detach().cpu().numpy()

    def snapshot(self) -> Snapshot:
        """Returns a copy of the weights that actors need."""
        copy = download if self._device.type == "cuda" else copy_arrays
        with self.stream():
            weights = copy(self._published)
        return Snapshot(self.version, weights)

    @torch.no_grad()
    def diagnostics(self) -> dict[str, float]:
        """Returns the metrics of the latest update."""
        if not self._had_batch:
            return {}
        values = self._diagnostics() if callable(self._diagnostics) else self._diagnostics
        for component in self._components:
            values = values | component.diagnostics()
        with wrap_user_errors(f"{self.config.algo.name} reported a bad metric"):
            return {name: as_number(name, value) for name, value in values.items()}

    def get_state(self) -> PolicyState:
        return PolicyState(self.spaces, self.updates, copy_arrays(self.algorithm.state_dict()))

    def set_state(self, state: PolicyState) -> None:
        # A resume may fix or free the discount, and add, change or drop a bonus.
        ours = self.algorithm.state_dict()
        optional = copy_arrays({key: t for key, t in ours.items() if key.startswith(_OPTIONAL)})
        unfit = (k for k, a in state.tensors.items() if k not in ours or ours[k].shape != a.shape)
        afresh = tuple({f"{key.partition('.')[0]}." for key in unfit} & {*_OPTIONAL})
        saved = {k: a for k, a in state.tensors.items() if not k.startswith(afresh)}
        load_arrays(self.algorithm, optional | saved)
        self.updates, self._divergence = state.updates, None

    def can_load(self, weights: Arrays) -> bool:
        tensors = self.algorithm.policy.state_dict(prefix="policy.")
        ours = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        return ours == {key: a.shape for key, a in weights.items() if key.startswith("policy.")}

    def load_weights(self, weights: Arrays) -> None:
        """Takes another policy's `model_weights`. The optimiser keeps its state."""
        state = self.get_state()
        ours = {key: a for key, a in state.tensors.items() if not key.startswith("policy.")}
        theirs = {k: a for k, a in weights.items() if k.startswith("policy.") or k in ours}
        self.set_state(replace(state, tensors=ours | theirs))

    def get_data(self) -> Arrays:
        """Returns a copy of the experience that this rank saves with a checkpoint."""
        data = {name: a for part in self._components for name, a in part.get_data().items()}
        return {name: np.asarray(array) for name, array in data.items()}

    def set_data(self, shards: list[Arrays], rank: int, ranks: int) -> None:
        """Takes this rank's share of every rank's `get_data`, however many there were then."""
        for component in self._components:
            component.set_data(shards, rank, ranks)

    @cached_property
    def _components(self) -> list[Component]:
        return [*self._transforms, self.buffer, TorchOptimizers(self.algorithm)]

    def _build_algorithm(self, local_actors: bool) -> None:
        """Builds the algorithm and its transforms, if they fit."""
        config, spaces, device = self.config, self.spaces, self._device
        estimate = memory_estimate.estimate_memory(spaces, config, device)
        memory_estimate.check_memory(estimate, config, local_actors)
        return_large_blocks(estimate.widest_row_bytes)
        with explain_out_of_memory(config.algo):
            self.algorithm = build_algorithm(config.algo, config.model, spaces, device)
            self.imitation, built_in = None, {}
            if not self.frozen:
                self.imitation = Imitation.for_config(config, self.algorithm, device)
                built_in = built_in_transforms(config, self.algorithm, self.imitation, device)
            self._transforms = attach_transforms(self.algorithm, device, built_in)
        self._freeze_normalizers_if_lr_is_zero()
        # The size of the user's own model is known only now.
        parameters = sum(parameter.numel() for parameter in self.algorithm.policy.parameters())
        estimate = memory_estimate.estimate_memory(spaces, config, device, parameters)
        if config.model.custom or config.model.encoder:
            memory_estimate.check_memory(estimate, config, local_actors)
        memory_estimate.log_memory(estimate, config.algo.batch_size)

    def _build_buffer(self, setup: BufferSetup) -> Buffer:
        if self.imitation and self.config.algo.offline:
            return self.imitation.build_buffer(setup)
        return OnPolicyBuffer(setup) if self.frozen else self.algorithm.build_buffer(setup)

    def _use_config(self, algo: AlgoConfig) -> None:
        self.algorithm.config = algo.model_copy(update=self.changed_settings)

    def _freeze_normalizers_if_lr_is_zero(self) -> None:
        """At a learning rate of 0 the policy must not change, and its statistics are part of it."""
        lr = self.algorithm.config.lr
        for part in self.algorithm.policy.modules():
            if isinstance(part, Normalizer):
                part.frozen = lr.is_zero

    def _prepare(self, unrolls: list[Unroll]) -> list[Unroll]:
        """Returns the unrolls. A rank that has none gets padding, and a weight of 0."""
        algo, contract = self.algorithm.config, self.algorithm.policy.contract
        if collectives.is_distributed():
            collectives.set_rank_weight(count_transitions(unrolls))
            unrolls = unrolls or [Unroll.zeros(contract, algo.unroll_length, algo.batch_columns)]
        if self.buffer.replays:
            batch = make_batch(concatenate(unrolls), contract, self._device)
            observe_fresh(self.algorithm, self._transforms, batch)
        return unrolls

    def _measure_noise(self, unrolls: list[Unroll]) -> None:
        """Measures the gradient noise scale, before the update fits the policy to this batch."""
        if not isinstance(algorithm := self.algorithm, PolicyGradient):
            return
        began, unroll = time.perf_counter(), concatenate(unrolls)
        parts = min(_NOISE_PARTS, unroll.columns)
        unroll = unroll.select(slice(unroll.columns // parts * parts))
        with self.stream():
            batch = make_batch(unroll, algorithm.policy.contract, self._device)
            gradients = algorithm.policy_gradients(batch, parts).cpu()
        rows = unroll.transitions().sum() / parts
        self.noise_scale.add(gradients, float(rows), time.perf_counter() - began)

    def _set_up_gpu(self, setup: BufferSetup, reproducible: bool) -> GpuUpdates | None:
        """Returns the faster replacement for an on-policy buffer, if that is the buffer."""
        config = self.config
        choose_kernels(reproducible)
        if config.cuda.bfloat16:
            use_bfloat16(self.algorithm, self._device)
        if self.frozen or type(self.buffer) is not OnPolicyBuffer:
            return None
        return GpuUpdates(setup, self.algorithm, config.cuda.graphs and not self._transforms)
