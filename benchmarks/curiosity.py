"""Does curiosity solve sparse tasks, and what does it cost on tasks that do not need it?

    python benchmarks/curiosity.py [TASK ...] [--methods M ...] [--seeds S ...] [--set KEY=VALUE]

PPO trains with its defaults, and a score is the mean of 50 episodes with the likeliest actions. A
sparse task ends early once an evaluation, of which there is one in 25,000 steps, succeeds.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path
from typing import Any

import torch

import rollcast
from commands import read_settings, train

SPARSE = Path(__file__).resolve().with_name("sparse_envs.py")
UNTIL_SOLVED = {"steps": 2_000_000, "stop_at": 1, "eval": {"every_steps": 25_000, "episodes": 2}}
TASKS: dict[str, dict[str, Any]] = {
    "maze": {"env": f"{SPARSE}:Maze", **UNTIL_SOLVED},
    "lock": {"env": f"{SPARSE}:Lock", **UNTIL_SOLVED},
    "cartpole": {"env": "CartPole-v1", "steps": 300_000},
    "lunarlander": {"env": "LunarLander-v3", "steps": 400_000},
}
METHODS = ("none", "rnd", "icm")


def measure(settings: dict[str, Any]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        train(
            settings | {"metrics_port": 0, "storage.thin_records": False},
            run := Path(folder, "run"),
        )
        summary = json.loads((run / "summary.json").read_text())
        score = rollcast.evaluate(
            run, 50, best=None if "stop_at" in settings else False
        ).mean_return
        with (run / "episodes.csv").open() as file:
            rewarded = sum(float(row["return"]) > 0 for row in csv.DictReader(file))
    return (
        f"{score:.4g} after {summary['steps']:,} steps at {summary['steps_per_second']:,.0f} a "
        f"second; {rewarded:,} training episodes earned more than 0"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, with a JSON value")
    given = parser.parse_args()
    torch.set_num_threads(1)
    tried = read_settings(given.set)
    for task in given.tasks:
        for seed in given.seeds:
            for method in given.methods:
                curiosity = {} if method == "none" else {"curiosity": method}
                result = measure(TASKS[task] | {"seed": seed} | curiosity | tried)
                print(f"{task}, {method}, seed {seed}: {result}", flush=True)
