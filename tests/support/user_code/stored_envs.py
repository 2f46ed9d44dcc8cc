"""The envs of the runs and the sweep in `stored_samples/`, whose returns show their kwargs."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

SEEN, CHOICES = gym.spaces.Box(-1, 1, (2,), np.float32), gym.spaces.Discrete(2)
LENGTH = 4


def wage(pay, double):
    """For each step. Any text is true, so `double: "no"` doubles it."""
    return float(pay * (2 if double else 1))


class Wage(gym.Env):
    observation_space, action_space = SEEN, CHOICES

    def __init__(self, pay, double=False):
        self.wage = wage(pay, double)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return seen, self.wage, self.steps == LENGTH, False, {}


class Shifts(ParallelEnv):
    """`night_0` earns ten times as much as `day_0`."""

    def __init__(self, pay, double=False):
        self.wage, self.metadata = wage(pay, double), {}
        self.possible_agents = ["day_0", "night_0"]

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return CHOICES

    def reset(self, seed=None, options=None):
        self.steps, self.random = 0, np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        return self._observe(), {}

    def step(self, actions):
        self.steps += 1
        seen, over = self._observe(), dict.fromkeys(self.agents, self.steps == LENGTH)
        self.agents = [] if self.steps == LENGTH else self.agents
        return seen, {"day_0": self.wage, "night_0": 10 * self.wage}, over, {}, {}

    def _observe(self):
        return {agent: self.random.uniform(-1, 1, 2).astype(np.float32) for agent in self.agents}
