"""The stand-in Unity player, learned through a change of lesson: a row for docs/benchmarks.md.

    python benchmarks/unity.py local|central SEED

It prints both behaviours' mean returns over 50 episodes, in the second lesson and in the first.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import torch

import rollcast

sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))
from support.unity_builds import LESSONS, build

STEPS, EPISODES = 15_000, 50


def row(inference: str, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        env = {"id": build(), "kwargs": {"num_areas": 4}}
        with contextlib.redirect_stdout(sys.stderr):
            rollcast.train(
                LESSONS,
                env=env,
                actors=1,
                seed=seed,
                inference=inference,
                steps=STEPS,
                run_dir="run",
            )
        assert "moves on to lesson 1" in Path("run/log.txt").read_text()
        played = [rollcast.evaluate("run", EPISODES, seed=1000, lesson=n).policies for n in (1, 0)]
    returns = " | ".join(f"{each[name]:.2f}" for each in played for name in ("guns", "Spotter"))
    return f"| {inference} | {seed} | {returns} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("inference", choices=["local", "central"])
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(row(arguments.inference, arguments.seed))
