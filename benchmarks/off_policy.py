"""How well, and how soon, do SAC, TD3, DQN and R2D2 learn with their defaults and two actors?

    python benchmarks/off_policy.py [ROW ...] [--seeds S ...] [--peer] [--jobs N]
    python benchmarks/off_policy.py ROW --set algo.tau=0.01       # a trial; not recorded
    python benchmarks/off_policy.py --report

A run saves 20 or 40 checkpoints. Once it is over, each plays the same episodes with its likeliest
actions. Seconds count from the launch. Results are kept in off_policy.json, and what is there is
not run again.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from commands import read_settings, script, train

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "off_policy.json"
OURS, PEER = "rollcast", "stable-baselines3"
NO_VELOCITIES = f"{HERE / 'suite_envs.py'}:without_velocities"


class Row(NamedTuple):
    env: str
    algo: str
    steps: int
    mark: float | None
    """The score to which steps and seconds are counted. The peer's run ends there."""
    episodes: int
    checkpoints: int = 20
    has_peer: bool = False


ROWS = {
    "pendulum-sac": Row("Pendulum-v1", "sac", 10_000, -200, 50, has_peer=True),
    "pendulum-td3": Row("Pendulum-v1", "td3", 10_000, -200, 50),
    "halfcheetah-sac": Row("HalfCheetah-v5", "sac", 100_000, 3000, 4, 40, has_peer=True),
    "cartpole-dqn": Row("CartPole-v1", "dqn", 100_000, 475, 32),
    "cartpole-sac": Row("CartPole-v1", "sac", 100_000, 475, 32),
    "no-velocities-r2d2": Row(NO_VELOCITIES, "r2d2", 200_000, 475, 32),
    "repeat-previous-r2d2": Row("popgym-RepeatPreviousEasy-v0", "r2d2", 200_000, 0.9, 32),
    # Nothing was tuned on these.
    "hopper-sac": Row("Hopper-v5", "sac", 30_000, None, 16, 1, has_peer=True),
    "lander-sac": Row("LunarLanderContinuous-v3", "sac", 30_000, None, 32, 1, has_peer=True),
}

Curve = list[list[float]]
"""Steps, seconds and score, for each checkpoint."""


def train_and_play(row: Row, seed: int, settings: dict[str, Any]) -> Curve:
    with tempfile.TemporaryDirectory() as folder:
        run_dir, times = Path(folder, "run"), Path(folder, "updates")
        usual = {
            "env.id": row.env,
            "algo.name": row.algo,
            "steps": row.steps,
            "seed": seed,
            "actors": 2,
            "metrics_port": 0,
            "checkpoint.every_steps": row.steps // row.checkpoints,
            "checkpoint.every_seconds": None,
            "checkpoint.keep": 1000,
            "callbacks": [{f"{HERE / 'update_times.py'}:UpdateTimes": {"path": str(times)}}],
        }
        launched = time.time()
        train(usual | settings, run_dir)
        updates = [json.loads(line) for line in times.read_text().splitlines()]
        scores = script("checkpoint_player.py", run_dir, row.env, "--episodes", row.episodes)
    return [[updates[n - 1][1], updates[n - 1][0] - launched, score] for n, score in scores]


def record(name: str, trainer: str, seed: int, curve: Curve) -> None:
    with FileLock(RESULTS.with_suffix(".lock")):
        results = read_results() | {f"{name} {trainer} {seed}": curve}
        lines = (f"{json.dumps(key)}: {json.dumps(results[key])}" for key in sorted(results))
        RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    RESULTS.with_suffix(".lock").unlink(missing_ok=True)


def read_results() -> dict[str, Curve]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def cells(row: Row, curves: list[Curve]) -> str:
    """Returns the final scores, and the thousands of steps and the seconds to the mark."""
    finals = "/".join(f"{c[-1][2]:,.{0 if abs(c[-1][2]) > 2 else 2}f}" for c in curves)
    if row.mark is None:
        return f"{finals} | | {'/'.join(f'{c[-1][1]:.0f}' for c in curves)}"
    firsts = [next((point for point in c if point[2] >= row.mark), None) for c in curves]
    steps = "/".join(f"{p[0] / 1000:.1f}" if p else "never" for p in firsts)
    return f"{finals} | {steps} | {'/'.join(f'{p[1]:.0f}' if p else 'never' for p in firsts)}"


def report() -> None:
    results = read_results()
    for name, row in ROWS.items():
        for trainer in (OURS, PEER):
            if curves := [c for key, c in results.items() if key.startswith(f"{name} {trainer} ")]:
                print(f"| {name} | {trainer} | {cells(row, curves)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer", action="store_true", help="run Stable-Baselines3's SAC")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, with a JSON value")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    if given.report:
        return report()
    if unknown := set(given.rows) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()!r}")
    tried = read_settings(given.set)
    trainer = PEER if given.peer else OURS

    def run(name: str, seed: int) -> None:
        if given.peer:
            curve = script("off_policy_peer.py", name, seed)
        else:
            curve = train_and_play(ROWS[name], seed, tried)
        curve = [[int(n), round(seconds, 1), float(f"{x:.4g}")] for n, seconds, x in curve]
        print(f"{name}, seed {seed}: {cells(ROWS[name], [curve])}", flush=True)
        if tried:
            print(tried, *(f"{score:g}" for _, _, score in curve), flush=True)
        else:
            record(name, trainer, seed, curve)

    names = [name for name in given.rows if ROWS[name].has_peer or not given.peer]
    done = {} if tried else read_results()
    cases = [
        (n, seed) for n in names for seed in given.seeds if f"{n} {trainer} {seed}" not in done
    ]
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(lambda case: run(*case), cases))
    return None


if __name__ == "__main__":
    main()
