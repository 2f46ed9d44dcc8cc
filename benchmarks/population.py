"""Does population-based training beat random search at the same total steps?

    python benchmarks/population.py [pbt | killed | random | unmixed ...] [--seeds S ...]

PPO trains Pendulum from ranges that are mostly bad, and the sweeps keep their defaults. `killed` is
`pbt` with all its processes killed in the fifth round, and the same command again. `random` stops
poor trials early, and gets more samples until it has used as many steps. `unmixed` trains the
population's first values to the end. A score is the winner's mean over 50 evaluation episodes.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from commands import ENVIRONMENT, command, output_of
from rollcast.sweeps.config import SweepConfig

RANGES = {
    "algo.lr": {"low": 1e-7, "high": 1e-2, "log": True},
    "algo.entropy": {"low": 1e-4, "high": 10.0, "log": True},
    "algo.clip": {"low": 1e-3, "high": 0.5, "log": True},
}
POPULATION = SweepConfig.model_fields["population"].default
SWEEPS: dict[str, dict[str, object]] = {
    "pbt": {"search": "pbt"},
    "killed": {"search": "pbt"},
    "random": {"search": "random", "samples": POPULATION},
    "unmixed": {"search": "pbt", "rounds": 1},
}


def total_steps(folder: Path) -> int:
    return sum(json.loads(file.read_text())["steps"] for file in folder.glob("*/*/summary.json"))


def kill_in_fifth_round(words: list[str]) -> None:
    with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as sweep:
        assert sweep.stdout
        next(line for line in sweep.stdout if line.startswith("Round 4/"))
        with suppress(subprocess.TimeoutExpired):  # Some members get into the next round.
            sweep.wait(2)
        top = psutil.Process(sweep.pid)
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def winner_of(folder: Path) -> Path:
    if (trials := folder / "trials.csv").exists():
        finished = [row for row in read_rows(trials) if row["state"] == "finished"]
        return folder / max(finished, key=lambda row: float(row["mean_return"]))["folder"]
    return folder / read_rows(folder / "results.csv")[0]["folder"]


def read_rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text().splitlines(keepends=True)))


def measure(method: str, seed: int, steps: int, scratch: Path) -> str:
    file, folder, samples = scratch / "sweep.yaml", scratch / "sweep", POPULATION
    sweep = SWEEPS[method] | {"parameters": RANGES}
    file.write_text(
        json.dumps({"env": "Pendulum-v1", "steps": steps, "seed": seed, "sweep": sweep})
    )
    words = [command("rollcast"), "sweep", str(file), "--sweep-dir", str(folder)]
    if method == "killed":
        kill_in_fifth_round(words)
    output_of(*words)
    while method == "random" and total_steps(folder) < POPULATION * steps:
        samples += 1
        output_of(*words, f"--set=sweep.samples={samples}")
    played = output_of(command("rollcast"), "eval", winner_of(folder), "--episodes", 50, "--json")
    score = json.loads(played)["mean_return"]
    return f"{score:.0f}, from {total_steps(folder):,} steps in {samples} runs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("methods", nargs="*", default=["pbt", "killed", "random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=60_000, help="of each run")
    given = parser.parse_args()
    for seed in given.seeds:
        for method in given.methods:
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(method, seed, given.steps, Path(scratch))
            print(f"{method}, seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
