"""Trains Stable-Baselines3's SAC with its defaults on a row of off_policy.py, and prints its curve.

    python benchmarks/off_policy_peer.py ROW SEED

It plays the same episodes at the same steps as Rollcast's checkpoints, with the clock stopped.
Its clock is its processor time, on one thread, so that other work does not count against it.
"""

import json
import sys
import time
from statistics import fmean

import gymnasium as gym
import torch
from stable_baselines3 import SAC

from off_policy import ROWS, Curve, Row


def play(model: SAC, env: gym.Env, seed: int) -> float:
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        observation, reward, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
        total, ended = total + float(reward), any(ends)
    return total


def run(row: Row, seed: int) -> Curve:
    torch.set_num_threads(1)
    model, env = SAC("MlpPolicy", row.env, seed=seed, device="cpu"), gym.make(row.env)
    curve: Curve = []
    playing = 0.0
    for _ in range(row.checkpoints):
        model.learn(row.steps // row.checkpoints, reset_num_timesteps=False)
        paused = time.process_time()
        score = fmean(play(model, env, episode) for episode in range(row.episodes))
        curve.append([model.num_timesteps, paused - playing, score])
        playing += time.process_time() - paused
        if row.mark is not None and score >= row.mark:
            break
    return curve


if __name__ == "__main__":
    print(json.dumps(run(ROWS[sys.argv[1]], int(sys.argv[2]))))
