"""CartPole with noisy sensors. The simulator's exact state is there too, but only for a critic."""

import gymnasium as gym
import numpy as np


class NoisyCartPole(gym.ObservationWrapper):
    def __init__(self, noise: float = 0.05) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.noise = noise
        vector = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.observation_space = gym.spaces.Dict({"sensors": vector, "state": vector})

    def observation(self, state):
        sensors = state + self.noise * self.np_random.standard_normal(4, np.float32)
        return {"sensors": sensors, "state": state}
