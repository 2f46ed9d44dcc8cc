"""A task that random play never solves, unless it is first made short."""

from typing import Any

import gymnasium as gym

DOORS = 4
CODE = (2, 0, 3, 1, 1, 3, 0, 2)
ROOMS = 12


class Doors(gym.Env):
    """A row of rooms with four doors each. The exit pays 1 if every door was the right one.

    Each room has a sign, which says in code which door that is. Random play gets all of twelve
    rooms right once in 17 million episodes.
    """

    observation_space = gym.spaces.Discrete(len(CODE))
    action_space = gym.spaces.Discrete(DOORS)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._rooms_left = round((options or {}).get("rooms", ROOMS))
        self._flawless = True
        return self._enter(), {}

    def step(self, action: int) -> Any:
        self._flawless &= bool(action == CODE[self._sign])
        self._rooms_left -= 1
        out = not self._rooms_left
        return self._enter(), float(out and self._flawless), out, False, {}

    def _enter(self) -> int:
        self._sign = int(self.np_random.integers(len(CODE)))
        return self._sign
