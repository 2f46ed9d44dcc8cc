"""Does it learn? Trains each row on each seed, and writes tables and curves for docs/benchmarks.md.

    python benchmarks/learning.py [--rerun] [--report] [ROW ...]

Results are kept in learning.json as they come. A row's seed is run again only if its settings have
changed since, or with --rerun.

A score is the mean return of `rollcast eval` with the final weights and the likeliest actions.
Actors and learner do not run in lockstep, so a seed's score differs from run to run. learning.json
also has each run's seconds from launch to exit, which other work on the machine may have raised.

- The CartPole rows of PPO and IMPALA stop when their last 100 training episodes average 475.
- MinAtar has sticky actions. Breakout has a plateau at 6 to 7 points.
- Q-learning is double. Its one-step form is sensitive to its settings: without replay it needs its
  preset, and with replay it did worse at the default capacity and fewer steps.
- CartPole pays every step alike, so RUDDER adds only the wait for whole episodes there. That wait
  grows with the number of envs, which is why those two rows have 8.
- The evaluation of Breakout with RUDDER is cut off after 100 steps.

The delayed-reward task was fixed before any tuning. Tuning used other seeds: about 60 settings for
PPO alone, and about 40 with RUDDER, besides as many trials of its predictor alone. Holding 95% was
added as a measure during tuning, because a PPO that swings between guesses also touches it.
"""

import argparse
import csv
import json
import math
import os
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from commands import command, output_of, train
from rollcast_learner.app.config.launch import PRESETS

RESULTS = Path(__file__).with_name("learning.json")
ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/benchmarks.md"
EPISODES = 50
CURVE_POINTS = 30
HELD = 400
"""Episodes for which the share of right decisions has to last."""


@dataclass(frozen=True)
class Row:
    title: str
    preset: str | None
    target: str
    published: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 3
    against_random: bool = False
    until_right: bool = False
    """The score is `steps_until_right`, and the row goes into a table of its own."""

    @property
    def file(self) -> Path | None:
        """`preset` may also be a file of the repository."""
        name = self.preset or ""
        return (ROOT / name if "/" in name else PRESETS / f"{name}.yaml") if name else None

    def definition(self) -> str:
        return json.dumps([self.file and self.file.read_text(), self.settings])


def cartpole(algo: str, inference: str) -> Row:
    settings = {"env": "CartPole-v1", "algo": algo, "inference": inference, "stop_at": 475}
    return Row(f"CartPole-v1, {algo}, {inference}", None, "475", "500", settings)


def defaults(
    env: str, algo: str, target: str, steps: float, published: str = "", note: str = "", **keys: Any
) -> Row:
    settings = {"env": env, "algo": {"name": algo, **keys}, "steps": steps}
    return Row(f"{env}, {algo}{note}", None, target, published, settings)


def delayed(title: str, **algo: Any) -> Row:
    """With `algo`, it is PPO alone, and each actor collects half a batch."""
    settings = {f"algo.{key}": value for key, value in algo.items()}
    if algo:
        settings |= {"algo.rudder": False, "envs": algo["batch_size"] // 202, "steps": 1e6}
    return Row(title, "examples/delayed.yaml", "", "", settings, seeds=5, until_right=True)


STEADY = {"batch_size": 12928, "epochs": 4, "minibatches": 4, "lr": 1e-2, "entropy": 0.01}
HASTY = {"batch_size": 3232, "epochs": 4, "minibatches": 4, "lr": 5e-3, "entropy": 0.03}
TD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.2, "noise": "gaussian"}
FEW_ENVS = {"env": "CartPole-v1", "envs": 4, "stop_at": 475}
PIXELS = {
    "env": "ALE/Breakout-v5",
    "algo.rudder": True,
    "algo.epochs": 1,
    "envs": 4,
    "steps": 1e4,
    "eval.max_episode_steps": 100,
}
NO_MEMORY = {"model.recurrent": None}
ROWS = {
    **{
        f"cartpole-{a}-{i}": cartpole(a, i) for a in ("ppo", "impala") for i in ("local", "central")
    },
    "pendulum": Row(
        "Pendulum-v1", None, "-250", "-172 @100k", {"env": "Pendulum-v1", "steps": 3e5}
    ),
    "acrobot": Row("Acrobot-v1", "acrobot", "-100", "-73.5 @1M; -86 @500k"),
    "doorkey": Row("MiniGrid DoorKey-5x5", "doorkey", "0.9", "0.96 @100k"),
    "memory": Row("CartPole without velocities, LSTM", "cartpole-memory", "475", "500 @100k"),
    "no-memory": Row("The same with an MLP", "cartpole-memory", "fails", "", NO_MEMORY),
    "lunarlander": Row("LunarLander-v3", "lunarlander", "230", "242 @1M (v2)"),
    "halfcheetah": Row("HalfCheetah-v5", "halfcheetah", "2,500", "1,443; tuned 5,819 @1M"),
    "hopper": Row("Hopper-v5", "hopper", "2,000", "2,383; 2,410 @1M"),
    "minatar-impala": Row("MinAtar Breakout, IMPALA", "minatar-impala", "10"),
    "minatar-ppo": Row("MinAtar Breakout, PPO", "minatar-ppo", "10", "28 @10M"),
    "airstriker": Row("Airstriker", "airstriker", "random + 3 SE", seeds=1, against_random=True),
    "a3c-cartpole": defaults("CartPole-v1", "a3c", "475 in 500k", 3e5, "A2C 500 @500k"),
    "a3c-pendulum": defaults("InvertedPendulum-v5", "a3c", "900 in 500k", 3e5),
    "q-replay": defaults(
        "CartPole-v1",
        "q",
        "475 in 150k",
        1.4e5,
        "DQN 500 @50k",
        " with replay",
        replay={"capacity": 20_000},
    ),
    "q": Row("CartPole-v1, q", "cartpole-q", "400 in 1M"),
    **{a: defaults("CartPole-v1", a, "400 in 1M", 5e5) for a in ("nstep-q", "sarsa")},
    "ddpg": defaults("Pendulum-v1", "ddpg", "-200 in 30k", 2.9e4, "DDPG -152 @20k"),
    "td3": defaults("Pendulum-v1", "ddpg", "-200 in 30k", 2.9e4, note=" as TD3", **TD3),
    "cartpole-few": Row("CartPole-v1, ppo, 8 envs", None, "475", "", FEW_ENVS),
    "cartpole-few-rudder": Row(
        "The same with RUDDER", None, "475", "", FEW_ENVS | {"algo.rudder": True}
    ),
    "breakout-rudder": Row("Atari Breakout, ppo with RUDDER", "atari", "runs", "", PIXELS, seeds=1),
    "delayed-rudder": delayed("PPO with RUDDER"),
    "delayed-control": Row(
        "The same without RUDDER, for 300k",
        "examples/delayed.yaml",
        "",
        settings={"algo.rudder": False, "steps": 3e5},
        seeds=5,
        until_right=True,
    ),
    "delayed-ppo": delayed("PPO, λ = 0.95", gae_lambda=0.95, **STEADY),
    "delayed-ppo-1": delayed("PPO, λ = 1", gae_lambda=1, **STEADY),
    "delayed-ppo-hasty": delayed("PPO, λ = 0.95, tuned to touch", gae_lambda=0.95, **HASTY),
    "delayed-ppo-1-hasty": delayed("PPO, λ = 1, tuned to touch", gae_lambda=1, **HASTY),
}


def mean_and_error(returns: list[float]) -> list[float]:
    return [fmean(returns), stdev(returns) / math.sqrt(len(returns))]


def random_returns(run_dir: Path) -> list[float]:
    import rollcast

    returns = []
    with rollcast.load_policy(run_dir).make_env() as env:
        env.action_space.seed(0)
        for seed in range(EPISODES):
            env.reset(seed=seed)
            total, ended = 0.0, False
            while not ended:
                _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                total, ended = total + float(reward), terminated or truncated
            returns.append(total)
    return returns


def curve(run_dir: Path, steps: int) -> list[list[float]]:
    """The mean return of the training episodes in each slice of the run."""
    slices: dict[int, list[float]] = {}
    with (run_dir / "episodes.csv").open() as file:
        for episode in csv.DictReader(file):
            index = math.ceil(int(episode["steps"]) * CURVE_POINTS / steps)
            slices.setdefault(index, []).append(float(episode["return"]))
    return [
        [index * steps // CURVE_POINTS, float(f"{fmean(r):.4g}")] for index, r in slices.items()
    ]


class Solved:
    """Stops a run of the delayed-reward task once its score is settled."""

    def __init__(self) -> None:
        self._since: int | None = None

    def on_update(self, run: Any) -> None:
        episodes, right = (run.metrics.get(key) or 0 for key in ("episodes", "custom/right"))
        self._since = (self._since or episodes) if right >= 0.95 else None
        if self._since and episodes > self._since + 2 * HELD:
            run.stop()


def steps_until_right(run_dir: Path) -> list[float | None]:
    """Thousands of steps until 95 of the last 100 episodes were right: for good, and at all.

    A policy that merely swings from one guess to another gets there too, but does not stay.
    """
    with (run_dir / "episode_metrics.csv").open() as file:
        right = [float(row["value"]) for row in csv.DictReader(file) if row["name"] == "right"]
    with (run_dir / "episodes.csv").open() as file:
        lengths = [int(episode["length"]) for episode in csv.DictReader(file)]
    touched = [end for end in range(100, len(right) + 1) if sum(right[end - 100 : end]) >= 95]
    held = [end for end in touched if sum(right[end : end + HELD]) >= 0.95 * HELD]
    return [sum(lengths[: ends[0]]) / 1000 if ends else None for ends in (held, touched)]


def run(row: Row, seed: int) -> dict[str, Any]:
    definition = row.definition()  # The preset may be edited before the run ends.
    with tempfile.TemporaryDirectory() as scratch:
        run_dir, start = Path(scratch), time.perf_counter()
        stopping = {"callbacks": [f"{__file__}:Solved"]} if row.until_right else {}
        summary = train(row.settings | stopping | {"seed": seed, "actors": 2}, run_dir, row.preset)
        result = {
            "definition": definition,
            "training_return": summary["mean_return"],
            "steps": summary["steps"],
            "seconds": time.perf_counter() - start,
            "curve": curve(run_dir, summary["steps"]),
        }
        if row.until_right:
            return result | {"score": steps_until_right(run_dir)}
        last = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])
        result |= {key: last[key] for key in ("rudder_error", "rudder_quality") if key in last}
        # An emulator has no randomness of its own, so a deterministic policy has one episode.
        flags = ["--json", "--episodes", EPISODES, *["--stochastic"] * row.against_random]
        played = json.loads(output_of(command("rollcast"), "eval", run_dir, *flags))
        return result | {
            "score": mean_and_error(played["returns"]),
            "random": mean_and_error(random_returns(run_dir)) if row.against_random else None,
        }


def current(results: dict[str, Any], name: str) -> dict[int, Any]:
    """The row's results, by seed, that were made with its present settings."""
    found = {seed: results.get(f"{name}/{seed}") for seed in range(ROWS[name].seeds)}
    return {s: r for s, r in found.items() if r and r["definition"] == ROWS[name].definition()}


def number(value: float) -> str:
    return (
        f"{value:.2f}"
        if abs(value) < 2
        else f"{value:.1f}"
        if abs(value) < 100
        else f"{value:,.0f}"
    )


def table(results: dict[str, Any]) -> str:
    lines = ["| Run | Target | Scores | Thousands of steps | Published |", "|---" * 5 + "|"]
    for name, row in ROWS.items():
        if row.until_right:
            continue
        runs = current(results, name)
        scores = [number(runs[s]["score"][0]) if s in runs else "not run" for s in range(row.seeds)]
        if row.against_random and runs:
            form = "{:.0f}±{:.0f}; random {:.0f}±{:.0f}"
            scores = [form.format(*runs[0]["score"], *runs[0]["random"])]
        cells = [
            row.title + (f" (`{row.preset}`)" if row.preset else ""),
            row.target,
            "/".join(scores) if runs else "not run",
            "/".join(f"{r['steps'] / 1000:,.0f}" for r in runs.values()),
            row.published,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def delayed_table(results: dict[str, Any]) -> str:
    def thousands(value: float) -> str:
        return f"{value:,.0f}k" if math.isfinite(value) else "never"

    lines = ["| Learner | Steps to hold 95% | Steps to touch it |", "|---" * 3 + "|"]
    for name, row in ROWS.items():
        if row.until_right and len(runs := current(results, name)) == row.seeds:
            cells = [row.title]
            for measure in range(2):
                steps = [result["score"][measure] or math.inf for result in runs.values()]
                cells.append("/".join(map(thousands, steps)))
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def with_table(page: str, new: str) -> str:
    """Returns the page with `new` in place of the table that has the same header."""
    header = re.escape(new.partition("\n")[0])
    page, count = re.subn(rf"(?m)^{header}(\n\|.*)*", lambda _: new, page)
    if count != 1:
        raise SystemExit(f"{PAGE} should have one table with this header:\n{new}")
    return page


def plot(results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    names = [name for name in ROWS if current(results, name)]
    lines = math.ceil(len(names) / 4)
    figure = Figure((13, 2.6 * lines), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, 4, index, xlabel="steps", ylabel="training return")
        axes.set_title(ROWS[name].title, fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for result in current(results, name).values():
            axes.plot(*zip(*result["curve"], strict=True))
    figure.savefig(PAGE.with_suffix(".png"), dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rerun", action="store_true", help="also seeds that have a result")
    parser.add_argument("--report", action="store_true", help="only write the table and curves")
    parser.add_argument("--seed", type=int, help="only this one")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    arguments = parser.parse_args()
    os.chdir(ROOT)  # The examples name their files from there.
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()!r}")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in [] if arguments.report else arguments.rows or ROWS:
        for seed in range(ROWS[name].seeds) if arguments.seed is None else [arguments.seed]:
            if arguments.rerun or seed not in current(results, name):
                result = results[f"{name}/{seed}"] = run(ROWS[name], seed)
                entries = (
                    f"{json.dumps(key)}: {json.dumps(value)}" for key, value in results.items()
                )
                RESULTS.write_text("{\n" + ",\n".join(entries) + "\n}\n")
                print(
                    name,
                    seed,
                    {key: result[key] for key in ("score", "training_return", "steps", "seconds")},
                )
    page = with_table(PAGE.read_text(), table(results))
    PAGE.write_text(with_table(page, delayed_table(results)))
    plot(results)


if __name__ == "__main__":
    main()
