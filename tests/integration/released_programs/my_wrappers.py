"""Stands for the user's own wrapper on the page on envs."""

import gymnasium as gym


class Shaping(gym.RewardWrapper):
    def __init__(self, env, weight):
        super().__init__(env)
        self.weight = weight

    def reward(self, reward):
        return reward + self.weight
