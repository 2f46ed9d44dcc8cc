"""Finds the first of a run's checkpoints that reaches a score, and prints its count of updates.

    python benchmarks/fleet_player.py RUN ENV SCORE

It takes the likeliest actions, as `rollcast eval` does, but builds its envs only once. It follows a
live run until a file named `over` appears in it.
"""

import json
import os
import sys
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

# A checkpoint is skipped unless it has this many times the updates of the last that was played.
_GAP = 1.05
# The score must be reached in the first of these, and then in the second: episodes, and their seed.
_TRIALS = ((8, 0), (32, 1000))


class Player:
    def __init__(self, env: str, first: Checkpoint) -> None:
        config, spaces = Config.model_validate(first.config), first.policies["default"].spaces
        module = build_algorithm(config.algo, config.model, spaces, torch.device("cpu")).policy
        self._contract = module.contract
        self._policy = OnnxRunner(export_graph(module), module.contract)
        (self._envs,) = EnvPool(EnvSpec(env), _TRIALS[0][0], spawn=False).batches(1)

    def reaches(self, checkpoint: Checkpoint, score: float) -> bool:
        tensors = checkpoint.policies["default"].tensors
        self._policy.load({name.removeprefix("policy."): t for name, t in tensors.items()})
        return all(self._play(episodes, seed) >= score for episodes, seed in _TRIALS)

    def _play(self, episodes: int, seed: int) -> float:
        act = make_batch_act_fn(
            self._envs,
            lambda _, group: make_act_fn(self._policy, self._contract, group.slots, [0], 0),
        )
        return fmean(play_episodes(self._envs, act, episodes, seed, 100_000).returns)


def first_to_score(run_dir: Path, env: str, score: float) -> int | None:
    seen: set[Path] = set()
    player, last = None, 0
    while True:
        over = (run_dir / "over").exists()
        for manifest in sorted(set(run_dir.glob("checkpoints/step-*/checkpoint.json")) - seen):
            seen.add(manifest)
            try:
                checkpoint = read_checkpoint(manifest.parent)
            except DamagedCheckpointError:  # An interim one, which the next has replaced.
                continue
            if (updates := int(checkpoint.run["stats"]["updates"])) >= max(1, last * _GAP):
                player, last = player or Player(env, checkpoint), updates
                if player.reaches(checkpoint, score):
                    return updates
        if over:
            return None
        time.sleep(0.2)


if __name__ == "__main__":
    os.nice(19)
    torch.set_num_threads(1)
    print(json.dumps(first_to_score(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))))
