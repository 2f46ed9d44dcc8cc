"""Do self-play, a central critic and team credit learn what they are for, with their defaults?

    python benchmarks/games.py [ROW ...] [--seeds S ...] [--set KEY=VALUE]

Each row prints a line for each seed. Matches are played with the likeliest actions.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rollcast
from commands import read_settings, script, train
from game_envs import PAYOFFS, perfect_tictactoe, two_ply_connect_four
from rollcast_learner.app.trained import load_trained

HERE = Path(__file__).resolve().parent
ENVS = HERE / "game_envs.py"
Train = Callable[..., Path]


def by_seat(match: Any) -> str:
    return " and ".join(f"{s.wins}-{s.draws}-{s.losses}" for s in match.seats.values())


def tictactoe(trained: Train) -> str:
    """Gives wins, draws and losses in 1,000 games going first, and in as many going second."""
    run = trained(env="classic/tictactoe-v3", self_play=True)
    perfect, chance = (
        rollcast.evaluate(run, 2000, opponent=p) for p in (perfect_tictactoe, "random")
    )
    return f"perfect play {by_seat(perfect)}; random play {by_seat(chance)}"


def connect_four(trained: Train) -> str:
    """The checkpoints meet in a round robin, in which they sample as they do in training."""
    saving = {"every_seconds": None, "every_steps": 500_000, "keep": 100}
    run = trained(
        env="classic/connect_four-v3", self_play=True, max_seconds=1200, checkpoint=saving
    )
    wins = [
        rollcast.evaluate(run, 1000, opponent=player).wins / 1000
        for player in ("random", two_ply_connect_four)
    ]
    folders = sorted(run.glob("checkpoints/step-*"))
    folders = [str(folder) for folder in folders[:: -max(1, len(folders) // 5)][::-1]]
    table = rollcast.round_robin(folders[-1], ["random", *folders[:-1]], 200, stochastic=True)
    manifests = (json.loads(Path(folder, "checkpoint.json").read_text()) for folder in folders)
    own = [round(each["run"]["self_play"]["rating"]) for each in manifests]
    return (
        f"won {wins[0]:.1%} against random play and {wins[1]:.1%} against two plies; rated {own} "
        f"in the run, and {[round(table.ratings[name]) for name in folders]} in a round robin"
    )


def cycles(trained: Train) -> str:
    """Exploitability is what the best reply earns in a game of weighted rock-paper-scissors."""
    found = []
    for self_play in (True, False):
        run = trained(env=f"{ENVS}:WeightedRps", self_play=self_play, steps=200_000)
        module: Any = load_trained(run, None)["default"].module
        logits, _ = module.step({"observation": torch.zeros(1, dtype=torch.long)})
        found.append((PAYOFFS @ logits[0].softmax(0).detach().numpy()).max())
    return "exploitability {:.3f}, and {:.3f} against the latest policy alone".format(*found)


def privileged(trained: Train) -> str:
    """Counts the steps until the ferry earns 40 without a current, with the state and without."""
    saving = {"every_seconds": None, "every_steps": 2000, "keep": 1000}
    steps = []
    for env, model in (("Ferry", {"critic_only": "state"}), ("blind_ferry", {})):
        run = trained(env=f"{ENVS}:{env}", model=model, steps=150_000, checkpoint=saving)
        scores = script("checkpoint_player.py", run, f"{ENVS}:calm_{env.lower()}", "--episodes=32")
        folders = sorted(run.glob("checkpoints/step-*"))[-len(scores) :]
        good = (f for f, (_, score) in zip(folders, scores, strict=True) if score >= 40)
        steps.append(next((f"{int(f.name.split('-')[1]):,}" for f in good), "never"))
    return "{} steps with the state, and {} without".format(*steps)


def team(trained: Train) -> str:
    env = f"{HERE.parent / 'examples/escape_env.py'}:Escape"
    runs = (trained(env=env, algo=algo, steps=60_000) for algo in ("poca", "ppo"))
    escapes = [np.count_nonzero(rollcast.evaluate(run, 100).returns) for run in runs]
    return "{} escapes in 100 with poca, and {} with ppo".format(*escapes)


def throughput(trained: Train) -> str:
    """Gives moves a second in connect four, once the pool is full, with one actor each."""
    rates = []
    for self_play, envs in (({"snapshot_steps": 1}, None), (False, None), (False, 32)):
        with tempfile.NamedTemporaryFile() as log:
            env = {"id": f"{ENVS}:counted_connect_four", "kwargs": {"log": log.name}}
            trained(env=env, self_play=self_play, actors=1, envs=envs, max_seconds=60)
            times = np.loadtxt(log.name)
        late = times[times > times[-1] - 30]
        rates.append(1000 * (len(late) - 1) / (late[-1] - late[0]))
    return "{:,.0f} moves a second; one shared policy {:,.0f}, or {:,.0f} on 32 envs".format(*rates)


ROWS = {f.__name__: f for f in (tictactoe, connect_four, cycles, privileged, team, throughput)}


def measure(row: str, seed: int, tried: dict[str, Any]) -> str:
    with tempfile.TemporaryDirectory() as folder:

        def trained(**settings: Any) -> Path:
            run = Path(tempfile.mkdtemp(dir=folder))
            train(settings | {"seed": seed, "metrics_port": 0} | tried, run)
            return run

        return ROWS[row](trained)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, with a JSON value")
    given = parser.parse_args()
    torch.set_num_threads(1)
    tried = read_settings(given.set)
    for row in given.rows:
        for seed in given.seeds:
            print(f"{row}, seed {seed}: {measure(row, seed, tried)}", flush=True)
