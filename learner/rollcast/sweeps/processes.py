"""Starts each of many runs as a process, with a share of the machine's cores and GPUs."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from rollcast_common.envs.unity import EDITOR
from rollcast_common.errors import UsageError
from rollcast_common.process.machine import CORES_VARIABLE, usable_cores
from rollcast_common.storage.locations import locate
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.run_files import METRICS_FILE, SUMMARY_FILE
from rollcast_learner.training.hardware import choose_device

POLL_SECONDS = 0.2
_ERROR_LINES = 12
_KILLED = (-9, -15)  # SIGKILL, and SIGTERM before it can be caught. A crash ends in another.


@dataclass(frozen=True)
class Resources:
    cores: int
    gpu: str | None
    """The GPU's name in `CUDA_VISIBLE_DEVICES`."""
    gpu_share: float


def allocate_resources(
    config: Config, cores: int, gpu_share: float | None, parallel: int | None
) -> list[Resources]:
    """Returns a share for each run that fits, or `parallel` shares. A GPU is whole by default."""
    if config.env.id == EDITOR:
        raise UsageError("There is one Unity Editor, so it cannot serve many runs. Make a build.")
    gpus = _find_gpus(config.device, gpu_share)
    fitting = max(1, usable_cores() // cores)
    if gpus:
        fitting = min(fitting, len(gpus) * int(1 / (gpu_share or 1) + 1e-9))
    return [
        Resources(cores, gpus[number % len(gpus)] if gpus else None, gpu_share or 1)
        for number in range(parallel or fitting)
    ]


def _find_gpus(device: str, share: float | None) -> list[str]:
    # The device is checked here, since a trial that fails for it would not be repeated.
    chosen = choose_device(device)
    if share == 0 and device.startswith("cuda"):
        raise UsageError(f"sweep.gpus is 0, so device cannot be {device}.")
    if share and chosen.type == "cpu":
        raise UsageError("sweep.gpus asks for a share of a GPU, and there is none to use.")
    if share == 0 or chosen.type == "cpu":
        return []
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [*map(str, range(count))]
    return [gpus[chosen.index]] if ":" in device else gpus


def in_group(values: dict[str, Any], folder: Path | str) -> dict[str, Any]:
    """Returns a run's settings, with the name of its sweep's folder as its tracker's group."""
    if not isinstance(tracker := values.get("tracker"), dict) or tracker.get("group"):
        return values
    return values | {"tracker": tracker | {"group": Path(folder).absolute().name}}


class RunProcess:
    """One run. It never outlives this process, since it saves and stops when its pipe closes."""

    def __init__(
        self,
        values: dict[str, Any],
        run_dir: str,
        resources: Resources,
        once: bool = False,
        member: dict[str, Any] | None = None,
        **start: Any,
    ) -> None:
        """With `once`, a finished run is left alone. `start` is `resume`, `force` and `token`.

        `member` makes the run a member of a population, which inherits the descriptor `channel`.
        """
        self.resources = resources
        self.run_dir = run_dir
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rollcast.sweeps.run_one"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._output,
            env=os.environ
            | {CORES_VARIABLE: str(resources.cores), "CUDA_VISIBLE_DEVICES": resources.gpu or ""},
            start_new_session=True,
            pass_fds=[member["channel"]] if member else [],
            text=True,
        )
        values = values | {"run_dir": run_dir, "port": 0, "metrics_port": 0}
        if str(values.get("device")).startswith("cuda"):
            values["device"] = "cuda"
        request = {"values": values, "gpu_share": resources.gpu_share, "once": once, "start": start}
        request["member"] = member
        assert self._process.stdin
        with suppress(OSError):  # If it has died already, `failure` says so.
            print(json.dumps(request), file=self._process.stdin, flush=True)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def was_killed(self) -> bool:
        """True if it was killed from outside, and so perhaps through no fault of its own."""
        return self._process.poll() in _KILLED

    @property
    def memory_bytes(self) -> int:
        """The resident memory of the learner and its actors."""
        with suppress(psutil.Error):
            learner = psutil.Process(self._process.pid)
            return sum(p.memory_info().rss for p in (learner, *learner.children(recursive=True)))
        return 0

    def stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def failure(self) -> str | None:
        """Returns the last output of a run that has ended with an error, or else None."""
        self.stop()
        with self._output as output:
            output.seek(0)
            text = "".join(output.readlines()[-_ERROR_LINES:]).strip()
        status = self._process.wait()
        if self.was_killed:
            return "It was killed. If memory ran out, lower --parallel."
        if status:
            return text.removeprefix("error: ") or f"It exited with status {status}."
        return None

    def summary(self) -> dict[str, Any]:
        return dict(json.loads((locate(self.run_dir) / SUMMARY_FILE).read_bytes()))

    def metrics(self) -> list[dict[str, Any]]:
        """Returns the complete lines of its `metrics.jsonl` so far."""
        with suppress(OSError, ValueError):
            lines = (locate(self.run_dir) / METRICS_FILE).read_bytes().split(b"\n")
            rows = [json.loads(line) for line in lines[:-1]]
            # A start that has trained too little to time it reports a speed of 0.
            return [{k: v for k, v in r.items() if v or k != "steps_per_second"} for r in rows]
        return []
