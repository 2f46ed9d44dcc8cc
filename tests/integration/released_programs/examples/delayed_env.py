"""A task with one decision, whose reward comes a hundred steps later and is buried in noise."""

import gymnasium as gym
import numpy as np

CUES, DOORS = 4, 2


class Delayed(gym.Env):
    """The first action picks a door, and the cue says which is right. No other action matters.

    At each later step a coin is shown, worth `coin` more or `coin` less. Everything is paid at the
    end: 1 for the right door, the coins, and Gaussian noise that nothing shows. With the defaults,
    the noise in a return is five times the prize.

    The observation is the cue, the door taken, the latest coin and the time. It does not hold the
    sum of the coins. The last step's `info["right"]` says whether the door was the right one.
    """

    observation_space = gym.spaces.Box(-1, 1, (CUES + DOORS + 2,), np.float32)
    action_space = gym.spaces.Discrete(DOORS)

    def __init__(self, length=100, coin=0.5, noise=0.25):
        self.length, self.coin, self.noise = length, coin, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(CUES))
        self.coins = self.np_random.choice([-1.0, 1.0], self.length - 1).tolist()
        self.seen = np.zeros(self.observation_space.shape, np.float32)
        self.seen[self.cue] = 1
        return self.seen.copy(), {}

    def step(self, action):
        if self.t == 0:
            self.right = int(action) == self.cue % DOORS
            self.seen[CUES + int(action)] = 1
        self.t += 1
        ended = self.t == self.length
        self.seen[-2] = 0 if ended else self.coins[self.t - 1]
        self.seen[-1] = self.t / self.length
        if not ended:
            return self.seen.copy(), 0.0, False, False, {}
        reward = self.right + self.coin * sum(self.coins) + self.np_random.normal(0, self.noise)
        return self.seen.copy(), reward, True, False, {"right": float(self.right)}
