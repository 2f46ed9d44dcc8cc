"""Does one outlier change what is learned? Prints a table for docs/benchmarks.md.

    python benchmarks/outliers.py [ROW ...] [--cases CASE ...] [--seeds N ...] [--sizes]

Runs are in lockstep, so a case differs from the clean run of its seed only by its outliers. These
have the size 1e12. With --sizes, it shows instead that 1e4, 1e6 and 1e12 lead to the same weights.

A run has one actor of 16 envs. An early outlier comes after 1% of its steps, and a late one after
70%. A cell is the mean return in the last quarter of training, and in parentheses that of 16 greedy
episodes. The runs are short, so several clean ones have not solved their task.
"""

import argparse
import contextlib
import csv
import io
import itertools
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

SIZES = (1e4, 1e6, 1e12)
EPISODES = 16
EARLY, LATE = 0.01, 0.7
SHORT_HORIZON = {"gamma": 0.9, "entropy": 0, "lr": {"start": 5e-3, "end": 0}}
ROWS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "cartpole-ppo": ("CartPole-v1", 100_000, {"name": "ppo"}),
    "cartpole-impala": ("CartPole-v1", 300_000, {"name": "impala"}),
    "cartpole-a3c": ("CartPole-v1", 200_000, {"name": "a3c"}),
    "cartpole-nstep-q": ("CartPole-v1", 200_000, {"name": "nstep-q"}),
    "cartpole-sarsa": ("CartPole-v1", 250_000, {"name": "sarsa"}),
    "cartpole-q": ("CartPole-v1", 100_000, {"name": "q", "replay": True}),
    "pendulum-ppo": ("Pendulum-v1", 150_000, {"name": "ppo", "gamma": 0.9}),
    "pendulum-impala": ("Pendulum-v1", 300_000, {"name": "impala", **SHORT_HORIZON}),
    "pendulum-a3c": ("Pendulum-v1", 250_000, {"name": "a3c", **SHORT_HORIZON}),
    "pendulum-ddpg": ("Pendulum-v1", 16_000, {"name": "ddpg"}),
    "cartpole-rudder": ("CartPole-v1", 60_000, {"name": "ppo", "rudder": True}),
}
KINDS = {"observation": ["observation"], "reward": ["reward"], "both": ["observation", "reward"]}
CASES = ["clean", *(f"{kind}-{when}" for kind in KINDS for when in ("early", "late")), "growing"]

_steps = itertools.count(1)


class Disturbed(gym.Wrapper[Any, Any, Any, Any]):
    """At the process's step `at`, the observation or the reward is replaced by the given value.

    With `growth`, observations grow a thousandfold, steadily, between those two steps.
    """

    def __init__(
        self,
        name: str,
        at: int = 0,
        observation: float = 0,
        reward: float = 0,
        growth: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(gym.make(name))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.observation_space.shape)
        self._at, self._observation, self._reward, self._growth = at, observation, reward, growth
        self._step = 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return self._grown(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step = next(_steps)
        if self._step == self._at:
            observation[:] = self._observation or observation
            reward = self._reward or reward
        return self._grown(observation), reward, terminated, truncated, info

    def _grown(self, observation: Any) -> Any:
        if not self._growth:
            return observation
        start, stop = self._growth
        return observation * 1000 ** min(1, max(0, (self._step - start) / (stop - start)))


def disturbance(case: str, steps: int, size: float) -> dict[str, Any]:
    """Early outliers are negative, and late ones positive."""
    if case in ("clean", "growing"):
        return {"growth": [steps // 10, steps // 2]} if case == "growing" else {}
    kind, when = case.split("-")
    share, sign = (EARLY, -1) if when == "early" else (LATE, 1)
    return {"at": int(steps * share)} | dict.fromkeys(KINDS[kind], sign * size)


def train(row: str, seed: int, kwargs: dict[str, Any], steps: int, folder: str) -> Any:
    import rollcast

    name, _, algo = ROWS[row]
    env = {"id": f"{Path(__file__).resolve()}:Disturbed", "kwargs": {"name": name, **kwargs}}
    with contextlib.redirect_stdout(io.StringIO()) as output:
        summary = rollcast.train(
            env=env, algo=algo, steps=steps, seed=seed, sync=True, actors=1, envs=16, run_dir=folder
        )
    reports = output.getvalue().count("sent an outlier")
    if reports != len(kwargs.keys() & KINDS.keys()):
        raise SystemExit(f"{row} with {kwargs} reported {reports} outliers:\n{output.getvalue()}")
    return summary


def score(row: str, seed: int, case: str) -> str:
    """The mean return in the last quarter of training, and of the final weights' greedy play."""
    import rollcast

    name, steps, _ = ROWS[row]
    with tempfile.TemporaryDirectory() as folder:
        train(row, seed, disturbance(case, steps, SIZES[-1]), steps, folder)
        policy, returns = rollcast.load_policy(folder), np.zeros(EPISODES)
        with Path(folder, "episodes.csv").open() as file:
            last = [
                float(e["return"]) for e in csv.DictReader(file) if int(e["steps"]) > steps * 0.75
            ]
    with gym.make(name) as env:
        for episode in range(EPISODES):
            (observation, _), ended = env.reset(seed=episode), False
            while not ended:
                action = policy(observation * (1000 if case == "growing" else 1))
                observation, reward, terminated, truncated, _ = env.step(action)
                returns[episode] += float(reward)
                ended = terminated or truncated
    trained = np.mean([earned for earned in last if abs(earned) < SIZES[-1] / 2])
    return f"{trained:.0f} ({returns.mean():.0f})"


def sizes_agree(row: str, seed: int) -> bool:
    """Whether short runs with both kinds of outlier end with the same weights for each size."""
    steps, fingerprints = 1500 if "ddpg" in row else 5000, set()
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            kwargs = disturbance("both-late", steps * 5 // 7, size)
            fingerprints.add(train(row, seed, kwargs, steps, folder).weights_sha256)
    return len(fingerprints) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--sizes", action="store_true")
    given = parser.parse_args()
    columns = ["Same weights"] if given.sizes else ["Steps", *given.cases]
    print(f"| Row | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for row in given.rows or ROWS:
        if given.sizes:
            cells = [str(all(sizes_agree(row, seed) for seed in given.seeds))]
        else:
            scores = ([score(row, seed, case) for seed in given.seeds] for case in given.cases)
            cells = [f"{ROWS[row][1] // 1000}k", *map(" / ".join, scores)]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
