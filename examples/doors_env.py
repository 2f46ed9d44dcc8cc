"""A task that random play never solves, unless it is first made short."""

from typing import Any

import gymnasium as gym

DOORS = 4
CODE = (2, 0, 3, 1, 1, 3, 0, 2)
ROOMS = 12


class Doors(gym.Env):
    """A row of rooms with four doors each. All but one lead nowhere, and only the exit pays.

    Each room has a sign, which says in code which door is the right one. Random play gets
    through twelve rooms once in 17 million episodes.
    """

    observation_space = gym.spaces.Discrete(len(CODE))
    action_space = gym.spaces.Discrete(DOORS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._rooms_left = round((options or {}).get("rooms", ROOMS))
        return self._enter(), {}

    def step(self, action: int) -> Any:
        right = action == CODE[self._sign]
        self._rooms_left -= 1
        out = right and not self._rooms_left
        return self._enter(), float(out), bool(out or not right), False, {}

    def _enter(self) -> int:
        self._sign = int(self.np_random.integers(len(CODE)))
        return self._sign
