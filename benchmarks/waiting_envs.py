"""Steps per second of one actor, under the defaults, on plain envs that wait.

    python benchmarks/waiting_envs.py [--seconds 20] [--only WORD] [--rollcast PATH]

The envs are CartPole with sleeps, which stand in for a simulator behind a socket.

The rate is that of trained steps in the second half of a run with seed 0. Overlapping the waits
takes processor time and a process for each env, so a heavily loaded machine gives lower rates.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

from commands import as_flags, command, output_of

CASES: dict[str, dict[str, float]] = {
    "Each step waits 20 ms": {"step": 0.02},
    "10 ms, and one step in 100 waits 1 s more": {"step": 0.01, "stall": 1, "chance": 0.01},
    "No wait, but each reset takes 0.5 s": {"reset": 0.5},
    "No wait at first; from step 300 on, one in 100 waits 0.2 s": {
        "stall": 0.2,
        "chance": 0.01,
        "after": 300,
    },
}


class Waiting(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, step: float = 0, reset: float = 0, stall: float = 0, chance: float = 0, after: int = 0
    ) -> None:
        super().__init__(gym.make("CartPole-v1", disable_env_checker=True))
        self._step, self._reset, self._stall, self._chance = step, reset, stall, chance
        self._calm_steps = after

    def reset(self, **options: Any) -> Any:
        time.sleep(self._reset)
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        self._calm_steps -= 1
        stalls = self._calm_steps < 0 and self.np_random.random() < self._chance
        if seconds := self._step + self._stall * stalls:
            time.sleep(seconds)
        return self.env.step(action)


def steps_per_second(rollcast: str, kwargs: dict[str, float], mode: str, seconds: float) -> float:
    """Returns the rate of trained steps from the first update in the run's second half on."""
    settings = {"env.id": f"{Path(__file__).resolve()}:Waiting", "env.kwargs": kwargs, "seed": 0}
    settings |= {"actors": 1, "inference": mode, "max_seconds": seconds, "report_seconds": 0.1}
    with tempfile.TemporaryDirectory() as folder:
        output_of(rollcast, "train", "--run-dir", folder, "--force", *as_flags(settings))
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    first_seen: dict[int, float] = {}
    for line in lines:
        first_seen.setdefault(line["steps"], line["seconds"])
    late = [(steps, at) for steps, at in first_seen.items() if steps and at > seconds / 2]
    if len(late) < 2:
        raise SystemExit("Too few updates were made to tell a rate. Raise --seconds.")
    return float((late[-1][0] - late[0][0]) / (late[-1][1] - late[0][1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each run")
    parser.add_argument("--only", default="", help="run the cases whose names have this text")
    parser.add_argument("--rollcast", default=command("rollcast"), help="the command to measure")
    given = parser.parse_args()
    print("| Env | Local inference | Central inference |\n|---|---|---|")
    for name, kwargs in CASES.items():
        if given.only in name:
            modes = ("local", "central")
            rates = [steps_per_second(given.rollcast, kwargs, m, given.seconds) for m in modes]
            print(f"| {name} | {rates[0]:,.0f} | {rates[1]:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
