"""Estimates the memory that training a policy takes, and refuses what cannot fit.

The factors count the copies that the code makes. benchmarks/memory.py compares them with the peak.
"""

import logging
import math
from dataclasses import dataclass

import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_learner.algorithms.config import BootstrappingConfig
from rollcast_learner.core import collectives, memory
from rollcast_learner.core.batch import make_batch
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.models.actor_critic import MAX_LOGITS, ActorCritic
from rollcast_learner.models.preprocessing import one_hot_size
from rollcast_learner.models.sizes import network_size
from rollcast_learner.training.config import TrainerConfig

_FLOAT_BYTES = 4
# Python, torch and gRPC take this much before there is a model.
_PROCESS_BYTES = 350_000_000
# These count the weights, their gradient, Adam's moments, and copies for actors and checkpoints.
_WEIGHT_COPIES, _HOST_WEIGHT_COPIES = 15, 10
# A batch exists as it arrived and as it was joined, beside the next one and messages in transit.
_BATCH_COPIES = 4.5
# The backward pass adds to the memory of each layer's output.
_ACTIVATION_COPIES = 1.5
_LOGIT_COPIES, _ACTION_VALUE_COPIES = 10, 4
_RUDDER_COPIES = 8
# An actor holds an unroll and the next, and its weights also as a message.
_ACTOR_BATCH_COPIES, _ACTOR_WEIGHT_COPIES = 2, 4
_LOGGED_BYTES = 1e9
_MEASURED_ROWS = 2
# A batch that grows by itself takes at most this share of the free memory, and of the queue.
_GROWTH_SHARE = 0.25


@dataclass(frozen=True)
class MemoryEstimate:
    """The host memory of a learner with one policy, apart from replay, which checks its own."""

    parameters: int
    fixed_bytes: int
    """The memory of the model and its copies, and all else that the batch size does not change."""
    row_bytes: int
    """The memory that each row of a batch adds."""
    observation_bytes: int
    widest_row_bytes: int
    """The size of one row's observation or of the policy's outputs for it, whichever is larger."""
    drawn_row_bytes: float = 0
    """The memory that each transition of a batch from replay adds."""

    @property
    def growing_row_bytes(self) -> float:
        return max(self.row_bytes, self.drawn_row_bytes)


def estimate_memory(
    spaces: Spaces, config: TrainerConfig, device: torch.device, parameters: int | None = None
) -> MemoryEstimate:
    """Estimates without building a model. `parameters` is the exact count, if that is known.

    What is on a GPU is left out, since a GPU reports a lack of memory by itself.
    """
    algo, size = config.algo, network_size(spaces, config.model)
    parameters = parameters or size.parameters
    seen = sum(leaf.nbytes for leaf in spaces.observation)
    sent = seen + sum(leaf.nbytes for leaf in spaces.action) + 32
    sent += spaces.mask.nbytes if spaces.mask else 0
    row = _BATCH_COPIES * sent * (1 + 1 / algo.unroll_length)
    if device.type != "cpu":
        weights = _FLOAT_BYTES * _HOST_WEIGHT_COPIES * parameters
        return MemoryEstimate(parameters, weights, math.ceil(row), seen, seen)

    stacked = sum(leaf.nbytes * leaf.stack for leaf in spaces.observation)
    computed = _FLOAT_BYTES * (size.inputs + size.activations * _ACTIVATION_COPIES)
    computed /= getattr(algo, "microbatches", 1)
    bootstraps, other = isinstance(algo, BootstrappingConfig), 0.0
    logits = _FLOAT_BYTES * (_ACTION_VALUE_COPIES if bootstraps else _LOGIT_COPIES) * size.outputs
    if not bootstraps and size.outputs * algo.batch_size > 2 * MAX_LOGITS:
        other = max(logits * algo.unroll_length, _FLOAT_BYTES * _LOGIT_COPIES * MAX_LOGITS)
        logits = 0
    if getattr(algo, "rudder", None):
        row += _FLOAT_BYTES * _RUDDER_COPIES * (size.inputs + one_hot_size(spaces) + size.outputs)
    drawn = 0.0
    if replay := algo.replay_settings:  # Each transition that is drawn has two rows.
        drawn = 2 * max(seen, stacked) + computed + logits
        other += replay.batch_size * drawn
    else:
        row += stacked + computed + logits
    weights = _FLOAT_BYTES * (_WEIGHT_COPIES + 2 * bootstraps) * parameters
    widest = max(seen, _FLOAT_BYTES * size.outputs)
    return MemoryEstimate(
        parameters, weights + math.ceil(other), math.ceil(row), seen, widest, drawn
    )


def max_batch_rows(
    policy: ActingModule, config: TrainerConfig, device: torch.device, sent_bytes: float
) -> float:
    """Returns the largest batch that the run may choose. A row takes `sent_bytes` in the queue."""
    spaces, unknown = policy.contract.spaces, 0.0
    if isinstance(policy, ActorCritic) and (config.model.custom or config.model.encoder):
        unknown = _ACTIVATION_COPIES * _kept_for_backward(policy, device)
    row = estimate_memory(spaces, config, device).growing_row_bytes + unknown * (
        device.type == "cpu"
    )
    free = memory.available_bytes() / collectives.count_local_ranks()
    rows = [free / row, config.flow.max_queue_bytes / sent_bytes]
    if device.type == "cuda":
        # The estimate for a CPU counts the activations, which here are on the GPU.
        row = estimate_memory(spaces, config, torch.device("cpu")).growing_row_bytes + unknown
        rows.append(torch.cuda.mem_get_info(device)[0] / row)
    return _GROWTH_SHARE * min(rows)


def _kept_for_backward(policy: ActorCritic, device: torch.device) -> float:
    """Measures the bytes of activations that a row takes, as what two more columns add."""

    def total(columns: int) -> int:
        sizes: dict[int, int] = {}

        def count(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout == torch.strided:
                sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        unroll = example_unroll(policy, _MEASURED_ROWS - 1, columns, seed=0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            policy.predict(make_batch(unroll, policy.contract, device).rows)
        return sum(sizes.values())

    return max(0, total(4) - total(2)) / (2 * _MEASURED_ROWS)


def check_queue(batch_bytes: int, config: TrainerConfig, at_least: bool = False) -> None:
    if batch_bytes > config.flow.max_queue_bytes:
        raise UsageError(
            f"One batch takes {'over ' * at_least}{batch_bytes:,} bytes, and flow.max_queue_bytes "
            f"is {config.flow.max_queue_bytes:,}. Raise that, or lower algo.batch_size."
        )


def log_memory(estimate: MemoryEstimate, rows: int) -> None:
    needed = _PROCESS_BYTES + estimate.fixed_bytes + rows * estimate.row_bytes
    level = logging.INFO if needed >= _LOGGED_BYTES else logging.DEBUG
    log.log(level, "The learner will take about %s of memory.", memory.format_bytes(needed))


def check_memory(estimate: MemoryEstimate, config: TrainerConfig, local_actors: bool) -> None:
    """Raises a `UsageError` with the figures if training needs more memory than there is."""
    rows, available = config.algo.batch_size, memory.available_bytes()
    weights, row = estimate.fixed_bytes, estimate.row_bytes
    if local_actors:
        weights += _FLOAT_BYTES * _ACTOR_WEIGHT_COPIES * estimate.parameters
        row += _ACTOR_BATCH_COPIES * estimate.observation_bytes
    if weights + rows * row <= available:
        return
    fitting = (available - weights) // row // config.algo.unroll_length * config.algo.unroll_length
    advice = (
        f"Lower algo.batch_size to {fitting:,} or less."
        if fitting > 0
        else "Lower model.hidden, or make the observation or the action smaller."
        if weights > available / 2
        else "Lower algo.batch_size and algo.unroll_length, or make the observation smaller."
    )
    raise UsageError(
        f"Training would take about {memory.format_bytes(weights + rows * row)} of memory, and "
        f"{memory.format_bytes(available)} is available. The model's {estimate.parameters:,} "
        f"parameters take {memory.format_bytes(weights)}, and a batch of {rows:,} rows "
        f"{memory.format_bytes(rows * row)}. {advice}"
    )
