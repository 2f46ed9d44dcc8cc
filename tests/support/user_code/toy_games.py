"""Small games whose results are known."""

import gymnasium as gym
import numpy as np


class Higher:
    """Each team's agents name a number from 0 to 2 at once, and the higher sum wins."""

    def __init__(self, agents=("player_0", "player_1"), sizes=None):
        self.possible_agents = list(agents)
        self.sizes = sizes or {}

    def observation_space(self, agent):
        return gym.spaces.Box(0, 1, (self.sizes.get(agent, 1),), np.float32)

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.observe(self.agents), {}

    def observe(self, agents):
        return {agent: np.ones(self.sizes.get(agent, 1), np.float32) for agent in agents}

    def state(self):
        return np.array([len(self.agents), 7])

    def step(self, actions):
        half, self.agents = len(actions) // 2, []
        numbers = [actions[agent] for agent in self.possible_agents]
        lead = float(np.sign(sum(numbers[:half]) - sum(numbers[half:])))
        rewards = {a: lead if i < half else -lead for i, a in enumerate(self.possible_agents)}
        return self.observe(actions), rewards, dict.fromkeys(actions, True), {}, {}


def lowest(observation):
    return 0


def highest(observation):
    return 2


def highest_as_first(observation, agent):
    return 2 if agent == "player_0" else 0


def broken(observation):
    raise KeyError("no such move")


class FirstFreeSquare:
    """A tic-tac-toe player that checks that it is built anew for each game."""

    def __init__(self):
        self.moves = 0

    def __call__(self, observation):
        assert observation["observation"][:, :, 0].sum() == self.moves
        self.moves += 1
        return int(observation["action_mask"].argmax())
