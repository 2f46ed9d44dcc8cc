"""Plays a run's checkpoints with their likeliest actions, and prints the result as JSON.

    python benchmarks/checkpoint_player.py RUN ENV --episodes N      # updates and score of each
    python benchmarks/checkpoint_player.py RUN ENV --until SCORE     # updates of the first to score

Unlike `rollcast eval`, it builds its envs only once. With `--until`, it follows a live run until a
file named `over` appears in it.
"""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import fmean

import torch

from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout.evaluation import make_act_fn, make_batch_act_fn, play_episodes
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.inference.onnx_runner import OnnxRunner
from rollcast_learner.algorithms import build_algorithm
from rollcast_learner.app.config.root import Config
from rollcast_learner.models.export.acting_graph import export_graph
from rollcast_learner.storage.format import Checkpoint, DamagedCheckpointError, read_checkpoint

_MANIFESTS = "checkpoints/step-*/checkpoint.json"
# A checkpoint is skipped unless it has this many times the updates of the last that was played.
_GAP = 1.05
# The score must be reached in the first of these, and then in the second: episodes, and their seed.
_TRIALS = ((8, 0), (32, 1000))


class Player:
    def __init__(self, env: str, first: Checkpoint, envs: int) -> None:
        config, spaces = Config.model_validate(first.config), first.policies["default"].spaces
        module = build_algorithm(config.algo, config.model, spaces, torch.device("cpu")).policy
        self._contract = module.contract
        self._policy = OnnxRunner(export_graph(module), module.contract)
        (self._envs,) = EnvPool(EnvSpec(env), envs, spawn=False).batches(1)

    def score(self, checkpoint: Checkpoint, episodes: int, seed: int) -> float:
        tensors = checkpoint.policies["default"].tensors
        self._policy.load({name.removeprefix("policy."): t for name, t in tensors.items()})
        act = make_batch_act_fn(
            self._envs,
            lambda _, group: make_act_fn(self._policy, self._contract, group.slots, [0], 0),
        )
        return fmean(play_episodes(self._envs, act, episodes, seed, 100_000).returns)


def updates_of(checkpoint: Checkpoint) -> int:
    return int(checkpoint.run["stats"]["updates"])


def all_scores(run_dir: Path, env: str, episodes: int) -> list[tuple[int, float]]:
    checkpoints = [read_checkpoint(path.parent) for path in sorted(run_dir.glob(_MANIFESTS))]
    player = Player(env, checkpoints[0], episodes)
    trained = {updates_of(c): c for c in checkpoints if updates_of(c)}
    return [(updates, player.score(c, episodes, 0)) for updates, c in trained.items()]


def first_to_score(run_dir: Path, env: str, score: float) -> int | None:
    seen: set[Path] = set()
    player, last = None, 0
    while True:
        over = (run_dir / "over").exists()
        for manifest in sorted(set(run_dir.glob(_MANIFESTS)) - seen):
            seen.add(manifest)
            try:
                checkpoint = read_checkpoint(manifest.parent)
            except DamagedCheckpointError:  # An interim one, which the next has replaced.
                continue
            if (updates := updates_of(checkpoint)) >= max(1, last * _GAP):
                player, last = player or Player(env, checkpoint, _TRIALS[0][0]), updates
                if all(player.score(checkpoint, *trial) >= score for trial in _TRIALS):
                    return updates
        if over:
            return None
        time.sleep(0.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("env")
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--until", type=float)
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.until is None:
        print(json.dumps(all_scores(given.run, given.env, given.episodes)))
    else:
        os.nice(19)
        print(json.dumps(first_to_score(given.run, given.env, given.until)))
