"""Chooses where a policy acts, on the learner or on the actors, and with which runtime."""

import copy
import timeit
from functools import partial

import torch

from rollcast_common.data.contract import Inference, OnnxGraph
from rollcast_common.errors import UsageError
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_common.logs import log
from rollcast_learner.cuda.inference import GpuPolicy, InferenceEngine
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.serving.policy import InferencePlan
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.hardware import is_small

# Below this cost for each row, a policy is cheaper to run than to ask for over the network.
_CHEAP_SECONDS = 25e-6


def plan_inference(
    module: ActingModule, device: torch.device, config: TrainerConfig, threads: int, timed: bool
) -> InferencePlan:
    """Returns the plan, and logs the reason for it. Only a `timed` one may differ between runs."""
    wanted, on_cpu = config.inference, device.type == "cpu"
    inference: Inference = "local" if wanted == "local" else "central"
    graph, cheap, seconds = None, False, None
    try:
        graph = export_graph(module)
    except ExportError as error:
        if wanted == "local":
            raise UsageError(
                f"--inference local needs a model that exports to ONNX, and this one does not "
                f"({error}). Use --inference central."
            ) from None
        reason = f"the model does not export to ONNX ({error})"
    else:
        if timed:
            seconds = _seconds_per_row(graph, module)
            cheap = seconds < _CHEAP_SECONDS
            cost = f"the policy takes {seconds * 1e6:,.1f} µs a step on a CPU core"
        else:
            cheap = is_small(module)
            cost = f"the policy is {'small' if cheap else 'large'}"
        if wanted != "auto":
            reason, seconds = "it was asked for", None
        elif cheap:
            inference, reason = "local", f"{cost}, so a round trip to the learner would cost more"
        elif on_cpu:
            inference, reason = "local", f"{cost}, and the learner has no GPU to do it faster"
        else:
            reason = f"{cost}, and the learner has a GPU"
    log.info("Inference is %s: %s.", inference, reason)

    if graph and (cheap or on_cpu):
        with_onnx = partial(OnnxRunner, graph, module.contract, threads)
        return InferencePlan(inference, graph, with_onnx, cheap, [w.name for w in graph.weights])
    if on_cpu:
        # The serving thread must not read the module that is being trained, so it gets a copy.
        return InferencePlan(inference, graph, partial(TorchPolicy, copy.deepcopy(module)))
    engine = InferenceEngine(module, device, config.cuda.graphs)
    on_gpu = partial(GpuPolicy, engine)
    return InferencePlan(inference, graph, on_gpu, engine.captured, row_seconds=seconds)


def _seconds_per_row(graph: OnnxGraph, module: ActingModule, rows: int = 16) -> float:
    policy, inputs = OnnxRunner(graph, module.contract), example_inputs(module.contract, rows)
    policy.load(module.copy_weights())
    return min(timeit.repeat(partial(policy.act, inputs), repeat=4, number=1)) / rows
