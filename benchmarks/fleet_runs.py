"""A learner and a fleet of sleeping actors, each in a process of its own."""

import json
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

from commands import ENVIRONMENT, as_flags, command, free_port, output_of

HERE = Path(__file__).resolve().parent


class Fleet:
    """Starts a learner for one stand-in env, and ends it and its actors on leaving the block."""

    def __init__(self, env: str, step_seconds: float, settings: dict[str, Any]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fleet-"))
        self.run_dir = self.folder / "run"
        self.address = f"127.0.0.1:{free_port()}"
        self.joined: list[float] = []
        """When each actor joined."""
        self.log: list[str] = []
        self._actors: list[subprocess.Popen[bytes]] = []
        self._updates = self.folder / "updates"
        usual = {
            "env.id": f"{HERE / 'slow_envs.py'}:sleeping",
            "env.kwargs": {"name": env, "seconds": step_seconds},
            "callbacks": [
                {f"{HERE / 'update_times.py'}:UpdateTimes": {"path": str(self._updates)}}
            ],
            "run_dir": str(self.run_dir),
            "port": int(self.address.rpartition(":")[2]),
            "metrics_port": 0,
            "steps": 10_000_000,
        }
        self._flags = as_flags(usual | settings)
        self._start_learner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def add(
        self, actors: int, envs: int, slowdown: float = 1, address: str | None = None
    ) -> list[subprocess.Popen[bytes]]:
        """Returns once they have joined."""
        words = [command("actor"), "--learner", address or self.address, "--trust-learner"]
        words += ["--envs", str(envs), "--threads", "1"]
        variables, expected = ENVIRONMENT | {"SLOWDOWN": str(slowdown)}, len(self.joined) + actors
        new = [
            subprocess.Popen(words, env=variables, stdout=subprocess.DEVNULL) for _ in range(actors)
        ]
        self._actors += new
        self.wait_for(lambda: len(self.joined) >= expected)
        return new

    def kill_and_resume(self) -> None:
        """Kills the learner, and starts another on its run. The actors stay."""
        self._learner.kill()
        self._learner.wait()
        self._start_learner("--resume")

    def stop(self) -> None:
        for process in (self._learner, *self._actors):
            process.kill()
            process.wait()

    def updates(self) -> list[tuple[float, int, float | None]]:
        """For each update so far: its time, and the run's steps and mean return by then."""
        text = self._updates.read_text() if self._updates.exists() else ""
        return [tuple(json.loads(line)) for line in text.split("\n")[:-1]]

    def steps_per_second(self, start: float, end: float) -> float:
        """The slope of the trained steps over this span of time, by least squares."""
        times, steps = zip(
            *((t, s) for t, s, _ in self.updates() if start <= t <= end), strict=True
        )
        return float(np.polyfit(np.subtract(times, start), steps, 1)[0])

    def measure(self, seconds: float, settle: float = 4) -> float:
        """Waits, and returns the steps per second after the first `settle` seconds."""
        start = time.time() + settle
        time.sleep(settle + seconds)
        return self.steps_per_second(start, time.time())

    def status(self) -> dict[str, Any]:
        return dict(json.loads(output_of(command("rollcast"), "status", self.address, "--json")))

    def _start_learner(self, *flags: str) -> None:
        self._learner = subprocess.Popen(
            [command("learner"), *self._flags, *flags],
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        earlier = len(self.log)
        threading.Thread(target=self._read_log, daemon=True).start()
        self.wait_for(lambda: any("Listening on" in line for line in self.log[earlier:]))

    def _read_log(self) -> None:
        for line in self._learner.stdout or ():
            self.joined += [time.time()] * (") joined" in line)
            self.log.append(line.rstrip())

    def wait_for(self, condition: Any, pause: float = 0.02) -> None:
        while not condition():
            if self._learner.poll() is not None:
                raise SystemExit("The learner ended:\n" + "\n".join(self.log))
            time.sleep(pause)
