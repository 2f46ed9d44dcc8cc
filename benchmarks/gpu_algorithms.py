"""Does every algorithm learn on a device as it does on the CPU, and how fast? Prints JSON lines.

    python benchmarks/gpu_algorithms.py [--device cuda] [CASE ...]

Both devices make an update from the same weights and unroll, with torch's random draws held fixed.
The error is the relative one of the optimisers' first moments, which are sums of the gradients.
`--device cpu` tries the script itself where there is no GPU.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import rollcast
from gpu_parts import milliseconds
from rollcast_actor.pool.env_pool import check_env
from rollcast_learner.algorithms import BUILT_IN
from rollcast_learner.core.serials import Serials
from rollcast_learner.cuda.graphs import example_unroll
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.loop import train_on
from rollcast_learner.training.trainer import Trainer

CONTINUOUS, PIXELS = "Pendulum-v1", "ALE/Pong-v5"
TEAM = f"{Path(__file__).resolve().parents[1] / 'examples/escape_env.py'}:Escape"
REPLAY = {"warmup": 0, "capacity": 4096, "ratio": 1 / 16, "batch_size": 64}
# A sequence must fit into the one unroll that the replay is given.
SEQUENCES = {"sequence_length": 8, "burn_in": 2}
FRESH = {"unroll_length": 16, "batch_size": 128}
ONE_STEP = {"epochs": 1, "minibatches": 1}
CASES: dict[str, dict[str, Any]] = {
    **{name: {"algo": {"name": name}} for name in BUILT_IN},
    "ppo": {"algo": {"name": "ppo", **ONE_STEP}},
    "ppo, lstm": {"algo": {"name": "ppo", **ONE_STEP}, "model": {"recurrent": "lstm"}},
    "ppo, pixels": {"algo": {"name": "ppo", **ONE_STEP}, "env": PIXELS},
    "ppo, curiosity": {"algo": {"name": "ppo", **ONE_STEP}, "curiosity": {"method": "rnd"}},
    "poca": {"algo": {"name": "poca", **ONE_STEP}, "env": TEAM},
    "ddpg": {"algo": {"name": "ddpg", "replay": REPLAY}, "env": CONTINUOUS},
    "td3": {"algo": {"name": "td3", "replay": REPLAY}, "env": CONTINUOUS},
    "sac": {"algo": {"name": "sac", "replay": REPLAY}, "env": CONTINUOUS},
    "sac, discrete": {"algo": {"name": "sac", "replay": REPLAY}},
    "dqn": {"algo": {"name": "dqn", "replay": REPLAY}},
    "dqn, pixels": {"algo": {"name": "dqn", "replay": REPLAY}, "env": PIXELS},
    "r2d2": {"algo": {"name": "r2d2", "unroll_length": 8, "replay": REPLAY | SEQUENCES}},
}
VARIANTS = {
    "eager, float32": {"graphs": False, "bfloat16": False},
    "graphs, float32": {"graphs": True, "bfloat16": False},
    "graphs, bfloat16": {"graphs": True, "bfloat16": True},
}


@cache
def demonstrations(folder: str) -> str:
    rollcast.evaluate("random", 20, env="CartPole-v1", record=f"{folder}/random")
    return f"{folder}/random"


def trainer_for(settings: dict[str, Any], device: str) -> Trainer:
    config = rollcast.Config.model_validate(settings)
    spaces = next(iter(check_env(config.env_spec()).values()))
    torch.manual_seed(0)
    return Trainer(config.for_spaces(spaces), spaces, torch.device(device), SeedAllocator(0), False)


def moments(trainer: Trainer) -> np.ndarray:
    tensors = trainer.get_state().tensors
    return np.concatenate([a.ravel() for key, a in tensors.items() if "optimizer.mean/" in key])


def measure(case: str, device: str, scratch: str) -> Iterator[dict[str, Any]]:
    settings = {"env": "CartPole-v1", "seed": 0, "auto_size": False} | CASES[case]
    settings["algo"] = FRESH | settings["algo"]
    if is_offline := case == "bc":
        settings |= {"algo": "bc", "demonstrations": {"path": demonstrations(scratch)}}
    for variant, cuda in VARIANTS.items():
        if cuda["bfloat16"] and settings["env"] != PIXELS:  # Only CNNs use it.
            continue
        cpu, other = (trainer_for(settings | {"cuda": cuda}, each) for each in ("cpu", device))
        other.set_state(cpu.get_state())
        unroll = Serials(8).stamp(example_unroll(cpu.algorithm.policy, 16, 8, seed=7))
        unrolls = [] if is_offline else [unroll]
        for trainer in (cpu, other):
            torch.manual_seed(1)
            train_on(trainer, unrolls, 0.0)
        expected = moments(cpu)
        error = np.linalg.norm(moments(other) - expected) / np.linalg.norm(expected)

        def update(trainer: Trainer, unrolls: list[Any] = unrolls) -> None:
            train_on(trainer, unrolls, 0.5)
            trainer.snapshot()

        yield {
            "case": f"{case}; {variant}",
            "error": float(error),
            "allowed": 0.1 if cuda["bfloat16"] else 0.03 if settings["env"] == PIXELS else 1e-3,
            "cpu_ms": milliseconds(lambda own=cpu: update(own), 3),
            "ms": milliseconds(lambda own=other: update(own), 3),
        }


def in_order(count: int, device: Any = None) -> torch.Tensor:
    return torch.arange(count, device=device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("cases", nargs="*", default=list(CASES), help="; ".join(CASES))
    given = parser.parse_args()
    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.randn_like", torch.ones_like))
        stack.enter_context(mock.patch("torch.randperm", in_order))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name in given.cases:
            for row in measure(name, given.device, folder):
                print(json.dumps(row), flush=True)
