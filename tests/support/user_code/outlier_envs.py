"""Envs with bad or rare numbers. Actors import them as `outlier_envs:Name`."""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """Shows -1 or 1 with some noise, and pays 1 for the matching action, ten times an episode.

    Its step number `at` shows `observation` or pays `reward` instead. With `everywhere`, that is
    so in every env, and otherwise in those whose seed is a multiple of 16.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, at=0, observation=None, reward=None, everywhere=False):
        self.at, self.observation, self.reward = at, observation, reward
        self.everywhere, self.steps = everywhere, 0

    def show(self):
        self.cue = int(self.np_random.integers(2))
        return self.np_random.normal([2 * self.cue - 1, 500], 0.1).astype(np.float32)

    def pay(self, right):
        return float(right)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.faulty = self.everywhere or seed % 16 == 0
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        reward, observation = self.pay(action == self.cue), self.show()
        if self.faulty and self.steps == self.at:
            observation[0] = self.observation or observation[0]
            reward = self.reward or reward
        return observation, reward, self.t == 10, False, {}


class Recounting(Cue):
    """Counts its steps from its last seed, since an actor may step it beforehand to time it."""

    def reset(self, *, seed=None, options=None):
        self.steps = self.steps if seed is None else 0
        return super().reset(seed=seed)


class Growing(Cue):
    """From step 100 on, its observations are a thousand times as large."""

    def show(self):
        return super().show() * (1000 if self.steps >= 100 else 1)


class Rich(Cue):
    """Pays 1,000 for the matching action."""

    def pay(self, right):
        return 1e3 * right


class Lottery(Cue):
    """Action 0 pays 1. Action 1 pays nothing, but for 10,000 one time in 200."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 1e4 * (self.np_random.random() < 0.005) if action else 1.0, *rest


class BySeed(gym.Env):
    """One step, which pays its seed's remainder by 1,000, or `odd` if the seed is 3 mod 4."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, odd=None):
        self.odd = None if odd is None else float(odd)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.given = seed
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        seed = self.given
        reward = 1.0 if seed is None or self.odd is not None else 1 + seed % 1000 / 1000
        if self.odd is not None and seed is not None and seed % 4 == 3:
            reward = self.odd
        return self.observation_space.low, reward, True, False, {}


class Endless(gym.Env):
    """An episode of an even seed ends after five steps, and one of an odd seed never."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.left = math.inf if seed and seed % 2 else 5
        return self.observation_space.low, {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.low, 1.0, self.left == 0, False, {}


class Wide(gym.Env):
    """Shows 400 KB, all of one number: its seed's remainder by 1,000, and 10 for each step."""

    observation_space = spaces.Box(0, np.inf, (100_000,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.shown = (seed or 0) % 1000
        return np.full(100_000, self.shown, np.float32), {}

    def step(self, action):
        self.shown += 10
        return np.full(100_000, self.shown, np.float32), 0.0, False, False, {}
