"""What do demonstrations give, beside the same run without them?

    python benchmarks/imitation.py [ROW ...] [--seeds S ...] [--keep FOLDER] [--set KEY=VALUE]

A teacher is PPO with its defaults and the same seed, recorded with its likeliest actions. A score
is the mean of 50 episodes that were not recorded, played by a run's last weights.
"""

import argparse
import csv
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rollcast
from commands import read_settings, script, train

LANDER = "LunarLander-v3"
TEACHER_STEPS = {LANDER: 1_000_000, "Acrobot-v1": 200_000, "Pendulum-v1": 300_000}


def level_descent(observation: Any) -> int:
    """A mediocre pilot, who keeps level and brakes, and never steers for the pad."""
    _, height, _, falling, angle, spin, *legs = observation
    if any(legs):
        return 0
    if abs(tilt := angle + spin) > 0.08:
        return 3 if tilt > 0 else 1
    return 2 if falling < -0.15 - 0.4 * height else 0


def score(player: Any, env: str | None = None) -> float:
    return rollcast.evaluate(player, 50, seed=1000, best=False, env=env).mean_return


def steps_to(run: Path, goal: float) -> str:
    """Returns the steps until the mean of the last 100 training episodes reached the goal."""
    with (run / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    means = np.convolve([float(row["return"]) for row in rows], np.ones(100) / 100, "valid")
    return next((f"{int(rows[i + 99]['steps']):,}" for i in np.flatnonzero(means >= goal)), "never")


@dataclass
class Experiment:
    """Teachers, recordings and runs without demonstrations stay in `kept`, for other rows."""

    seed: int
    kept: Path
    scratch: Path
    tried: dict[str, Any]

    def plain(self, env: str, steps: int) -> Path:
        if not ((run := self.kept / f"{env}-{steps}-{self.seed}") / "summary.json").exists():
            train({"env": env, "steps": steps, "seed": self.seed, "metrics_port": 0}, run)
        return run

    def recorded(self, env: str, episodes: int, player: Any = None) -> str:
        path = self.kept / f"{env}-{episodes}-{self.seed}-{'script' if player else 'teacher'}"
        if not path.exists():
            source = player or self.plain(env, TEACHER_STEPS[env])
            rollcast.evaluate(source, episodes, seed=100 * self.seed, env=env, record=path)
        return str(path)

    def trained(self, **settings: Any) -> Path:
        run = Path(tempfile.mkdtemp(dir=self.scratch))
        train(settings | {"seed": self.seed, "metrics_port": 0} | self.tried, run)
        return run

    def cloning(self) -> str:
        run = self.trained(algo="bc", demonstrations=self.recorded(LANDER, 20))
        teacher = self.plain(LANDER, TEACHER_STEPS[LANDER])
        return f"{score(run):.0f}, and the teacher {score(teacher):.0f}"

    def head_start(self) -> str:
        """Both runs have the schedules of a million steps."""
        run = self.trained(env=LANDER, demonstrations=self.recorded(LANDER, 20), stop_at=200)
        plain = self.plain(LANDER, TEACHER_STEPS[LANDER])
        return f"200 after {steps_to(run, 200)} steps, and after {steps_to(plain, 200)} without"

    def mediocre(self) -> str:
        saving = {"every_seconds": None, "every_steps": 25_000, "keep": 100}
        path = self.recorded(LANDER, 20, level_descent)
        run = self.trained(env=LANDER, demonstrations=path, steps=400_000, checkpoint=saving)
        curve = [
            f"{x:.0f}" for _, x in script("checkpoint_player.py", run, LANDER, "--episodes=32")
        ]
        return (
            f"the controller {score(level_descent, LANDER):.0f}; every 25,000 steps "
            f"{' '.join(curve)}; "
            f"{score(run):.0f} at the end, and {score(self.plain(LANDER, 400_000)):.0f} without"
        )

    def gail(self, env: str) -> str:
        """Gives the share of the way from random play to the teacher, with no reward or cloning."""
        chance, teacher = score("random", env), score(self.plain(env, TEACHER_STEPS[env]))
        shares = []
        for actions in (True, False):
            given = {"path": self.recorded(env, 10), "cloning": False, "gail": {"actions": actions}}
            run = self.trained(env=env, demonstrations=given, reward_weight=0, steps=300_000)
            shares.append((score(run) - chance) / (teacher - chance))
        return "{:.0%} with actions and {:.0%} without, from {:.0f} to {:.0f}".format(
            *shares, chance, teacher
        )

    def gail_acrobot(self) -> str:
        return self.gail("Acrobot-v1")

    def gail_pendulum(self) -> str:
        return self.gail("Pendulum-v1")


ROWS = ("cloning", "head_start", "mediocre", "gail_acrobot", "gail_pendulum")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--keep", type=Path, help="a folder for the teachers, which are then reused"
    )
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, with a JSON value")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    torch.set_num_threads(1)
    tried = read_settings(given.set)
    with tempfile.TemporaryDirectory() as scratch:
        for row in given.rows:
            for seed in given.seeds:
                experiment = Experiment(
                    seed, Path(given.keep or scratch).resolve(), Path(scratch), tried
                )
                print(f"{row}, seed {seed}: {getattr(experiment, row)()}", flush=True)
