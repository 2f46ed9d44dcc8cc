"""Checks the GPU against the CPU, then times the whole system. Run it on an idle machine.

    python benchmarks/gpu.py [--seed 0] [--keep FOLDER] [PART ...]

Each part takes under 8 minutes, and prints its rows as it goes. A table follows, and the exit
status is 1 if a check fails. The targets are for one H100 with 16 cores.

The learner is held to 2 cores, and each other core has an actor. The presets `atari-gpu` and
`cartpole-gpu` are used as they are, so Pong has no sticky actions. Rates count trained steps from
the end of the first update, and vary between runs and within one. Pong's is that of the whole run,
until the last 100 games average +18.

ALE alone is the Atari emulator without Rollcast: a process for each actor, with as many envs and
random actions. Stable-Baselines3 has the GPU, all cores, TF32 and cuDNN's autotuner, and the same
native env, network, batch, unroll length, minibatches and passes. An update's time includes all its
gradient steps and its snapshot, and that of inference includes the copies each way.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ale_alone
from commands import output_of, script
from pinned import Outcome, divide_cores, on_cores, train_pinned
from workloads import GPU_CARTPOLE, GPU_PONG, preset_config

HERE = Path(__file__).resolve().parent
PONG_SCORE, PONG_SECONDS = 18, 300
CARTPOLE_SECONDS = 25
ALE_SECONDS = 10
PEER_THREADS = 4
# Both bfloat16 and TF32, in which a GPU convolves float32, round some inputs of a ReLU across zero.
GRADIENT_ERRORS = {"Pong, bfloat16": 0.1, "Pong, float32": 0.03, "CartPole": 1e-4}
LOG_PROB_ERROR = 0.01


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None
    check: bool = False
    """Whether a miss means a wrong result, and not a slow one."""


def parts(_: argparse.Namespace) -> Iterator[Row]:
    found = script("gpu_parts.py")
    own, others = divide_cores()
    yield Row("Machine", f"{found['machine']}; {len(own)} + {len(others)} cores")
    for name, errors in found["checks"].items():
        limit = GRADIENT_ERRORS[name]
        yield Row(
            f"{name}: error of the gradient, of a log-probability",
            f"{errors['gradient']:.1e}, {errors['log_prob']:.1e}",
            f"≤ {limit:g}, {LOG_PROB_ERROR:g}",
            errors["gradient"] <= limit and errors["log_prob"] <= LOG_PROB_ERROR,
            check=True,
        )
    captured = found["pong"]["graphs, bfloat16"]["captured"] and found["cartpole"]["captured"]
    yield Row("Graphs agree with eager updates", "yes" if captured else "no", "yes", captured, True)
    rows = ", ".join(map(str, found["rows"]))
    for name, costs in found["pong"].items():
        inference = ", ".join(f"{cost:.2f}" for cost in costs["inference"])
        yield Row(f"Pong, {name}: update; {rows} rows, ms", f"{costs['update']:.1f}; {inference}")
    yield Row("CartPole: update, ms", f"{found['cartpole']['update']:.1f}")


def algorithms(_: argparse.Namespace) -> Iterator[Row]:
    from gpu_algorithms import CASES

    for case in CASES:  # Each has a process, so that one that fails hides no other.
        name, file = f"{case}: error; update, on the CPU, ms", HERE / "gpu_algorithms.py"
        try:
            lines = output_of(sys.executable, file, case).splitlines()
        except SystemExit as failure:
            yield Row(name, str(failure).splitlines()[-1], "runs", False, check=True)
            continue
        for row in (json.loads(line) for line in lines if line.startswith("{")):
            measured = f"{row['error']:.1e}; {row['ms']:.1f}, {row['cpu_ms']:.1f}"
            met = row["error"] <= row["allowed"]
            yield Row(
                name.replace(case, row["case"], 1), measured, f"≤ {row['allowed']:g}", met, True
            )


def pong(options: argparse.Namespace) -> Iterator[Row]:
    config = preset_config(GPU_PONG)

    def ale() -> float:
        with on_cores(cores := divide_cores()[1]):
            return ale_alone.steps_per_second(len(cores), config.envs, ALE_SECONDS)

    peer = script("peer.py", "gpu", config.algo.batch_columns, PEER_THREADS)
    # A shared machine's speed drifts, so the run is held against the faster of these.
    before = ale()
    run = train(GPU_PONG, options, PONG_SECONDS, stop_at=PONG_SCORE)
    alone = max(before, ale())
    rate, summary = run.summary["steps_per_second"], run.summary
    yield Row("Pong, central inference, steps/s", f"{rate:,.0f}")
    share, ratio = rate / alone, rate / peer
    yield Row(
        "  of ALE alone on the actors' cores",
        f"{share:.1%} of {alone:,.0f}",
        "≥ 85%",
        share >= 0.85,
    )
    yield Row("  against Stable-Baselines3", f"{ratio:.2f} × {peer:,.0f}", "≥ 2 ×", ratio >= 2)
    yield usage(run)
    rows = run.metrics["inference_rows"] / run.metrics["inference_batches"]
    yield Row("  rows in a batch of inference", f"{rows:.0f}")
    yield Row(
        f"Pong, from launch to a mean of +{PONG_SCORE}",
        f"{run.seconds:.0f} s; {summary['mean_return']:+.1f} after {summary['steps']:,} steps",
        f"≤ {PONG_SECONDS} s",
        summary["stop_reason"] == "stop_at" and run.seconds <= PONG_SECONDS,
    )


def cartpole(options: argparse.Namespace) -> Iterator[Row]:
    run = train(GPU_CARTPOLE, options, CARTPOLE_SECONDS)
    rate, summary = run.summary["steps_per_second"], run.summary
    yield Row("Native vector CartPole, steps/s", f"{rate:,.0f}", "≥ 3,000,000", rate >= 3e6)
    yield Row("  mean return", f"{summary['mean_return']:.0f} after {summary['steps']:,} steps")
    yield usage(run)


def train(preset: str, options: argparse.Namespace, seconds: float, **settings: object) -> Outcome:
    settings |= {"seed": options.seed, "device": "cuda"}
    return train_pinned(preset, settings, seconds, options.keep and options.keep / preset)


def usage(run: Outcome) -> Row:
    lag, dropped = run.metrics["lag"], run.metrics["stale_steps"]
    return Row(
        "  learner's cores; lag; steps dropped", f"{run.learner_cores:.2f}; {lag:.1f}; {dropped}"
    )


def show(rows: list[Row]) -> None:
    verdicts = {None: "", True: "met", False: "MISSED"}
    lines = [("", "Measured", "Target", ""), *((*row[:3], verdicts[row.met]) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main() -> None:
    known = {part.__name__: part for part in (parts, algorithms, pong, cartpole)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the run directories")
    parser.add_argument("names", metavar="PART", nargs="*", help=f"any of {', '.join(known)}")
    options = parser.parse_args()
    if unknown := set(options.names) - known.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    began, rows = time.perf_counter(), []
    try:
        for name in options.names or known:
            print(f"Measuring {name}...", file=sys.stderr)
            for row in known[name](options):
                print(f"  {row.what}: {row.measured}", file=sys.stderr, flush=True)
                rows.append(row)
            if any(row.check and not row.met for row in rows):
                raise SystemExit("The GPU's results are wrong, so their speed is of no interest.")
    finally:
        if rows:
            show([*rows, Row("This benchmark", f"{time.perf_counter() - began:.0f} s")])


if __name__ == "__main__":
    main()
