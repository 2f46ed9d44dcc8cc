"""Chooses what runs an algorithm's updates as graphs, on a GPU or on a CPU."""

import torch

from rollcast_learner.algorithms.base import Algorithm
from rollcast_learner.buffers.base import Buffer
from rollcast_learner.buffers.replay import ReplayBuffer
from rollcast_learner.core import collectives
from rollcast_learner.cpu_graphs.updates import CpuUpdates, can_record
from rollcast_learner.cuda.replay_updates import ReplayUpdates
from rollcast_learner.training.config import TrainerConfig


def graphed_updates(
    config: TrainerConfig, algorithm: Algorithm, buffer: Buffer, device: torch.device, threads: int
) -> CpuUpdates | ReplayUpdates | None:
    """Returns a stand-in for `algorithm.update`, or None. On-policy, a GPU has `GpuUpdates`."""
    if device.type == "cuda":
        suits = type(buffer) is ReplayBuffer and algorithm.static_update
        return ReplayUpdates(algorithm, device) if config.cuda.graphs and suits else None
    # A graph rounds differently from torch, and a timing decides whether it is used.
    wanted = config.cpu_graphs and not config.sync
    alone = threads == 1 and not collectives.is_distributed()
    return CpuUpdates(algorithm) if wanted and alone and can_record(algorithm) else None
