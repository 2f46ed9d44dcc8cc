"""An env that is learned at once, and that its arguments make impossible to learn."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Copy(gym.Env):
    """Pays for repeating the bit that it shows, unless it is `blind` and shows nothing."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, pay=1.0, length=4, blind=False):
        self.pay, self.length, self.blind = pay, length, blind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw(), {}

    def step(self, action):
        reward, self.time = self.pay * (action == self.bit), self.time + 1
        return self._draw(), reward, False, self.time == self.length, {}

    def _draw(self):
        self.bit = self.np_random.integers(2)
        return np.array([self.bit * (not self.blind)], np.float32)
