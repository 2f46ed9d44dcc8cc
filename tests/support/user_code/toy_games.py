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


class Lottery(Higher):
    """One of three players wins, by chance."""

    def __init__(self):
        super().__init__(["player_0", "player_1", "player_2"])
        self.random = np.random.default_rng(0)

    def step(self, actions):
        winner, self.agents = self.random.choice(self.agents), []
        rewards = {agent: float(agent == winner) for agent in actions}
        return self.observe(actions), rewards, dict.fromkeys(actions, True), {}, {}


class Respawn(Higher):
    """Blue joins late, and earns 2 in each of two lives. Red earns 3. Neither is listed ahead."""

    def __init__(self):
        self.sizes = {}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["red_0"], 0
        return self.observe(self.agents), {}

    def step(self, actions):
        self.steps += 1
        self.agents = [["red_0", "blue_0"], ["red_0"], ["red_0", "blue_0"], []][self.steps - 1]
        rewards = {"red_0": 3 * (self.steps == 4), "blue_0": 2 * ("blue_0" in actions)}
        ended = {agent: agent not in self.agents for agent in actions}
        return self.observe({*actions, *self.agents}), rewards, ended, {}, {}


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
