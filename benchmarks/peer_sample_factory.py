"""Sample Factory's trained steps per second on a CartPole workload. It runs in .venv-peers.

peer_sample_factory.py WORKLOAD WORKERS THREADS    with 0 workers, all runs in one process

Each worker's envs are given as one env of many agents, which Sample Factory steps fastest.
"""

import os
import sys
import tempfile
import time
from typing import Any

import gymnasium as gym
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from workloads import WORKLOADS, Workload


class ManyAgents(gym.Env[Any, Any]):
    is_multiagent = True

    def __init__(self, name: str, cfg: Any, *_: Any, **__: Any) -> None:
        self.num_agents = cfg.agents
        self._envs = gym.vector.make(name, cfg.agents, asynchronous=False, disable_env_checker=True)
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(self, **_: Any) -> Any:
        return self._envs.reset()[0], {}

    def step(self, action: Any) -> Any:
        return *self._envs.step(action)[:4], {}


class Stopwatch(AlgoObserver):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.marks: list[tuple[float, int]] = []

    def on_training_step(self, runner: Any, updates: int) -> None:
        self.marks.append((time.perf_counter(), updates))
        if self.marks[-1][0] - self.marks[0][0] > self._seconds:
            runner.cfg.train_for_env_steps = 0


def speed(workload: Workload, workers: int, folder: str) -> float:
    splits = 2 if workers else 1  # One half steps while the other waits for its actions.
    settings = {
        "env": workload.env,
        "train_dir": folder,
        "device": "cpu",
        "serial_mode": not workers,
        "async_rl": bool(workers),
        "batched_sampling": True,
        "num_workers": workers or 1,
        "num_envs_per_worker": splits,
        "worker_num_splits": splits,
        "rollout": workload.batch // workload.envs,
        "batch_size": workload.batch,
        "use_rnn": False,
        "nonlinearity": "tanh",
        "actor_critic_share_weights": False,
        "normalize_input": False,
        "normalize_returns": False,
        "exploration_loss_coeff": 0,
        "learning_rate": 3e-4,
        "reward_scale": 0.1,  # As in its example. Without it, every update logs a warning.
        "decorrelate_envs_on_one_worker": False,
    }
    flags = [f"--{key}={value}" for key, value in settings.items()]
    flags += ["--encoder_mlp_layers", "64", "64"]
    parser, _ = parse_sf_args(flags)
    parser.add_argument("--agents", default=workload.envs // (splits * (workers or 1)))
    register_env(workload.env, ManyAgents)
    _, runner = make_runner(parse_full_cfg(parser, flags))
    runner.register_observer(stopwatch := Stopwatch(workload.seconds))
    runner.init()
    runner.run()
    (start, first), (end, last) = stopwatch.marks[0], stopwatch.marks[-1]
    return (last - first) * workload.batch / (end - start)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = sys.argv[3]  # For its other processes.
    torch.set_num_threads(int(sys.argv[3]))
    with tempfile.TemporaryDirectory() as scratch:
        print(speed(WORKLOADS[sys.argv[1]], int(sys.argv[2]), scratch))
