"""What does a tracker cost? W&B runs offline, and MLflow on a local store.

    python benchmarks/tracking.py [--rounds N] [--seconds S]

Runs with and without each are taken in turn. Noise hides a cost of a percent, so the processor time
of the tracker's processes is given too, as a share of the machine's.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from commands import ENVIRONMENT, as_flags, command

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
SETTLED_SECONDS = 20


def processor_seconds(learner: psutil.Process) -> float:
    """Returns the time that the learner's uploader and its children have used."""
    with suppress(psutil.Error):
        for child in learner.children():
            if child.cmdline()[-1].endswith("uploader"):
                return sum(sum(p.cpu_times()[:2]) for p in [child, *child.children(True)])
    return 0.0


def measure(tracker: str | None, seconds: float) -> tuple[float, float, float]:
    """Returns the settled steps a second, the tracker's share then, and its seconds before."""
    settings = {"env": "CartPole-v1", "max_seconds": seconds, "tracker": tracker, "seed": 0}
    sizes = {"auto_size": False, "actors": 1, "envs": 64, "metrics_port": 0, "run_dir": "run"}
    with tempfile.TemporaryDirectory() as folder:
        run = psutil.Popen(
            [command("rollcast"), "train", *as_flags(settings | sizes)],
            cwd=folder,
            env=ENVIRONMENT | OFFLINE | {"HOME": folder},
            stdout=subprocess.DEVNULL,
        )
        time.sleep(SETTLED_SECONDS)
        before = processor_seconds(run)
        time.sleep(span := seconds - SETTLED_SECONDS)
        share = (processor_seconds(run) - before) / span / (os.cpu_count() or 1)
        if run.wait():
            raise SystemExit(f"The run with the tracker {tracker} failed.")
        rows = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
        first, *_, last = (row for row in rows if row["seconds"] >= SETTLED_SECONDS)
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"]), share, before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=50)
    given = parser.parse_args()
    trackers = None, "wandb", "mlflow"
    rounds = [[measure(each, given.seconds) for each in trackers] for _ in range(given.rounds)]
    for tracker, runs in zip(trackers, zip(*rounds, strict=True), strict=True):
        speeds, shares, starts = zip(*runs, strict=True)
        print(
            f"{tracker or 'none'}: {'/'.join(f'{speed:,.0f}' for speed in speeds)} steps a second; "
            f"{statistics.median(shares):.2%} of the cores, after {statistics.median(starts):.1f} s"
        )
