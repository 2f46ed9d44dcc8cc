"""Chooses where a policy acts, on the learner or on the actors, and with which runtime."""

import copy
import dataclasses
import logging
import time
from functools import partial

import torch

from rollcast_common.data.contract import Contract, Inference, OnnxGraph, PolicyRunner
from rollcast_common.errors import UsageError
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.cuda.inference import GpuPolicy, InferenceEngine
from rollcast_learner.models.acting import ActingModule, TorchPolicy, example_inputs
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.models.export.converter import ExportError
from rollcast_learner.serving.policy import InferencePlan
from rollcast_learner.training.config import TrainerConfig
from rollcast_learner.training.hardware import is_small

log = logging.getLogger("rollcast")

# Below this cost for each row, a policy is cheaper to run than to ask for over the network.
_CHEAP_SECONDS = 25e-6


def plan_inference(
    module: ActingModule, device: torch.device, config: TrainerConfig, threads: int
) -> InferencePlan:
    """Returns the plan, and logs the reason for it."""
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
        cheap = is_small(module)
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
    config: TrainerConfig,
) -> InferencePlan:
    if device.type == "cpu":
        # The serving thread must not read the module that is being trained, so it gets a copy.
        with_torch = partial(TorchPolicy, copy.deepcopy(module), device)
        return InferencePlan(inference, graph, with_torch, False, None)
    engine = InferenceEngine(module, device, config.cuda.graphs)
    return InferencePlan(inference, graph, partial(GpuPolicy, engine), engine.captured, None)


def _seconds_per_row(policy: PolicyRunner, contract: Contract, rows: int = 16) -> float:
    inputs, times = example_inputs(contract, rows), []
    for _ in range(4):
        start = time.perf_counter()
        policy.act(inputs)
        times.append(time.perf_counter() - start)
    return min(times) / rows
