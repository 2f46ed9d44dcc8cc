"""A simulator with an interface of its own, and two adapters: for one agent, and for many.

Robots on a line must each drive to a dock. The adapters import neither Rollcast nor PettingZoo.

rollcast train --env examples/simulator.py:Fleet --set env.kwargs.robots=3 --stop-at 0.8
"""

import random

import gymnasium as gym
import numpy as np

LENGTH, TIME_LIMIT = 10, 30
OBSERVATIONS = gym.spaces.Box(0, 1, (2,), np.float32)
ACTIONS = gym.spaces.Discrete(2)


class Warehouse:
    """Stands for your simulator, which knows nothing of reinforcement learning."""

    def __init__(self, robots, seed):
        rng = random.Random(seed)
        self.clock = 0
        self.robots = [rng.sample(range(LENGTH), 2) for _ in range(robots)]

    def drive(self, robot, cells):
        position, dock = self.robots[robot]
        self.robots[robot] = [min(max(position + cells, 0), LENGTH - 1), dock]

    def is_docked(self, robot):
        position, dock = self.robots[robot]
        return position == dock

    def tick(self):
        self.clock += 1


def observe(warehouse, robot):
    return np.array(warehouse.robots[robot], np.float32) / LENGTH


def act(warehouse, robot, action):
    """Drives a robot one cell left or right, and returns its reward."""
    warehouse.drive(robot, 1 if action else -1)
    return 1.0 if warehouse.is_docked(robot) else -0.02


class OneRobot(gym.Env):
    """Adapts the simulator for one agent, as a Gymnasium env."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.warehouse = Warehouse(1, seed=int(self.np_random.integers(2**31)))
        return observe(self.warehouse, 0), {}

    def step(self, action):
        reward = act(self.warehouse, 0, action)
        self.warehouse.tick()
        docked, late = self.warehouse.is_docked(0), self.warehouse.clock == TIME_LIMIT
        return observe(self.warehouse, 0), reward, docked, late, {}


class Fleet:
    """Adapts the simulator for many agents, in the form of a PettingZoo parallel env."""

    def __init__(self, robots=2):
        self.numbers = {f"robot_{number}": number for number in range(robots)}
        self.possible_agents = list(self.numbers)
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.warehouse = Warehouse(len(self.numbers), seed=int(self.rng.integers(2**31)))
        self.agents = list(self.numbers)
        return {agent: observe(self.warehouse, n) for agent, n in self.numbers.items()}, {}

    def step(self, actions):
        warehouse, acting = self.warehouse, {agent: self.numbers[agent] for agent in actions}
        rewards = {agent: act(warehouse, n, actions[agent]) for agent, n in acting.items()}
        warehouse.tick()
        observations = {agent: observe(warehouse, n) for agent, n in acting.items()}
        docked = {agent: warehouse.is_docked(n) for agent, n in acting.items()}
        late = dict.fromkeys(acting, warehouse.clock == TIME_LIMIT)
        self.agents = [agent for agent in acting if not (docked[agent] or late[agent])]
        return observations, rewards, docked, late, {}
