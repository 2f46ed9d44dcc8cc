"""Fits a run to its machine: the device, the threads, and where inference runs."""

import copy
import dataclasses
import logging
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from rollcast_common.data.contract import Contract, Inference, OnnxGraph, PolicyRunner
from rollcast_common.errors import UsageError
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_common.process.machine import usable_cores
from rollcast_learner.app.config.root import Config
from rollcast_learner.core import collectives
from rollcast_learner.cuda.inference import GpuPolicy, InferenceEngine
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.training.sizing.sizes import LEAST_LAG

log = logging.getLogger("rollcast")

# Below this cost for each row, a policy is cheaper to run than to ask for over the network.
_CHEAP_SECONDS = 25e-6
# Below this many parameters, a second thread costs more than it saves.
_SMALL_MODEL = 100_000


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
    """`device_count` asks the driver alone, and so counts GPUs on which CUDA cannot start."""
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


def count_local_actors(config: Config) -> int:
    """A core each, but one for the learner, and no more than can collect at a time."""
    lag, cores = config.flow.max_lag, usable_cores() - 1
    if not (config.auto_size and "batch_size" in config.algo.open_keys):
        batches = max(1, LEAST_LAG if lag is None else lag)
        cores = min(cores, batches * config.algo.batch_columns // config.envs_per_actor)
    return config.actors or max(1, cores)


def count_actor_threads(config: Config) -> int:
    """Half of the cores go to the actors, in case the learner trains on the other half."""
    return config.actor_threads or max(1, usable_cores() // 2 // count_local_actors(config))


def count_learner_threads(config: Config, module: ActingModule, local_actors: bool) -> int:
    if next(module.parameters()).is_cuda or _is_small(module):
        return config.threads or 1
    taken = count_local_actors(config) * count_actor_threads(config) if local_actors else 0
    return config.threads or max(1, usable_cores() // collectives.count_local_ranks() - taken)


@dataclass(frozen=True)
class InferencePlan:
    inference: Inference
    graph: OnnxGraph | None
    make_policy: Callable[[], PolicyRunner]
    """Also needed under local inference, for actors that cannot run the graph."""
    cheap: bool
    """Whether a batch takes less time than handing it to a thread would."""
    weight_names: list[str] | None
    """What a snapshot must hold; None for everything."""
    row_seconds: float | None = None
    """What a step costs on a CPU core, if an actor that is far away may run the policy itself."""


def plan_inference(
    module: ActingModule, device: torch.device, config: Config, threads: int
) -> InferencePlan:
    """Choose, and log the choice with its reason."""
    wanted = config.inference
    try:
        graph = export_graph(module)
    except ExportError as error:
        if wanted == "local":
            raise UsageError(
                f"--inference local needs a model that exports to ONNX, and this one does not "
                f"({error}). Use --inference central."
            ) from None
        log.info("Inference is central: the model does not export to ONNX (%s).", error)
        return _plan_for_torch("central", None, module, device, config)

    seconds = None
    if config.sync:
        # A timing could fall either way, and the two runtimes round differently.
        cheap = _is_small(module)
        cost = f"the policy is {'small' if cheap else 'large'}"
    else:
        on_cpu = OnnxRunner(graph, module.contract)
        on_cpu.load(module.copy_weights())
        seconds = _seconds_per_row(on_cpu, module.contract)
        cheap = seconds < _CHEAP_SECONDS
        cost = f"the policy takes {seconds * 1e6:,.1f} µs a step on a CPU core"
    inference: Inference
    if wanted != "auto":
        inference, reason = "local" if wanted == "local" else "central", "it was asked for"
    elif cheap:
        inference, reason = "local", f"{cost}, so a round trip to the learner would cost more"
    elif device.type == "cpu":
        inference, reason = "local", f"{cost}, and the learner has no GPU to do it faster"
    else:
        inference, reason = "central", f"{cost}, and the learner has a GPU"
    log.info("Inference is %s: %s.", inference, reason)

    if cheap or device.type == "cpu":
        with_onnx = partial(OnnxRunner, graph, module.contract, threads)
        return InferencePlan(inference, graph, with_onnx, cheap, [w.name for w in graph.weights])
    plan = _plan_for_torch(inference, graph, module, device, config)
    return dataclasses.replace(plan, row_seconds=seconds if wanted == "auto" else None)


def _plan_for_torch(
    inference: Inference,
    graph: OnnxGraph | None,
    module: ActingModule,
    device: torch.device,
    config: Config,
) -> InferencePlan:
    if device.type == "cpu":
        # Copies are made of a copy, since the serving thread must not read the one in training.
        with_torch = partial(TorchPolicy, copy.deepcopy(module), device)
        return InferencePlan(inference, graph, with_torch, False, None)
    engine = InferenceEngine(module, device, config.cuda.graphs)
    return InferencePlan(inference, graph, partial(GpuPolicy, engine), engine.captured, None)


def _is_small(module: ActingModule) -> bool:
    return sum(p.numel() for p in module.parameters()) < _SMALL_MODEL


def _seconds_per_row(policy: PolicyRunner, contract: Contract, rows: int = 16) -> float:
    inputs, times = example_inputs(contract, rows), []
    for _ in range(4):
        start = time.perf_counter()
        policy.act(inputs)
        times.append(time.perf_counter() - start)
    return min(times) / rows
