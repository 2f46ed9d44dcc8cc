"""Seconds to a score against the size of the fleet, with the defaults and with sizes set by hand.

    python benchmarks/fleet.py [TASK ...] [--envs N ...] [--seeds S ...] [--hand] [--set KEY=VALUE]
    python benchmarks/fleet.py --report      # the table and docs/fleet.png, from fleet.json

The simulator is a stand-in: a vector env whose step sleeps. A run is timed from its first actor's
joining to the first saved weights that reach the score, when they are played without the sleep.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from filelock import FileLock

from commands import ENVIRONMENT, read_settings
from fleet_runs import HERE, Fleet

RESULTS = HERE / "fleet.json"
ACTORS = {4: 1, 16: 1, 64: 4, 256: 4, 1024: 4}
_FULL_MACHINE = 256
"""From this many envs on, or sooner with replay, weights are played only once the run is over."""


class Task(NamedTuple):
    env: str
    score: float
    step_seconds: float
    """Long enough for two cores to step 1,024 envs."""
    most_seconds: dict[int, int]
    """By the fleet's envs. A run that has not reached the score by then has missed it."""
    algo: str = "ppo"


TASKS = {
    "cartpole": Task("CartPole-v1", 475, 0.02, {16: 90, 64: 45, 256: 10, 1024: 10}),
    "pendulum": Task("Pendulum-v1", -250, 0.02, {16: 150, 64: 60, 256: 12, 1024: 12}),
    "lunarlander": Task("LunarLander-v3", 200, 0.04, {16: 1500, 64: 400, 256: 50, 1024: 40}),
    # Nothing was tuned on this one.
    "double-pendulum": Task(
        "InvertedDoublePendulum-v5", 8000, 0.08, {16: 900, 64: 250, 256: 50, 1024: 40}
    ),
    "pendulum-sac": Task("Pendulum-v1", -250, 0.02, {4: 60, 64: 15, 256: 15}, "sac"),
}


def sized(unroll: int, batch: int, epochs: int, minibatches: int, lr: float) -> dict[str, Any]:
    names = "unroll_length", "batch_size", "epochs", "minibatches", "lr"
    values = unroll, batch, epochs, minibatches, lr
    return {f"algo.{name}": value for name, value in zip(names, values, strict=True)}


# The most promising settings besides the defaults, from a small search or a guess near it.
BY_HAND = {
    ("cartpole", 16): sized(16, 256, 8, 1, 2e-3),
    ("cartpole", 64): sized(8, 512, 8, 2, 4e-3),
    ("cartpole", 256): sized(4, 1024, 4, 4, 4e-3),
    ("cartpole", 1024): sized(4, 4096, 1, 16, 4e-3),
    ("pendulum", 16): sized(32, 512, 16, 2, 4e-3),
    ("pendulum", 64): sized(8, 512, 16, 2, 4e-3),
    ("pendulum", 256): sized(8, 2048, 8, 4, 8e-3),
    ("pendulum", 1024): sized(8, 8192, 2, 32, 4e-3),
    ("lunarlander", 16): sized(64, 1024, 8, 4, 2e-3),
    ("lunarlander", 64): sized(16, 1024, 8, 4, 2e-3),
    ("lunarlander", 256): sized(8, 2048, 8, 8, 2.8e-3),
    ("lunarlander", 1024): sized(8, 8192, 2, 32, 4e-3),
}


def seconds_to_score(task: Task, envs: int, seed: int, settings: dict[str, Any]) -> float:
    """Infinite if the score was not reached."""
    limit = task.most_seconds[envs]
    saving = {"checkpoint.every_seconds": limit / 200, "checkpoint.keep": 1000}
    usual = {"seed": seed, "algo.name": task.algo} | saving
    with Fleet(task.env, task.step_seconds, usual | settings) as fleet:
        fleet.add(ACTORS[envs], envs // ACTORS[envs])
        end = fleet.joined[0] + limit
        if envs >= _FULL_MACHINE or (task.algo != "ppo" and envs > min(ACTORS)):
            time.sleep(max(0, end - time.time()))
            fleet.stop()
        words = [sys.executable, HERE / "checkpoint_player.py", fleet.run_dir, task.env]
        words.append(f"--until={task.score}")
        with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.PIPE) as player:
            while player.poll() is None and time.time() < end:
                time.sleep(0.1)
            fleet.stop()
            (fleet.run_dir / "over").touch()
            update = json.loads(player.communicate()[0].splitlines()[-1])
        if os.environ.get("VERBOSE"):
            print(*fleet.log, sep="\n")
        return fleet.updates()[update - 1][0] - fleet.joined[0] if update else math.inf


def record(row: str, seed: int, seconds: float) -> None:
    with FileLock(RESULTS.with_suffix(".lock")):
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        results.setdefault(row, {})[str(seed)] = round(seconds, 2) if seconds < math.inf else None
        RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    RESULTS.with_suffix(".lock").unlink(missing_ok=True)


def report() -> None:
    import matplotlib.pyplot as plt

    results = json.loads(RESULTS.read_text())
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, task in TASKS.items():
        medians = {}
        sizes = list(task.most_seconds)
        for envs in sizes:
            cells = []
            for kind in ("defaults", "by hand"):
                seeds = [s or math.inf for s in results.get(f"{name} {envs} {kind}", {}).values()]
                medians[envs, kind] = statistics.median(seeds or [math.nan])
                cells.append(f"{medians[envs, kind]:.1f} ({', '.join(f'{s:.1f}' for s in seeds)})")
            ratio = medians[envs, "defaults"] / medians[envs, "by hand"]
            print(f"| {name} | {envs:,} | {' | '.join(cells)} | {ratio:.2f} |")
        label = f"{task.env} to {task.score:,g}, {task.step_seconds * 1e3:g} ms a step, {task.algo}"
        axes.loglog(sizes, [medians[envs, "defaults"] for envs in sizes], "o-", label=label)
    axes.set_xticks(list(ACTORS), [f"{envs:,}" for envs in ACTORS])
    axes.xaxis.set_minor_locator(plt.NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Envs in the fleet", ylabel="Seconds to the score, median of 3 seeds")
    axes.set_title("Default settings, on a stand-in simulator that sleeps")
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    figure.savefig(HERE.parent / "docs/fleet.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--envs", nargs="+", type=int, default=list(ACTORS), choices=ACTORS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--hand", action="store_true", help="use the best sizes found by hand")
    parser.add_argument("--set", action="append", default=[], help="try a setting; not recorded")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, for small fleets")
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    if given.report:
        return report()
    tried = read_settings(given.set)

    def run(case: tuple[str, int, int]) -> None:
        name, envs, seed = case
        settings = (BY_HAND[name, envs] if given.hand else {}) | tried
        seconds = seconds_to_score(TASKS[name], envs, seed, settings)
        print(f"{name}, {envs} envs, seed {seed}: {seconds:.1f} s {settings or ''}", flush=True)
        if not tried:
            record(f"{name} {envs} {'by hand' if given.hand else 'defaults'}", seed, seconds)

    cases = [(name, n, seed) for name in given.tasks for n in given.envs for seed in given.seeds]
    cases = [case for case in cases if case[1] in TASKS[case[0]].most_seconds]
    cases = [case for case in cases if not given.hand or case[:2] in BY_HAND]
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(run, cases))
    return None


if __name__ == "__main__":
    main()
