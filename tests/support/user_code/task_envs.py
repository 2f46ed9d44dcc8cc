"""Env files that tests write out, so that they can be copied, renamed and changed."""

from pathlib import Path

SHOP = '''
import gymnasium as gym
import numpy as np
from tariff import FEE


class Shop(gym.Env):
    """Every episode is one step, which pays the same whatever the action."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, price=1.0, doubled=False, label: str = "", api_key=None):
        self.pay = price * (2 if doubled else 1) - FEE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


class Stall(Shop):
    def __init__(self, **kwargs):
        self.pay = -7.0
'''


def write_shop(folder=".", name="shop.py", text=SHOP, fee=0):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name).write_bytes(text.encode())
    Path(folder, "tariff.py").write_text(f"FEE = {fee}\n")
    return Path(folder, name)
