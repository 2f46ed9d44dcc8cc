"""What do a kill and a resume cost SAC, once its replay holds a million steps?

    python benchmarks/replay_resume.py [SEED ...]

HalfCheetah fills the replay at a low ratio, so that this takes minutes. A pause is the longest time
between two updates, over a span that has ten checkpoints.
"""

import argparse
import json
import time
from itertools import pairwise

from commands import script
from fleet_runs import Fleet

ENV = "HalfCheetah-v5"
KILLED_AT, SPAN, CHECKPOINT_STEPS = 1_110_000, 100_000, 10_000


def measure(seed: int) -> None:
    settings = {
        "algo": {"name": "sac", "replay": {"ratio": 1 / 64}},
        "seed": seed,
        "steps": 2_000_000,
        "checkpoint": {"every_steps": CHECKPOINT_STEPS, "every_seconds": None, "keep": 20},
    }
    with Fleet(ENV, 0, settings) as fleet:
        fleet.add(2, 16)

        def train_to(steps: int) -> list[tuple[float, int, float | None]]:
            fleet.wait_for(lambda: any(n >= steps for _, n, _ in fleet.updates()[-1:]), pause=1)
            return fleet.updates()

        train_to(KILLED_AT)
        killed = time.time()
        fleet.kill_and_resume()
        listening = time.time()
        before = [update for update in fleet.updates() if update[0] < killed]
        after = [update for update in train_to(before[-1][1] + SPAN) if update[0] > listening]
        fleet.stop()
        scores = script("checkpoint_player.py", fleet.run_dir, ENV, "--episodes", 4)
        lines = (fleet.run_dir / "metrics.jsonl").read_text().splitlines()
        resumed = next(row for row in map(json.loads, lines) if row["steps"] >= after[0][1])
    print(f"Seed {seed}: killed at step {before[-1][1]:,}, and went on at {after[0][1]:,}")
    print(f"  {after[0][0] - killed:.1f} s later, with {resumed['replay_steps']:,.0f} steps held")
    for name, updates in (("before", before), ("after", after)):
        times = [at for at, steps, _ in updates if steps > updates[-1][1] - SPAN]
        print(f"  Longest pause {name}: {max(b - a for a, b in pairwise(times)):.2f} s")
    print("  Scores of the last checkpoints, ten of them since:", *(f"{x:.0f}" for _, x in scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 1, 2])
    for seed in parser.parse_args().seeds:
        measure(seed)
