"""Two trainers in processes of their own, with unequal data, must stay alike."""

import datetime
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import toy_envs
from rollcast_learner.core import collectives
from rollcast_learner.storage.format import weights_sha256
from rollcast_learner.training.loop import train_on
from support.harness import CPU, TrainerHarness
from support.paths import EXAMPLES
from support.replays import saved_rows

SHAPE = {"unroll_length": 4, "batch_size": 16}
REPLAY = {"replay": {"capacity": 200, "warmup": 40, "ratio": 0.1, "batch_size": 8, "save": True}}
SEQUENCES = {"sequence_length": 4, "burn_in": 2, "batch_size": 16}
TD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.2}
CASES = {
    "sarsa": (toy_envs.Match, {"name": "sarsa", "target_every": 3}),
    "q": (toy_envs.Match, {"name": "q", "target_every": 3, **REPLAY}),
    "td3": (toy_envs.MatchQuantity, {"name": "ddpg", **TD3, **REPLAY}),
    "sac": (toy_envs.MatchQuantity, {"name": "sac", **REPLAY}),
    "r2d2": (toy_envs.Match, {"name": "r2d2", "replay": REPLAY["replay"] | SEQUENCES}),
    "a3c": (toy_envs.Match, {"name": "a3c", "whole_episodes": True}),
    "rudder": (toy_envs.Match, {"epochs": 2, "minibatches": 2, "rudder": {"steps": 2}}),
    "own buffer": (toy_envs.Match, {"name": f"{EXAMPLES}/prioritized_replay.py:PrioritizedQ"}),
    "own transform": (toy_envs.Match, {"epochs": 2, "transforms": [f"{EXAMPLES}/rnd.py:RND"]}),
    "rnd": (toy_envs.Match, {"epochs": 2}, {"curiosity": "rnd"}),
    "icm": (toy_envs.Match, {"name": "q", **REPLAY}, {"curiosity": "icm"}),
}


def train(rank, env, algo, settings=None):
    harness = TrainerHarness(env, SHAPE | algo, {"hidden": [8]}, seed=rank, **settings or {})
    for tensor in harness.algorithm.state_dict().values():
        dist.broadcast(tensor, 0)
    first, steps = weights_sha256(harness.algorithm.policy.copy_weights()), []
    for update in range(20):
        # Rank 1 has nothing for a long while, and at times rank 0 has nothing.
        idle = update < 8 or update % 4 == 0 if rank else update > 8 and update % 4 == 1
        train_on(harness.trainer, [] if idle else [harness.unroll()], 0.0)
        steps.append(harness.trainer.batch_stats.steps)
    state, data = harness.trainer.get_state().tensors, harness.trainer.get_data()
    return {
        "state": weights_sha256(state),
        "learned": first != weights_sha256(harness.algorithm.policy.copy_weights()),
        "finite": all(torch.tensor(array).isfinite().all() for array in state.values()),
        "gradient_steps": int(state.get("target.steps", 0)),
        "steps": steps,
        "rows": saved_rows(data),
    }


def test_every_algorithm_stays_the_same_on_two_ranks(start):
    ranks = [start("python", __file__, rank, env={"GLOO_SOCKET_IFNAME": "lo"}) for rank in (0, 1)]
    for process in ranks:
        process.exits(0)
    ours, theirs = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    for name in CASES:
        assert ours[name]["state"] == theirs[name]["state"], name
        assert ours[name]["learned"] and ours[name]["finite"], name
    for name in ("q", "td3", "sac"):
        both = [a + b for a, b in zip(ours[name]["steps"], theirs[name]["steps"], strict=True)]
        after_warmup = sum(steps for at, steps in enumerate(both) if sum(both[: at + 1]) >= 40)
        assert ours[name]["gradient_steps"] == int(0.1 * after_warmup)
        assert ours[name]["rows"] == theirs[name]["rows"] == 100


if __name__ == "__main__":
    rank, patience = int(sys.argv[1]), datetime.timedelta(seconds=120)
    torch.set_num_threads(1)
    store = dist.FileStore("store", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=patience)
    with collectives.distributed(CPU):
        results = {name: train(rank, *case) for name, case in CASES.items()}
    Path(f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
