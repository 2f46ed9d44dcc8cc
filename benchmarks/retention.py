"""Does a run keep what it has learned? Trains CartPole on, long after it is solved.

    python benchmarks/retention.py [ppo | impala ...] [--seeds S ...]

It is solved when 100 training episodes in a row average 475. A score is the mean of 50 evaluation
episodes: of the weights that the run hands on, and of its newest.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np

from commands import command, output_of, train

STEPS = {"ppo": 1_400_000, "impala": 1_700_000}
"""Enough to solve it, and a million more."""


def solved_at(run_dir: Path) -> float:
    """Returns the run's steps by then, or infinity."""
    with (run_dir / "episodes.csv").open() as file:
        steps, returns = np.array(
            [(e["steps"], e["return"]) for e in csv.DictReader(file)], float
        ).T
    means = np.convolve(returns, np.full(100, 0.01), "valid")
    return float(min(steps[99:][means >= 475], default=np.inf))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("algorithms", nargs="*", default=list(STEPS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    given = parser.parse_args()
    for algo in given.algorithms:
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as folder:
                settings = {"env": "CartPole-v1", "algo": algo, "steps": STEPS[algo], "seed": seed}
                train(settings | {"metrics_port": 0}, Path(folder))
                words = command("rollcast"), "eval", folder, "--episodes", 50, "--json"
                final, newest = (
                    json.loads(output_of(*words, *flags))["mean_return"]
                    for flags in ([], ["--newest"])
                )
                after = STEPS[algo] - solved_at(Path(folder))
            print(f"{algo}, seed {seed}: {final:.0f}, newest {newest:.0f}, {after:,.0f} steps on")


if __name__ == "__main__":
    main()
