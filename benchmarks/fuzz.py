"""Feeds mutated conversations to the learner's side of a stream, and trains on what gets through.

    python benchmarks/fuzz.py [--seconds 180] [--first-seed 0]

It fails on an unexpected exception, on weights that are not finite, and on any one conversation
that takes long or adds much to the process's peak memory.
"""

import argparse
import asyncio
import itertools
import logging
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.mutations import Target

MOST_SECONDS = 5
MOST_MEGABYTES = 100


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def fuzz(seconds: float, first_seed: int) -> list[str]:
    target, outcomes, failures = Target(), Counter[str](), []
    asyncio.get_running_loop().set_exception_handler(lambda _, c: failures.append(repr(c)))
    start, first_peak, slowest, largest = time.monotonic(), peak_megabytes(), 0.0, 0.0
    for seed in itertools.count(first_seed):
        began, before = time.monotonic(), peak_megabytes()
        if began - start > seconds:
            break
        code, details = await asyncio.wait_for(target.try_seed(seed), 60)
        took, grew = time.monotonic() - began, peak_megabytes() - before
        slowest, largest = max(slowest, took), max(largest, grew)
        outcomes[code] += 1
        if code == "INTERNAL" or took > MOST_SECONDS or grew > MOST_MEGABYTES:
            failures.append(f"Seed {seed}: {code} {details} in {took:.1f} s and {grew:.0f} MB")
    if not all(np.isfinite(t).all() for t in target.trainer.get_state().tensors.values()):
        failures.append("The weights are not finite")
    print(
        f"{outcomes.total():,} conversations: {dict(outcomes)}; {target.trainer.updates:,} updates"
    )
    print(f"The slowest took {slowest:.2f} s. Peak memory rose by at most {largest:.0f} MB in one,")
    print(f"and by {peak_megabytes() - first_peak:.0f} MB in all.")
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable()
    sys.exit("\n".join(asyncio.run(fuzz(arguments.seconds, arguments.first_seed))[:20]) or 0)
