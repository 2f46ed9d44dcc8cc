"""Trains Stable-Baselines3's PPO, with its defaults and `VecNormalize`, on a task of the suite.

    python benchmarks/suite_peer.py TASK SEED      # prints the score and the seconds as JSON

Masks and memory get sb3-contrib's MaskablePPO and RecurrentPPO. SB3 has no hybrid actions, so it
gets one box, in which the largest number of a discrete part is the choice. The seconds are
processor time: SB3 runs on one thread and never waits, so a busy machine does not count against it.
"""

import argparse
import json
import time
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from suite_tasks import MOST_EPISODE_STEPS, TASKS, Task


class MasksFromInfo(gym.Wrapper):
    def reset(self, **options: Any) -> Any:
        observation, self._info = self.env.reset(**options)
        return observation, self._info

    def step(self, action: Any) -> Any:
        *result, self._info = self.env.step(action)
        return *result, self._info

    def action_masks(self) -> Any:
        return self._info["action_mask"].astype(bool)


def as_one_box(env: gym.Env) -> gym.Env:
    space = env.action_space
    keys = list(space) if isinstance(space, spaces.Dict) else range(len(space))
    ends = np.cumsum([spaces.flatdim(space[key]) for key in keys])

    def part(own: Any, numbers: Any) -> Any:
        if isinstance(own, spaces.Discrete):
            return int(numbers.argmax())
        return own.low + (own.high - own.low) * (numbers + 1) / 2

    def convert(action: Any) -> Any:
        parts = {k: part(space[k], x) for k, x in zip(keys, np.split(action, ends), strict=False)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())

    return wrappers.TransformAction(env, convert, spaces.Box(-1, 1, (int(ends[-1]),)))


def adapted(task: Task) -> gym.Env:
    """Returns the env as SB3's documentation advises to give it."""
    env = wrappers.TimeLimit(task.make(), MOST_EPISODE_STEPS)
    if isinstance(env.observation_space, spaces.Dict):  # MiniGrid's, whose mission is text
        env = wrappers.FilterObservation(env, ["image", "direction"])
    if not isinstance(env.observation_space, spaces.Discrete):
        # SB3's only CNN needs pictures of 36×36 or more.
        env = wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float64)
    if isinstance(env.action_space, spaces.Dict | spaces.Tuple):
        env = as_one_box(env)
    elif isinstance(env.action_space, spaces.Box):
        env = wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    return MasksFromInfo(env) if "action_mask" in env.reset(seed=0)[1] else env


def run(task: Task, seed: int) -> tuple[float, float]:
    import torch
    from sb3_contrib import MaskablePPO, RecurrentPPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    env = adapted(task)
    masked = env.has_wrapper_attr("action_masks")
    scaled = isinstance(env.observation_space, spaces.Box)
    normalized = VecNormalize(DummyVecEnv([lambda: adapted(task)]), norm_obs=scaled)
    if task.needs_memory:
        model = RecurrentPPO("MlpLstmPolicy", normalized, seed=seed, device="cpu")
    else:
        model = (MaskablePPO if masked else PPO)("MlpPolicy", normalized, seed=seed, device="cpu")
    began = time.process_time()
    model.learn(task.steps)
    seconds, returns = time.process_time() - began, []
    for episode in range(task.episodes):
        observation, state, total, ended = env.reset(seed=episode)[0], None, 0.0, False
        while not ended:
            mask = {"action_masks": env.get_wrapper_attr("action_masks")()} if masked else {}
            seen = normalized.normalize_obs(np.asarray(observation))
            action, state = model.predict(seen, state, deterministic=True, **mask)
            observation, reward, *ends, _ = env.step(action if action.ndim else int(action))
            total, ended = total + float(reward), any(ends)
        returns.append(total)
    return fmean(returns), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("seed", type=int)
    given = parser.parse_args()
    print(json.dumps(run(TASKS[given.task], given.seed)))
