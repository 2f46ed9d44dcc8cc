"""Tiny envs whose right answers are known. Actors import them as `toy_envs:Name`."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low, high, shape=(1,), dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Counter(gym.Env):
    """Observes [seed, episode, step, last action], and pays the step's number.

    Even episodes terminate and odd ones are truncated, after `length(seed, episode)` steps.
    """

    observation_space = box(-1, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(3)

    @staticmethod
    def length(seed, episode):
        return 1 + int(seed + 3 * episode) % 7

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed, self.episode = seed, -1
        self.episode += 1
        self.t = 0
        return np.array([self.seed, self.episode, 0, -1], np.float64), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.length(self.seed, self.episode)
        odd = self.episode % 2 == 1
        observation = np.array([self.seed, self.episode, self.t, action], np.float64)
        return observation, float(self.t), ended and not odd, ended and odd, {}


def counters(num_envs, mode):
    return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def forty_counters():
    return gym.vector.SyncVectorEnv([Counter] * 40)


class Constant(gym.Env):
    """Reward 1 and the same observation, for five steps."""

    observation_space = box(0, 1)
    action_space = spaces.Discrete(2)

    def __init__(self, terminated=False, truncated=True):
        self.flags = terminated, truncated

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        terminated, truncated = self.flags if self.t == 5 else (False, False)
        return np.ones(1, np.float32), 1.0, terminated, truncated, {}


class Match(gym.Env):
    """Shows one of two cues and pays 1 for the matching action, ten times an episode."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0.0, reward=1.0, step_seconds=0.0):
        self.offset, self.reward, self.step_seconds = offset, reward, step_seconds
        self.observation_space = box(offset - 1, offset + 1)

    def show(self):
        return np.array([self.offset + self.cue - 0.5], np.float32)

    def score(self, action):
        return float(action == self.cue)

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return self.show()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.t += 1
        reward = self.reward * self.score(action)
        return self.observe(), reward, self.t == 10, False, {}


class MatchQuantity(Match):
    """The right action is 125 or 175."""

    action_space = box(100, 200)

    def score(self, action):
        return 1 - abs(float(action[0]) - (125 + 50 * self.cue)) / 50


class MatchImage(Match):
    """The cue is the bright half of a picture."""

    def __init__(self):
        super().__init__()
        self.observation_space = box(0, 255, (36, 36, 1), np.uint8)

    def show(self):
        picture = np.zeros((36, 36, 1), np.uint8)
        picture[18 * self.cue : 18 * self.cue + 18] = 255
        return picture


class Endless(Match):
    def step(self, action):
        return self.observe(), 0.0, False, False, {}


class SeedLog(Match):
    """Leaves a file for each seed that it gets."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            Path(self.folder, f"{seed}-{os.getpid()}-{id(self)}").touch()
        return super().reset(seed=seed)


class Crashes(Match):
    def step(self, action):
        raise RuntimeError("the simulator is on fire")


class PaysNaN(Match):
    def score(self, action):
        return float("nan")
