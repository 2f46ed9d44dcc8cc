"""Peak memory with large observations, actions and models. Prints tables for docs/benchmarks.md.

    python benchmarks/memory.py [CASE ...]

Each case trains for a few updates with one actor of 16 envs, or is refused. It needs Linux.

A refusal is timed from launch to exit. Most of its time and memory go to importing torch.
"""

import argparse
import contextlib
import itertools
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from commands import ENVIRONMENT, as_flags, command


class Large(gym.Env[Any, Any]):
    """Observes noise of this shape, or one of so many choices."""

    def __init__(self, shape: Any = (4,), choices: int = 0, actions: int = 2) -> None:
        pixels = len(shape) == 3
        box = gym.spaces.Box(0, 255, tuple(shape), np.uint8 if pixels else np.float32)
        self.observation_space = gym.spaces.Discrete(choices) if choices else box
        self.action_space = gym.spaces.Discrete(actions)
        self._shown = [self.observation_space.sample() for _ in range(2)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._shown[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._shown[action % 2], float(action % 2), self.np_random.random() < 0.02, False, {}


CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "4-floats": ({}, {}),
    "floats-10kb": ({"shape": [2500]}, {}),
    "floats-100kb": ({"shape": [25_000]}, {}),
    "floats-1mb": ({"shape": [250_000]}, {}),
    "image-10kb": ({"shape": [58, 58, 3]}, {}),
    "image-100kb": ({"shape": [182, 182, 3]}, {}),
    "batch-10x": ({"shape": [2500]}, {"algo.batch_size": 10_240}),
    "actions-10k": ({"actions": 10_000}, {}),
    "actions-100k": ({"actions": 100_000}, {}),
    "actions-100k-q": ({"actions": 100_000}, {"algo": {"name": "q"}}),
    "choices-10k": ({"choices": 10_000}, {}),
    "choices-100k": ({"choices": 100_000}, {}),
    "hidden-2560": ({}, {"model.hidden": [2560, 2560]}),
    "refused-hidden": ({}, {"model.hidden": [200_000, 200_000]}),
    "refused-layers": ({}, {"model.hidden": [4000] * 2000}),
    "refused-recurrent": ({}, {"model.recurrent": "lstm", "model.recurrent_size": 200_000}),
    "refused-batch": ({}, {"algo.batch_size": 1 << 26, "flow.max_queue_bytes": 1 << 50}),
    "refused-floats-10mb": ({"shape": [2_500_000]}, {}),
    "refused-choices-60m": ({"choices": 60_000_000}, {}),
}


def peak_of(process: psutil.Process) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def measure(case: str) -> str:
    kwargs, own = CASES[case]
    settings = {"env": {"id": f"{Path(__file__).resolve()}:Large", "kwargs": kwargs}}
    settings |= {"actors": 1, "envs": 16, "updates": 4, "seed": 0, "debug": True}
    settings |= {} if "algo" in own else {"algo.epochs": 2, "algo.batch_size": 1024}
    learner = actor = 0
    polls, children = itertools.count(), []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        words = [command("rollcast"), "train", "--run-dir", folder, *as_flags(settings | own)]
        began = time.monotonic()
        process = psutil.Popen(words, env=ENVIRONMENT, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                learner = max(learner, peak_of(process))
                times = process.cpu_times()
                if next(polls) % 20 == 0:  # Listing all processes is slow.
                    children = process.children(recursive=True)
                actor = max([actor, *map(peak_of, children)])
            time.sleep(0.02)
        seconds, printed = time.monotonic() - began, (output.seek(0), output.read())[1]
    if process.returncode != (2 if case.startswith("refused") else 0):
        raise SystemExit(f"{case} ended with status {process.returncode}:\n{printed}")
    if process.returncode:
        busy, last = times.user + times.system, printed.strip().splitlines()[-1]
        return f"| {case} | {learner / 1e6:,.0f} | {seconds:.1f} | {busy:.1f} | {last} |"
    ((figure, unit),) = re.findall(r"will take about ([\d.,]+) (.)B", printed)
    estimate = float(figure.replace(",", "")) * (1e9 if unit == "G" else 1e6)
    megabytes = " | ".join(f"{size / 1e6:,.0f}" for size in (actor, learner, estimate))
    return f"| {case} | {megabytes} | {estimate / learner:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    chosen = parser.parse_args().cases or CASES
    for refused, heading in (
        (False, "Actor, MB | Learner, MB | Estimate, MB | Estimate / peak"),
        (True, "Peak, MB | Seconds | Processor seconds | Message"),
    ):
        print(f"\n| Case | {heading} |\n{'|---' * 5}|")
        for case in chosen:
            if case.startswith("refused") == refused:
                print(measure(case), flush=True)


if __name__ == "__main__":
    main()
