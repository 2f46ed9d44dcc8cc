"""How many trains arrive? Trains the `flatland` preset, and prints a table of docs/benchmarks.md.

    python benchmarks/flatland_arrivals.py [--trains N] [--keep DIR] [--train-only] [VIEW/SEED ...]

It needs the `flatland` extra. Every policy plays the same trains on the same maps, none of which
any of the runs has trained on. A file called flatland.py here would hide the package.

The maps come from Flatland's default generators and timetable. A run trains with two actors, for
100,000 steps for every three trains, and then takes its likeliest actions. `random` picks among the
allowed actions, and `shortest path` never waits by choice and never leaves its route. All policies
are asked at the same places. ± is a standard error over maps, paired for the gains.
"""

import argparse
import hashlib
import itertools
import json
import math
import resource
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from commands import as_flags, command, output_of

VIEWS = {
    "preset": {},
    # As RLlib experiments have it: Flatland's tree and actions, and a step memory of 2.
    "plain": {
        "env.kwargs.by_route": False,
        "env.kwargs.status": False,
        "env.wrappers": [{"frame_stack": 2}],
    },
}
RUNS = ["preset/0", "preset/1", "preset/2", "plain/0"]
# No setting was chosen by looking at the maps from here on.
FIRST_SEED = 1_000_000
RULE = "shortest path, swerving"

Act = Callable[[str, Any, Any], int]
Results = list[dict[str, float]]


def layout(env: Any) -> str:
    """Different seeds do at times give the same rails."""
    return hashlib.sha256(env.traffic.simulator.rail.grid.tobytes()).hexdigest()


class LogLayouts:
    """A callback for the actors."""

    def __init__(self, file: str) -> None:
        self._file = Path(file)

    def on_episode_start(self, episode: Any) -> None:
        with self._file.open("a") as file:
            file.write(layout(episode.env) + "\n")


def train(name: str, folder: Path, trains: int) -> None:
    """After a Ctrl-C it goes on from there, and the costs of the parts add up."""
    record = folder / "cost.json"
    cost = json.loads(record.read_text()) if record.exists() else {"seconds": 0, "cpu": 0}
    if cost.get("finished"):
        return
    view, seed = name.split("/")
    folder.mkdir(parents=True, exist_ok=True)
    log = {f"{Path(__file__).resolve()}:LogLayouts": {"file": str(folder / "layouts.txt")}}
    settings = VIEWS[view] | {"seed": int(seed), "actors": 2, "metrics_port": 0, "callbacks": [log]}
    settings |= {"env.kwargs.number_of_agents": trains, "steps": 100_000 * trains // 3}
    flags = ["--run-dir", folder / "run", "--resume", *as_flags(settings)]
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    before = signal.signal(signal.SIGINT, lambda *_: None)  # The run gets it too, and saves.
    output_of(command("rollcast"), "train", "flatland", *flags)
    signal.signal(signal.SIGINT, before)
    cost["seconds"] += time.perf_counter() - start
    cost["cpu"] += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    summary = json.loads((folder / "run/summary.json").read_text())
    cost["finished"] = summary["stop_reason"] == "steps"
    record.write_text(json.dumps(cost))
    if not cost["finished"]:
        raise SystemExit(f"{name} was stopped at step {summary['steps']:,}.")


def play(env: Any, seed: int, act: Act) -> dict[str, float]:
    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = {a: act(a, seen, infos[a]["action_mask"]) for a, seen in observations.items()}
        observations, _, _, _, infos = env.step(actions)
    return env.results()


def swerving_action(env: Any, agent: str) -> int:
    """The shortest path, but for the other branch if that is free and a train is coming on this."""
    traffic, train = env.traffic, env.possible_agents.index(agent)
    here, ways = traffic.place(train)[0], traffic.routes(train)
    if len(ways) > 1:
        on_map = filter(traffic.is_on_map, range(len(traffic.trains)))
        holders = {traffic.place(other)[0]: other for other in on_map}
        facing, beside = (holders.get(way.place[0]) for way in ways[:2])
        coming = facing is not None and any(w.place[0] == here for w in traffic.routes(facing))
        if coming and beside is None:
            return 1 if env.settings.by_route else int(ways[1].action)
    return int(env.shortest_action(agent))


def compare(folders: dict[str, Path], maps: int) -> tuple[dict[str, Results], int]:
    """Each policy's results, and how many maps were passed over for having been trained on."""
    # Actors import this file for its callback, and need no torch.
    import torch

    import rollcast

    torch.set_num_threads(1)
    envs, policies = {}, {}
    for name, folder in folders.items():
        first, view = rollcast.load_policy(folder / "run"), name.split("/")[0]
        envs[view] = envs.get(view) or first.make_env()
        # One for each train, since a policy keeps the step memory.
        policies[name] = {
            agent: rollcast.load_policy(folder / "run") for agent in envs[view].possible_agents
        }
    env, chance = next(iter(envs.values())), np.random.default_rng(0)
    baselines: dict[str, Act] = {
        "random": lambda agent, seen, mask: chance.choice(np.flatnonzero(mask)),
        "shortest path": lambda agent, seen, mask: env.shortest_action(agent),
        RULE: lambda agent, seen, mask: swerving_action(env, agent),
    }
    used = {line for f in folders.values() for line in (f / "layouts.txt").read_text().split()}
    results: dict[str, Results] = {name: [] for name in [*baselines, *policies]}
    for tried, seed in enumerate(itertools.count(FIRST_SEED), 1):
        env.reset(seed=seed)
        if layout(env) in used:
            continue
        used.add(layout(env))
        for name, act in baselines.items():
            results[name].append(play(env, seed, act))
        for name, trains in policies.items():
            for policy in trains.values():
                policy.reset()
            results[name].append(play(envs[name.split("/")[0]], seed, acting_by(trains)))
        if len(results["random"]) == maps:
            return results, tried - maps
    raise AssertionError("the seeds never run out")


def acting_by(policies: dict[str, Any]) -> Act:
    return lambda agent, seen, mask: policies[agent](seen, mask=mask)


def percent(shares: list[float], sign: str = "") -> str:
    error = stdev(shares) / math.sqrt(len(shares))
    return f"{100 * fmean(shares):{sign}.1f} ± {100 * error:.1f}"


def table(results: dict[str, Results], folders: dict[str, Path]) -> str:
    lines = [
        "| Policy | Arrived, % | Over shortest path | Over swerving | Solved, % "
        "| Deadlocked, % | Score | Seconds | CPU seconds |",
        "|---" * 9 + "|",
    ]
    for name, games in results.items():
        gains = [
            [a["arrived"] - b["arrived"] for a, b in zip(games, results[other], strict=True)]
            for other in ("shortest path", RULE)
        ]
        cost = json.loads((folders[name] / "cost.json").read_text()) if name in folders else None
        cells = [
            name.replace("/", ", seed "),
            percent([game["arrived"] for game in games]),
            *(percent(gain, "+") if cost else "" for gain in gains),
            f"{100 * fmean(game['solved'] for game in games):.0f}",
            f"{100 * fmean(game['deadlocked'] for game in games):.1f}",
            f"{fmean(game['score'] for game in games):.3f}",
            *(f"{cost[key]:.0f}" if cost else "" for key in ("seconds", "cpu")),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those in it are resumed")
    parser.add_argument("--train-only", action="store_true", help="with --keep: play no maps yet")
    parser.add_argument("--trains", type=int, default=3)
    parser.add_argument("--maps", type=int, default=100)
    parser.add_argument("runs", nargs="*", default=RUNS, help=f"default: {' '.join(RUNS)}")
    arguments = parser.parse_args()
    for view, _, seed in (name.partition("/") for name in arguments.runs):
        if view not in VIEWS or not seed.isdigit():
            parser.error(f"a run is one of {', '.join(VIEWS)} and a seed, such as {RUNS[0]}")
    if arguments.maps < 2:
        parser.error("--maps should be at least 2")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(arguments.keep or scratch, name).resolve() for name in arguments.runs}
        for name, folder in folders.items():
            train(name, folder, arguments.trains)
        if not arguments.train_only:
            results, skipped = compare(folders, arguments.maps)
            print(table(results, folders))
            print(f"\n{arguments.maps} maps. {skipped} more were passed over as seen before.")


if __name__ == "__main__":
    main()
