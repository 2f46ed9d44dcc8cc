"""How throughput follows the fleet, and whether the verdict's advice raises it.

python benchmarks/fleet_speed.py [sizes] [elastic] [stragglers] [advice]
"""

import sys
import time
from typing import Any

from fleet import ACTORS
from fleet_runs import Fleet

ENV, STEP = "CartPole-v1", 0.02


def speed(
    actors: int, envs: int, settings: dict[str, Any], step: float = STEP
) -> tuple[float, str]:
    """Returns the steps per second, and the verdict."""
    with Fleet(ENV, step, settings) as fleet:
        fleet.add(actors, envs)
        return fleet.measure(4, settle=3), fleet.status()["verdict"]


def sizes() -> None:
    """Steps per second, as a share of what the envs could give. Target: 85%."""
    for settings in ({}, {"inference": "central"}, {"algo.name": "impala"}, {"algo.name": "a3c"}):
        shares = [speed(a, envs // a, settings)[0] * STEP / envs for envs, a in ACTORS.items()]
        print(
            settings or "defaults", *(f"{n}: {s:.0%}" for n, s in zip(ACTORS, shares, strict=True))
        )


def elastic(seed: int = 0) -> None:
    """16, 1,024 and 16 envs. Target: throughput follows within 10 s, and the return holds."""

    def follow(fleet: Fleet, envs: int, since: float) -> str:
        time.sleep(30)
        for second in range(25):
            window = since + second, since + second + (2 if envs > 16 else 5)
            updates = [t for t, _, _ in fleet.updates() if window[0] <= t <= window[1]]
            share = fleet.steps_per_second(*window) * STEP / envs if len(updates) > 1 else 0
            if 0.85 <= share <= 1.15:
                break
        returns = [r for t, _, r in fleet.updates() if t > since and r]
        return f"{envs} envs after {second} s, return {min(returns):.0f} to {returns[-1]:.0f}"

    with Fleet(ENV, STEP, {"seed": seed}) as fleet:
        fleet.add(1, 16)
        time.sleep(20)
        before = fleet.updates()[-1][2]
        many = fleet.add(4, 252)
        up = follow(fleet, 1024, fleet.joined[1])
        for actor in many:
            actor.kill()
        down = follow(fleet, 16, time.time())
        print(f"seed {seed}: return {before:.0f}; {up}; {down} (the lowest, and the last)")


def stragglers() -> None:
    """Three actors, and then a fourth that is slower. Target: 97% of the three alone."""
    for inference in ("local", "central"):
        for slowdown in (3, 10, 100):
            with Fleet(ENV, STEP, {"seed": 0, "inference": inference}) as fleet:
                fleet.add(3, 16)
                alone = fleet.measure(8, settle=8)
                fleet.add(1, 16, slowdown)
                joined, status = fleet.measure(20, settle=0), fleet.status()
            print(
                f"{inference}, {slowdown} times slower: {alone:,.0f} and {joined:,.0f} steps/s, "
                f"{joined / alone:.1%}; it gave {status['actors'][-1]['steps']} steps, and "
                f"{status['metrics']['stale_steps']} were dropped"
            )


FIXED = {"algo.unroll_length": 64, "algo.batch_size": 1024}
HEAVY = {"model.hidden": [512, 512], "algo.epochs": 8}
CENTRAL = {"inference": "central", "algo.epochs": 1, "algo.minibatches": 1}
SYNC = {"sync": True, "actors": 1, "envs": 16, "algo.epochs": 64, "algo.minibatches": 4}
REPLAY = {"algo.name": "q", "algo.replay.ratio": 1}
# The words of the advice, a step's seconds, and the actors, envs and settings before and after.
ADVICE: list[
    tuple[str, float, tuple[int, int, dict[str, Any]], tuple[int, int, dict[str, Any]]]
] = [
    ("more would still shorten", STEP, (1, 16, {}), (4, 16, {})),
    ("flow.max_lag=auto", STEP, (4, 64, FIXED | {"flow.max_lag": 4}), (4, 64, FIXED)),
    ("algo.batch_size=auto", STEP, (4, 256, FIXED), (4, 256, {})),
    (
        "flow.max_queue_bytes=",
        STEP,
        (4, 64, FIXED | {"flow.max_queue_bytes": 200_000}),
        (4, 64, FIXED | {"flow.max_queue_bytes": 1 << 22}),
    ),
    ("algo.epochs=4", STEP, (4, 64, HEAVY), (4, 64, HEAVY | {"algo.epochs": 4})),
    ("a smaller model", STEP, (4, 64, HEAVY), (4, 64, HEAVY | {"model.hidden": [64, 64]})),
    ("algo.replay.ratio", STEP, (4, 16, REPLAY), (4, 16, REPLAY | {"algo.replay.ratio": 0.25})),
    ("flow.overlap=true", 0.005, (1, 16, SYNC), (1, 16, SYNC | {"flow.overlap": True})),
    (
        "more --actors",
        STEP,
        (1, 16, {"sync": True, "actors": 1}),
        (2, 16, {"sync": True, "actors": 2}),
    ),
    ("more --envs", 0, (4, 2, CENTRAL), (4, 32, CENTRAL)),
    ("--inference local", 0, (1, 1, CENTRAL), (1, 1, CENTRAL | {"inference": "local"})),
]


def advice() -> None:
    """Each piece of advice, followed. Target: it raises throughput."""
    for words, step, first, second in ADVICE:
        (before, verdict), (after, then) = speed(*first, step), speed(*second, step)
        print(f"{words}: {before:,.0f} and {after:,.0f} steps/s; advised: {words in verdict}")
        print(f"  {verdict}\n  {then}")


if __name__ == "__main__":
    for part in (sizes, elastic, stragglers, advice):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(part.__doc__, flush=True)
            part()
