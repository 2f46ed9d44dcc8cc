"""Do teams learn, and does a curriculum help? Prints their tables of docs/benchmarks.md.

    python benchmarks/agents.py [--rerun] [ROW ...]

Results are kept in agents.json as they come. A row's seed is run again only if its config has
changed since, or with --rerun.

A team plays 100 episodes, and random actions play the same seeds. Tic-tac-toe is 1,000 games as the
first player against uniform moves. In doors.yaml the exit pays only after the right door in each of
twelve rooms, which random play manages once in 17 million episodes. Without the curriculum, a run
trains on the last lesson alone.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from statistics import fmean
from typing import Any

import rollcast
from commands import train
from learning import mean_and_error
from rollcast_learner.app.config.launch import find_config

ROOT = Path(__file__).parent.parent
RESULTS = Path(__file__).with_name("agents.json")
SEEDS = 3
EPISODES = 100
GAMES = 1000


def against_random(run: Path) -> str:
    """Both play the same seeds, and an episode's return is the mean over its agents."""
    played, returns = rollcast.evaluate(run, EPISODES), []
    env = rollcast.load_policy(run, policy=next(iter(played.policies), None)).make_env()
    for number, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(number)
    for seed in range(EPISODES):
        env.reset(seed=seed)
        returns.append(0.0)
        while env.agents:
            rewards = env.step({agent: env.action_space(agent).sample() for agent in env.agents})[1]
            returns[-1] += fmean(rewards.values())
    (ours, error), (random, its_error) = mean_and_error(played.returns), mean_and_error(returns)
    lead = (ours - random) / math.hypot(error, its_error)
    return f"{ours:.1f} ± {error:.1f} against {random:.1f} ± {its_error:.1f}: {lead:.1f} SE"


def games_won(run: Path) -> str:
    """Against exactly uniform moves. PettingZoo logs an illegal move, also in training."""
    policy = rollcast.load_policy(run, policy="first")
    env, wins, illegal = policy.make_env(), 0, (run / "log.txt").read_text().count("Illegal move")
    env.reset()
    env.action_space("player_2").seed(0)
    for seed in range(GAMES):
        env.reset(seed=seed)
        policy.reset()
        for agent in env.agent_iter():
            seen, reward, terminated, truncated, _ = env.last()
            mask, action = seen["action_mask"], None
            if terminated or truncated:
                wins += agent == "player_1" and reward == 1
            else:
                action = (
                    policy(seen) if agent == "player_1" else env.action_space(agent).sample(mask)
                )
                illegal += not mask[action]
            env.step(action)
    return f"{wins / GAMES:.1%} won, {illegal} illegal"


def exits_found(run: Path) -> str:
    return f"{rollcast.evaluate(run, EPISODES).mean_return:.0%}"


ROWS: dict[str, tuple[str, dict[str, Any], Callable[[Path], str]]] = {
    "spread": ("spread", {}, against_random),
    "speaker-listener": ("speaker-listener", {}, against_random),
    "tictactoe": ("tictactoe", {}, games_won),
    "doors": ("examples/doors.yaml", {}, exits_found),
    "doors-without": ("examples/doors.yaml", {"lesson": 99}, exits_found),
}


def result_of(name: str, seed: int, rerun: bool) -> dict[str, Any]:
    config, settings, score = ROWS[name]
    definition = json.dumps([find_config(Path(config)).read_text(), settings])
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if rerun or results.get(key := f"{name}/{seed}", {}).get("definition") != definition:
        with tempfile.TemporaryDirectory() as scratch:
            inference = "central" if seed == SEEDS - 1 else "local"
            own = {"seed": seed, "actors": 2, "inference": inference}
            summary = train(settings | own, Path(scratch), config)
            result = {"definition": definition, "score": score(Path(scratch))}
        results[key := f"{name}/{seed}"] = result | {k: summary[k] for k in ("steps", "seconds")}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    return dict(results[key])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rerun", action="store_true", help="also seeds that have a result")
    parser.add_argument("--seed", type=int, help="only this one")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()!r}")
    seeds = range(SEEDS) if arguments.seed is None else [arguments.seed]
    with chdir(ROOT):
        for row in arguments.rows or ROWS:
            runs = [result_of(row, seed, arguments.rerun) for seed in seeds]
            scores = " | ".join(run["score"] for run in runs)
            print(f"| {row} | {runs[0]['steps'] / 1000:,.0f}k | {scores} |", flush=True)
