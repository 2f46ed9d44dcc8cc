"""The learner on a GPU, without actors: is it right, and what does each part cost? Prints JSON."""

import json
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from rollcast_actor.pool.env_pool import check_env
from rollcast_common.data.spaces import Arrays
from rollcast_common.data.unrolls import Unroll
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.models.acting import example_inputs
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.loop import train_on
from rollcast_learner.training.trainer import Trainer
from workloads import GPU_CARTPOLE, GPU_PONG, preset_config

VARIANTS = {
    "graphs, bfloat16": {},
    "graphs, float32": {"cuda.bfloat16": False},
    "eager, bfloat16": {"cuda.graphs": False},
}
ROWS = (16, 64, 256)


def trainer_for(preset: str, device: str, settings: dict[str, Any]) -> tuple[Trainer, Unroll]:
    config = preset_config(preset, **settings)
    torch.manual_seed(0)
    trainer = Trainer(
        config, check_env(config.env.spec())[""], torch.device(device), SeedAllocator(0), False
    )
    shape = config.algo.unroll_length, config.algo.batch_columns
    return trainer, example_unroll(trainer.algorithm.policy, *shape, seed=7)


def against_cpu(preset: str, settings: dict[str, Any]) -> dict[str, float]:
    """From the same weights and batch: the gradient's relative error, and a log-probability's."""
    # One step on the whole batch, since the two devices would draw different minibatches.
    settings = settings | {"algo.batch_size": 512, "algo.epochs": 1, "algo.minibatches": 1}
    (cpu, unroll), (gpu, _) = (trainer_for(preset, device, settings) for device in ("cpu", "cuda"))
    gradients, log_probs = [], []
    for trainer in (cpu, gpu):
        train_on(trainer, [unroll], 0.0)
        # After one step, Adam's first moment is a tenth of the clipped gradient.
        gradients.append(flat(trainer.get_state().tensors, "optimizer.mean/"))
    gpu.set_state(cpu.get_state())
    inputs = example_inputs(cpu.algorithm.policy.contract, 50)
    inputs["exploration"][:] = 0  # The likeliest action's log-probability has no jumps.
    for trainer in (cpu, gpu):
        policy = trainer.plan.make_policy()
        policy.load(trainer.snapshot().weights)
        log_probs.append(policy.act(inputs)["extra/log_prob"])
    error = np.linalg.norm(gradients[1] - gradients[0]) / np.linalg.norm(gradients[0])
    return {"gradient": float(error), "log_prob": float(np.abs(np.subtract(*log_probs)).max())}


def flat(arrays: Arrays, prefix: str) -> np.ndarray:
    return np.concatenate([a.ravel() for name, a in arrays.items() if name.startswith(prefix)])


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The median, by the host's clock: each of these waits for the GPU."""
    times = []
    for _ in range(2 + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times[2:])


def costs(preset: str, settings: dict[str, Any]) -> dict[str, Any]:
    trainer, unroll = trainer_for(preset, "cuda", settings)
    assert trainer.gpu
    batches = [[unroll]]

    def update() -> None:
        """As in a busy run, with the next batch on its way."""
        batches.append([unroll])
        trainer.prefetch(batches[-1])
        train_on(trainer, batches.pop(0), 0.5)
        trainer.snapshot()

    policy = trainer.plan.make_policy()
    policy.load(trainer.snapshot().weights)
    inputs = partial(example_inputs, trainer.algorithm.policy.contract)
    return {
        "captured": trainer.gpu.captured,
        "update": milliseconds(update, 10),
        "inference": [milliseconds(partial(policy.act, inputs(rows)), 100) for rows in ROWS],
    }


def main() -> None:
    torch.set_num_threads(4)
    checks = {
        "Pong, bfloat16": against_cpu(GPU_PONG, {}),
        "Pong, float32": against_cpu(GPU_PONG, {"cuda.bfloat16": False}),
        "CartPole": against_cpu(GPU_CARTPOLE, {}),
    }
    torch.set_num_threads(1)
    results = {
        "machine": f"{torch.cuda.get_device_name()}, torch {torch.__version__}",
        "checks": checks,
        "rows": ROWS,
        "pong": {name: costs(GPU_PONG, settings) for name, settings in VARIANTS.items()},
        "cartpole": costs(GPU_CARTPOLE, {}),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU, and torch finds none.")
    main()
