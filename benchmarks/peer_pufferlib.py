"""PufferLib's trained steps per second on a CartPole workload. It runs in .venv-peers.

peer_pufferlib.py WORKLOAD WORKERS THREADS    with 0 workers, all runs in one process

The env is Gymnasium's, as for the other trainers, and not one of PufferLib's own in C.
"""

import ast
import configparser
import contextlib
import io
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from workloads import WORKLOADS, Workload


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits, self.value = mlp(2), mlp(1)

    def forward(self, observations: Tensor, state: Any = None) -> tuple[Tensor, Tensor]:
        return self.logits(observations), self.value(observations)

    forward_eval = forward


def default_settings(package: Path) -> dict[str, Any]:
    (file := configparser.ConfigParser()).read(package / "config/default.ini")
    settings: dict[str, Any] = dict(file["train"])
    for key, text in settings.items():
        with contextlib.suppress(ValueError, SyntaxError):
            settings[key] = ast.literal_eval(text)
    return settings


def speed(workload: Workload, workers: int) -> float:
    # Not at the top, since importing it leaves a link in the working directory.
    from pufferlib import emulation, pufferl, vector

    make = partial(gym.make, workload.env, disable_env_checker=True)
    build = partial(emulation.GymnasiumPufferEnv, env_creator=make)
    layout: dict[str, Any] = {"backend": "Serial"}
    if workers:  # With several, one steps while another waits for its actions.
        layout = {"backend": "Multiprocessing", "num_workers": workers, "overwork": True}
        layout["batch_size"] = workload.envs // workers
    envs = vector.make(build, num_envs=workload.envs, **layout)
    settings = default_settings(Path(pufferl.__file__).parent) | {
        "env": workload.env,
        "device": "cpu",
        "use_rnn": False,
        "optimizer": "adam",
        "learning_rate": 3e-4,
        "total_timesteps": 10**9,
        "checkpoint_interval": 10**9,
        "batch_size": workload.batch,
        "minibatch_size": workload.batch,
        "bptt_horizon": workload.batch // workload.envs,
    }
    trainer, marks = pufferl.PuffeRL(settings, envs, Policy()), []
    while not marks or marks[-1] - marks[0] < workload.seconds:
        trainer.evaluate()
        trainer.train()
        marks.append(time.perf_counter())
    trainer.close()
    return (len(marks) - 1) * workload.batch / (marks[-1] - marks[0])


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[3]))
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        rate = speed(WORKLOADS[sys.argv[1]], int(sys.argv[2]))
    print(rate)
