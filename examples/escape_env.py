"""A team task in which one agent must leave for the others to score.

rollcast train --env examples/escape_env.py:Escape --algo poca --steps 1e5

The agents stand in a corridor. At its left end is a switch, which opens the door at the right end
and removes whoever steps on it. When an agent passes the door, all that are still there earn 1.
"""

import gymnasium as gym
import numpy as np

LENGTH, MOST_STEPS = 8, 24


class Escape:
    def __init__(self, agents=3):
        self.possible_agents = [f"agent_{number}" for number in range(agents)]
        self.random = np.random.default_rng()
        self.seen = gym.spaces.Box(0, 1, (4,), np.float32)
        self.moves = gym.spaces.Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        places = self.random.choice(np.arange(1, LENGTH), len(self.agents), replace=False)
        self.places = dict(zip(self.agents, places.tolist(), strict=True))
        self.open, self.steps = False, 0
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        self.steps += 1
        for agent, move in actions.items():
            self.places[agent] = min(LENGTH - (not self.open), self.places[agent] + move - 1)
        leaving = {agent for agent in actions if self.places[agent] == 0}
        escaped = LENGTH in self.places.values()
        self.open |= bool(leaving)
        observations = {agent: self.observe(agent) for agent in actions}
        rewards = {agent: float(escaped and agent not in leaving) for agent in actions}
        ended = {a: escaped or a in leaving or self.steps == MOST_STEPS for a in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        return observations, rewards, ended, {}, {}

    def observe(self, agent):
        """Its own place, that of the leftmost other agent, the door, and the time."""
        others = [self.places[other] for other in self.agents if other != agent]
        places = self.places[agent] / LENGTH, min(others, default=0) / LENGTH
        return np.array([*places, self.open, self.steps / MOST_STEPS], np.float32)
