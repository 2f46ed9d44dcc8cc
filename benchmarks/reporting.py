"""What all reporting together costs. Run it on an idle machine.

    python benchmarks/reporting.py [--seconds 120]

Two runs differ by far more than 3% on a noisy machine. So in one run, learner and actors switch all
reporting on and off together, every half second of the clock, and the two halves are compared. The
live view is drawn on a pseudo-terminal, and records and a scrape come every 5 s, as by default.

The switch covers counting and recording episodes, timings, histograms, the verdict, the live view
and the records. It leaves on the few reads of the clock in each step of a group. Most of the cost
is for episodes, which in these runs end thousands of times a second.
"""

import argparse
import contextlib
import functools
import http.client
import json
import os
import pty
import subprocess
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import gymnasium as gym

from commands import ENVIRONMENT, as_flags, command, free_port
from workloads import WORKLOADS

PHASE_SECONDS = 0.5
ROWS = ("plain", "central", "native")


def phase() -> int:
    """Reporting is on in the even ones."""
    return int(time.time() / PHASE_SECONDS)


def switch(owner: Any, name: str, instead: Any = lambda *_, **__: None) -> None:
    """Have a method do nothing while reporting is off."""
    real = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: (instead if phase() % 2 else real)(*a, **k))


@functools.cache
def switch_the_actor() -> None:
    from rollcast_actor.envs.batch import SingleAgentEpisodeLog
    from rollcast_actor.transport.client import LearnerClient

    switch(SingleAgentEpisodeLog, "add")
    switch(LearnerClient, "add_episodes")
    switch(LearnerClient, "_add_timing")


def plain() -> gym.Env[Any, Any]:
    switch_the_actor()
    return gym.make("CartPole-v1", disable_env_checker=True)


def native(num_envs: int) -> gym.vector.VectorEnv:
    switch_the_actor()
    return gym.make_vec("CartPole-v1", num_envs)


class CountUpdates:
    """A callback that switches the learner, and counts the updates of each phase."""

    def __init__(self, out: str, seconds: float) -> None:
        from rich.live import Live

        from rollcast_learner.core.stats import Histogram
        from rollcast_learner.serving.actors.monitor import FleetMonitor
        from rollcast_learner.training.watchers.progress import ProgressTracker
        from rollcast_learner.training.watchers.records import Reporter

        for owner, name in ((Live, "refresh"), (ProgressTracker, "after_turn"), (Histogram, "add")):
            switch(owner, name)
        switch(Reporter, "report")
        switch(FleetMonitor, "tick")
        self._out, self._phases, self._counts = Path(out), seconds / PHASE_SECONDS, Counter[int]()

    def on_update(self, run: Any) -> None:
        self._counts[phase()] += 1
        if len(self._counts) > self._phases:
            self._out.write_text(json.dumps(list(self._counts.items())))
            run.stop()


def scrape(port: int, running: subprocess.Popen[bytes]) -> None:
    while running.poll() is None:
        # Always while reporting is on, which is half of the time, so this stands for every 5 s.
        time.sleep(10.1 - time.time() % 1)
        with contextlib.suppress(OSError, http.client.HTTPException):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
            connection.request("GET", "/metrics")
            connection.getresponse().read()


def cost(name: str, seconds: float) -> tuple[float, float]:
    """The share of the throughput that is lost, and its standard error."""
    workload, (screen, terminal) = WORKLOADS[name], pty.openpty()
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "counts.json")
        settings = workload.settings() | {
            "env.id": f"{__file__}:{'native' if workload.native else 'plain'}",
            "callbacks": [{f"{__file__}:CountUpdates": {"out": str(out), "seconds": seconds}}],
            "max_seconds": 10 * seconds,
            # Just off the default, so that it does not always fall in the same half.
            "report_seconds": 4.9,
            "metrics_port": port,
            "run_dir": f"{folder}/run",
        }
        flags = as_flags(settings)
        words, variables = [command("rollcast"), "train", *flags], ENVIRONMENT | {"TERM": "xterm"}
        with subprocess.Popen(words, stdout=terminal, env=variables) as running:
            os.close(terminal)
            threading.Thread(target=scrape, args=(port, running), daemon=True).start()
            with contextlib.suppress(OSError):
                while os.read(screen, 1 << 16):
                    pass
        counts = dict(json.loads(out.read_text())[4:-1])
    # Each phase with reporting is held against its two neighbours without.
    pairs = [
        ((counts[n - 1] + counts[n + 1]) / 2, count)
        for n, count in counts.items()
        if n % 2 == 0 and n - 1 in counts and n + 1 in counts
    ]
    losses = [(off - on) / fmean(off for off, _ in pairs) for off, on in pairs]
    return fmean(losses), stdev(losses) / len(losses) ** 0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    arguments = parser.parse_args()
    for row in arguments.rows or ROWS:
        lost, error = cost(row, arguments.seconds)
        print(f"{WORKLOADS[row].title}: reporting costs {lost:.1%} +/- {error:.1%}", flush=True)
