"""Fits a run to its machine: the device, the number of local actors, and the threads."""

import warnings

import torch

from rollcast_common.errors import UsageError
from rollcast_common.logs import log
from rollcast_common.process.machine import usable_cores
from rollcast_learner.core import collectives
from rollcast_learner.models.acting import ActingModule
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.sizing.sizes import LEAST_LAG

# Below this many parameters, a second thread costs more than it saves.
_SMALL_MODEL = 100_000
# With replay, more envs mean fewer gradient steps. A limit on the steps leaves each env this many.
_STEPS_PER_ENV = 12_500


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if gpus and (problem := _why_cuda_fails()):
        if name != "auto":
            raise UsageError(f"--device {name} is not available. {problem}")
        log.warning("Using the CPU, although the machine has a GPU. %s", problem)
        return torch.device("cpu")
    if name == "auto" and not gpus:
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= gpus:
        found = f"only cuda:0 to cuda:{gpus - 1}" if gpus else "no GPU that this torch can use"
        raise UsageError(f"--device {name} is not available: the machine has {found}.")
    return torch.device("cuda", index)


def _why_cuda_fails() -> str | None:
    """Returns why CUDA cannot start, or None. `device_count` counts GPUs even if it cannot."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    # torch gives its reason only as a warning, and only the first time that it is asked.
    reason = "".join(f" ({str(each.message).partition('. ')[0]})" for each in caught[:1])
    return (
        f"torch cannot start CUDA {torch.version.cuda}{reason}. Update the NVIDIA driver, or "
        "install a build of torch for the CUDA version that nvidia-smi shows."
    )


def count_local_actors(config: TrainerConfig) -> int:
    """Returns an actor for each core but the learner's, and no more than can collect at a time."""
    if not config.needs_actors:
        return 0
    lag, cores = config.flow.max_lag, usable_cores() - 1
    if "batch_size" not in config.open_keys:
        batches = max(1, LEAST_LAG if lag is None else lag)
        cores = min(cores, batches * config.algo.batch_columns // config.envs_per_actor)
    elif config.algo.replay_settings and config.steps:
        cores = min(cores, max(2, config.steps // _STEPS_PER_ENV // config.envs_per_actor))
    return config.actors or max(1, cores)


def count_actor_threads(config: TrainerConfig) -> int:
    """Returns each actor's share of half the cores. The learner may train on the other half."""
    return config.actor_threads or max(1, usable_cores() // 2 // max(1, count_local_actors(config)))


def count_learner_threads(config: TrainerConfig, module: ActingModule, local_actors: bool) -> int:
    if next(module.parameters()).is_cuda or is_small(module):
        return config.threads or 1
    taken = count_local_actors(config) * count_actor_threads(config) if local_actors else 0
    return config.threads or max(1, usable_cores() // collectives.count_local_ranks() - taken)


def is_small(module: ActingModule) -> bool:
    return sum(p.numel() for p in module.parameters()) < _SMALL_MODEL
