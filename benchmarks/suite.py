"""Do the defaults learn tasks that nobody tuned them on? Runs the suite, beside Stable-Baselines3.

    python benchmarks/suite.py [tuning | checking | TASK ...] [--seeds S ...] [--jobs N]
    python benchmarks/suite.py checking --peer
    python benchmarks/suite.py tuning --set algo.entropy=0       # an ablation
    python benchmarks/suite.py --report

A score is the mean return of the likeliest actions after the task's steps, scaled from 0 at random
play to 1 at a good score. Results are kept in suite.json, and what is there is not run again.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from threading import Lock
from typing import Any

import numpy as np

from commands import command, output_of, read_settings, script, train
from suite_tasks import CHECKING, MOST_EPISODE_STEPS, TASKS, TUNING, Task

PEER, DEFAULTS, ANCHORS = "stable-baselines3", "defaults", "random and good"
GROUPS = {"tuning": TUNING, "checking": CHECKING}


def anchors(task: Task) -> list[float]:
    """Returns the score of random play among the allowed actions, and the good score."""
    with task.make() as env:
        env.action_space.seed(0)

        def at_random(info: dict[str, Any]) -> Any:
            own = getattr(env.unwrapped, "action_masks", None)
            mask = own() if own else info.get("action_mask")
            return env.action_space.sample(None if mask is None else mask.astype(np.int8))

        def play(choose: Any, seed: int) -> float:
            info, total = env.reset(seed=seed)[1], 0.0
            for _ in range(MOST_EPISODE_STEPS):
                _, reward, terminated, truncated, info = env.step(choose(info))
                total += float(reward)
                if terminated or truncated:
                    break
            return total

        def score(choose: Any) -> float:
            return fmean(play(choose, seed) for seed in range(task.episodes))

        return [score(at_random), task.good or score(lambda _: env.unwrapped.expert())]


def train_and_play(task: Task, seed: int, settings: dict[str, Any]) -> list[float]:
    """Returns the mean return, and the seconds of training."""
    usual = {"env.id": task.env, "steps": task.steps, "seed": seed, "metrics_port": 0}
    usual |= {"model.recurrent": "lstm"} if task.needs_memory else {}
    with tempfile.TemporaryDirectory() as folder:
        summary = train(usual | settings, Path(folder))
        flags = "--episodes", task.episodes, "--max-episode-steps", MOST_EPISODE_STEPS, "--json"
        played = json.loads(output_of(command("rollcast"), "eval", folder, *flags))
    return [played["mean_return"], summary["seconds"]]


def interquartile_mean(scores: list[list[float]]) -> tuple[float, float, float]:
    """Returns it with a 95% interval, for which each task's seeds are drawn anew many times.

    This is the stratified bootstrap of Agarwal et al. (2021).
    """

    def middle(values: np.ndarray) -> np.ndarray:
        cut = values.shape[-1] // 4
        return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)

    random = np.random.default_rng(0)
    drawn = np.hstack([random.choice(seeds, (2000, len(seeds))) for seeds in scores])
    low, high = np.percentile(middle(drawn), [2.5, 97.5])
    return float(middle(np.hstack(scores))), low, high


def report(results: dict[str, Any]) -> None:
    for group, tasks in GROUPS.items():
        columns = [c for c in results if c != ANCHORS and results[c].keys() & tasks.keys()]
        print(f"\n| {group} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        scores: dict[str, list[list[float]]] = {column: [] for column in columns}
        for name in tasks:
            cells = []
            for column in columns:
                runs = [run for _, run in sorted(results[column].get(name, {}).items())]
                if runs:
                    low, good = results[ANCHORS][name]
                    scores[column].append([(score - low) / (good - low) for score, _ in runs])
                cells.append(", ".join(f"{x:.2f}" for x in scores[column][-1]) if runs else "")
            print(f"| {name} | {' | '.join(cells)} |")
        means = (
            "{:.2f} ({:.2f} to {:.2f})".format(*interquartile_mean(s)) for s in scores.values()
        )
        print(f"| Interquartile mean | {' | '.join(means)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=["tuning"], help=", ".join([*GROUPS, *TASKS]))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer", action="store_true", help="run Stable-Baselines3")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, with a JSON value")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; 1 for true seconds")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("suite.json"))
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    if given.report:
        return report(results)
    names = [name for word in given.tasks for name in GROUPS.get(word, [word])]
    if unknown := set(names) - TASKS.keys():
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    if given.set and CHECKING.keys() & names:
        parser.error("settings may be tried on the tuning tasks only")
    settings = read_settings(given.set)
    done, lock = (
        results.setdefault(PEER if given.peer else " ".join(given.set) or DEFAULTS, {}),
        Lock(),
    )
    known = results.setdefault(ANCHORS, {})
    known |= {name: anchors(TASKS[name]) for name in names if name not in known}

    def run(name: str, seed: int) -> None:
        if given.peer:
            score, seconds = script("suite_peer.py", name, seed)
        else:
            score, seconds = train_and_play(TASKS[name], seed, settings)
        with lock:
            done.setdefault(name, {})[str(seed)] = [float(f"{score:.5g}"), round(seconds, 1)]
            given.results.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        print(f"{name}, seed {seed}: {score:.4g} after {seconds:.0f} s", flush=True)

    cases = [(n, seed) for seed in given.seeds for n in names if str(seed) not in done.get(n, {})]
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(lambda case: run(*case), cases))
    return None


if __name__ == "__main__":
    main()
