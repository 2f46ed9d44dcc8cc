"""The envs and the scripted players of games.py."""

import itertools
import random
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo.classic import connect_four_v3

PAYOFFS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])
"""Rock, paper and scissors, where a rock that wins pays double. The equilibrium is ¼, ½, ¼."""


class WeightedRps:
    possible_agents = ("player_0", "player_1")
    _spaces = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def observation_space(self, agent: str) -> gym.Space:
        return self._spaces[0]

    def action_space(self, agent: str) -> gym.Space:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        (first, second), self.agents = self.agents, []
        paid = float(PAYOFFS[actions[first], actions[second]])
        ended = dict.fromkeys(actions, True)
        return dict.fromkeys(actions, 0), {first: paid, second: -paid}, ended, {}, {}


class Ferry(gym.Env):
    """A ferry is paid for its speed towards a buoy, to which an unseen current adds.

    Its sensors give the buoy's bearing and its own heading, and it can turn. The state also has the
    current, which lasts for the crossing. At best, a crossing without a current pays about 46.
    """

    def __init__(self, current: float = 3.0) -> None:
        self._deviation = current
        boxes = {"sensors": 5, "state": 1}
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-np.inf, np.inf, (n,), np.float32) for key, n in boxes.items()}
        )
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._heading, self._bearing = self.np_random.uniform(-np.pi, np.pi, 2)
        self._current, self._steps = self._deviation * self.np_random.normal(), 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self._heading += 0.4 * (action - 1)
        self._bearing += 0.1 * self.np_random.normal()
        self._steps += 1
        speed = np.cos(self._heading - self._bearing) + self._current
        return self._observe(), float(speed), self._steps == 50, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        angles = self._heading, self._bearing
        sensors = [*np.cos(angles), *np.sin(angles), self._steps / 50]
        return {"sensors": np.float32(sensors), "state": np.float32([self._current])}


def blind_ferry(current: float = 3.0) -> gym.Env:
    return gym.wrappers.FilterObservation(Ferry(current), ["sensors"])


calm_ferry, calm_blind_ferry = partial(Ferry, 0), partial(blind_ferry, 0)
_moves = itertools.count(1)


def counted_connect_four(log: str) -> Any:
    """Appends the time to a file at every thousandth move in this process."""
    env = connect_four_v3.env()
    step = env.step

    def counted(action: int | None) -> None:
        if action is not None and next(_moves) % 1000 == 0:
            with Path(log).open("a") as file:
                print(time.time(), file=file)
        step(action)

    env.step = counted
    return env


_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@cache
def _move_values(own: frozenset[int], other: frozenset[int]) -> dict[int, int]:
    """Returns, for each free square, 1, 0 or -1 for how the game then ends under perfect play."""
    return {
        square: 1
        if any((own | {square}).issuperset(line) for line in _LINES)
        else -max(_move_values(other, own | {square}).values(), default=0)
        for square in set(range(9)) - own - other
    }


def perfect_tictactoe(observation: dict[str, np.ndarray]) -> int:
    """Plays minimax, and breaks ties at random."""
    planes = observation["observation"].reshape(9, 2).T
    return _pick_best(_move_values(*(frozenset(np.flatnonzero(p).tolist()) for p in planes)))


def two_ply_connect_four(observation: dict[str, np.ndarray]) -> int:
    """Wins at once if it can, and otherwise avoids the moves after which the other side can."""
    own, other = (observation["observation"][:, :, plane].astype(bool) for plane in (0, 1))

    def drops(stones: np.ndarray, rest: np.ndarray) -> dict[int, np.ndarray]:
        boards = {}
        for column, free in enumerate((~(stones | rest)).sum(0)):
            if free:
                boards[column] = stones.copy()
                boards[column][free - 1, column] = True
        return boards

    values = {
        column: 1 if _has_four(board) else -any(map(_has_four, drops(other, board).values()))
        for column, board in drops(own, other).items()
    }
    return _pick_best(values)


def _has_four(board: np.ndarray) -> bool:
    bits = int.from_bytes(np.packbits(board, axis=1).tobytes())  # Each row ends in a clear bit.
    return any(bits & bits >> n & bits >> 2 * n & bits >> 3 * n for n in (1, 7, 8, 9))


def _pick_best(values: dict[int, int]) -> int:
    best = max(values.values())
    return random.choice([move for move, value in values.items() if value == best])
