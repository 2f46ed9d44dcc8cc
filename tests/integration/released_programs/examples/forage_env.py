"""An env of one's own: a forager collects berries and avoids thorns on a plane.

Actors import this file, so it does not import torch.
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PLANTS = 6
REACH = 0.15


class Forage(gym.Env):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, speed: float = 0.1, render_mode: str | None = None) -> None:
        self.speed = speed
        self.render_mode = render_mode
        self.observation_space = spaces.Dict(
            offsets=spaces.Box(-2, 2, (PLANTS, 2)), edible=spaces.MultiBinary(PLANTS)
        )
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = np.zeros(2)
        self.plants = self.np_random.uniform(-1, 1, (PLANTS, 2))
        self.edible = self.np_random.permutation(PLANTS) < PLANTS - 2
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position = np.clip(self.position + self.speed * action, -1, 1)
        touched = np.linalg.norm(self.plants - self.position, axis=1) < REACH
        reward = float(np.where(self.edible, 1, -1)[touched].sum())
        self.plants[touched] = self.np_random.uniform(-1, 1, (touched.sum(), 2))
        return self.observe(), reward, False, False, {}

    def observe(self) -> dict[str, np.ndarray]:
        return {"offsets": self.plants - self.position, "edible": self.edible}

    def render(self) -> np.ndarray:
        picture = np.full((200, 200, 3), 255, np.uint8)
        colours = [(40, 160, 60) if edible else (200, 50, 50) for edible in self.edible]
        for point, colour in zip([*self.plants, self.position], [*colours, (0, 0, 0)], strict=True):
            x, y = (point * 90 + 100).astype(int)
            picture[y - 5 : y + 5, x - 5 : x + 5] = colour
        return picture
