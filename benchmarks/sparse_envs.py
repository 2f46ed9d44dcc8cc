"""Two tasks whose only reward is too far away for random play to find."""

import gymnasium as gym
import numpy as np

_MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0))


class Maze(gym.Env):
    """Six corridors of 17 by 2 cells wind back and forth. The exit is about 100 steps away."""

    SIDE, STEPS = 17, 200

    def __init__(self):
        self.observation_space = gym.spaces.MultiDiscrete([self.SIDE, self.SIDE])
        self.action_space = gym.spaces.Discrete(4)
        self.free = np.ones((self.SIDE, self.SIDE), bool)
        for wall, row in enumerate(range(2, self.SIDE, 3)):
            self.free[row] = False
            self.free[row, 0 if wall % 2 else -1] = True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = (0, 0), 0
        return np.array(self.place), {}

    def step(self, action):
        row, column = (at + move for at, move in zip(self.place, _MOVES[action], strict=True))
        if 0 <= row < self.SIDE and 0 <= column < self.SIDE and self.free[row, column]:
            self.place = row, column
        self.steps += 1
        done = self.place == (self.SIDE - 1, 0)
        return np.array(self.place), float(done), done, self.steps == self.STEPS, {}


class Lock(gym.Env):
    """Twenty right keys in a row, out of four, open it. A wrong key ends the episode."""

    CODE = np.random.default_rng(0).integers(4, size=20).tolist()

    def __init__(self):
        self.observation_space = gym.spaces.Discrete(len(self.CODE) + 1)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = 0
        return self.right, {}

    def step(self, action):
        if action != self.CODE[self.right]:
            return 0, 0.0, True, False, {}
        self.right += 1
        is_open = self.right == len(self.CODE)
        return self.right, float(is_open), is_open, False, {}
