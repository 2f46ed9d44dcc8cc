"""The bare cost of a step on one core, with no trainer around it. Prints JSON, in seconds.

    bare_costs.py WORKLOAD

Nothing here uses Rollcast's env loops, models or losses. Each part is timed in several forms, one
of which has Rollcast's tanh, and the fastest counts.
"""

import io
import json
import sys
import time
import warnings
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import onnxruntime as ort
import torch
from torch import Tensor, nn

from rollcast_common.process.machine import keep_freed_memory
from rollcast_learner.models.layers import Tanh
from workloads import WORKLOADS, Workload


def seconds_per_call(function: Callable[[], object], seconds: float = 1.0) -> float:
    function()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        function()
        calls += 1
    return elapsed / calls


def env_cost(workload: Workload) -> float:
    """Stepping alone: the observations are not even gathered."""
    random = np.random.default_rng(0)
    if workload.native:
        options = {}
        if workload.atari:
            import ale_py

            gym.register_envs(ale_py)
            options = {"num_threads": 1, "stack_num": 1}
        vector = gym.make_vec(workload.env, workload.envs, **options)
        vector.reset(seed=0)
        actions = random.integers(2, size=(20, workload.envs))
        return seconds_per_call(lambda: [vector.step(row) for row in actions]) / actions.size

    envs = [gym.make(workload.env, disable_env_checker=True) for _ in range(workload.envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def four_rounds() -> None:
        for action in (0, 1, 1, 0):
            for env in envs:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()

    return seconds_per_call(four_rounds) / (4 * workload.envs)


def mlp(outputs: int, tanh: type[nn.Module] = nn.Tanh) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), tanh(), nn.Linear(64, 64), tanh(), nn.Linear(64, outputs)
    )


class NatureCNN(nn.Sequential):
    def __init__(self, outputs: int) -> None:
        layers: list[nn.Module] = []
        for shape in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
            layers += [nn.Conv2d(*shape), nn.ReLU(inplace=True)]
        head = [nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, outputs)]
        super().__init__(*layers, *head)

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.float().mul_(1 / 255))


def observations(workload: Workload, rows: int) -> list[Tensor]:
    """A batch in each memory layout that is worth a try."""
    if not workload.atari:
        return [torch.randn(rows, 4)]
    frames = torch.randint(256, (rows, 4, 84, 84), dtype=torch.uint8)
    return [frames, frames.contiguous(memory_format=torch.channels_last)]


@torch.no_grad()
def forward_cost(workload: Workload) -> float:
    """The policy's logits alone, for all envs in one batch."""
    network = NatureCNN(6) if workload.atari else mlp(2)
    batches = observations(workload, workload.envs)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (batches[0],), file, dynamo=False, input_names=["x"], output_names=["y"]
        )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(file.getvalue(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", batches[0].numpy())
    binding.bind_output("y")
    forms = [
        lambda: session.run_with_iobinding(binding),
        *(lambda x=x: network(x) for x in batches),
    ]
    return min(map(seconds_per_call, forms)) / workload.envs


def training_cost(workload: Workload) -> float:
    if workload.atari:
        return update_cost(workload, nn.ModuleList([NatureCNN(7)]))
    pairs = (nn.ModuleList([mlp(2, tanh), mlp(1, tanh)]) for tanh in (nn.Tanh, Tanh))
    return min(update_cost(workload, pair) for pair in pairs)


def update_cost(workload: Workload, networks: nn.ModuleList) -> float:
    """Forward, backward and fused Adam for policy and value, under the cheapest possible loss."""
    optimizer = torch.optim.Adam(networks.parameters(), lr=1e-6, fused=True)

    def update(batch: Tensor) -> None:
        optimizer.zero_grad()
        sum(network(batch).mean() for network in networks).backward()
        optimizer.step()

    forms = [lambda x=x: update(x) for x in observations(workload, workload.batch)]
    return min(map(seconds_per_call, forms)) / workload.batch


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    chosen = WORKLOADS[sys.argv[1]]
    parts = {"env": env_cost, "forward": forward_cost, "training": training_cost}
    print(json.dumps({name: cost(chosen) for name, cost in parts.items()}))
