"""Envs that are written as users' own simulators are, in raw units and with awkward spaces.

Each has an `expert`, which reads the env's state. Its score counts as a good one.
"""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import BlackjackEnv


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


class Boiler(gym.Env):
    """Holds a pressure at its set point. Observations span nine decades, and rewards are huge."""

    observation_space = _unbounded(4)
    action_space = spaces.Box(0, 5e4, (1,), np.float32)  # watts

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.pressure, self.wanted = self.np_random.uniform(2e5, 4e5, 2)
        self.heat, self.leak, self.time = 2e4, self.np_random.uniform(2e-4, 6e-4), 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self.heat += 0.3 * (float(np.clip(action[0], 0, 5e4)) - self.heat)
        self.pressure += 0.25 * self.heat - 50 * self.leak * self.pressure
        self.pressure += self.np_random.normal(0, 300)
        self.time += 1
        return self._observe(), -10 * abs(self.pressure - self.wanted), False, self.time == 150, {}

    def expert(self) -> Any:
        steady = 200 * self.leak * self.pressure
        power = steady + 4 * (self.wanted - self.pressure) - 2 * (self.heat - steady)
        return np.clip([power], 0, 5e4)

    def _observe(self) -> Any:
        return np.array([self.pressure, self.wanted, self.heat, self.leak])


class Assignment(gym.Env):
    """Gives each of five jobs to a different worker. A mask hides the workers who are taken."""

    observation_space = _unbounded(30)
    action_space = spaces.Discrete(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.pay, self.free = self.np_random.uniform(0, 1000, (5, 5)), np.ones(5, bool)
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        reward, self.free[action] = self.pay[0, action], False
        self.pay = np.vstack([self.pay[1:], np.zeros(5)])
        return self._observe(), reward, not self.free.any(), False, {}

    def action_masks(self) -> Any:
        return self.free | ~self.free.any()

    def expert(self) -> Any:
        orders = itertools.permutations(np.flatnonzero(self.free))
        return max(orders, key=lambda order: self.pay[range(len(order)), order].sum())[0]

    def _observe(self) -> Any:
        return np.concatenate([self.pay.flatten(), self.free])


class Gearbox(gym.Env):
    """Follows a changing speed limit with a gear and a pedal. Each gear pulls in its own range."""

    observation_space = _unbounded(2)
    action_space = spaces.Dict(gear=spaces.Discrete(4), pedal=spaces.Box(-1, 1, (1,), np.float32))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.speed, self.limit, self.time = 0.0, self.np_random.uniform(10, 120), 0
        return np.array([self.speed, self.limit]), {}

    def step(self, action: Any) -> Any:
        pedal = float(np.clip(action["pedal"][0], -1, 1))
        push = pedal * (self._pull(int(action["gear"])) if pedal > 0 else 8)
        self.speed = max(0, 0.98 * self.speed + push)
        reward, self.time = -abs(self.speed - self.limit), self.time + 1
        if not self.time % 50:
            self.limit = self.np_random.uniform(10, 120)
        return np.array([self.speed, self.limit]), reward, False, self.time == 200, {}

    def expert(self) -> Any:
        gear, lacking = max(range(4), key=self._pull), self.limit - 0.98 * self.speed
        pedal = lacking / (self._pull(gear) if lacking > 0 else 8)
        return {"gear": gear, "pedal": np.clip([pedal], -1, 1)}

    def _pull(self, gear: int) -> float:
        return (8 - gear) * math.exp(-(((self.speed - 10 - 33 * gear) / 25) ** 2))


class Battery(gym.Env):
    """Buys power when it is cheap and sells it when it is dear, for 5,000 quarters of an hour."""

    observation_space = _unbounded(4)
    action_space = spaces.Box(-250, 250, (1,), np.float32)  # kWh

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.charge, self.time = 0.0, 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        bought = float(np.clip(np.clip(action[0], -250, 250), -self.charge, 4000 - self.charge))
        reward = -bought * self.price * (1 if bought > 0 else 0.9)
        self.charge, self.time = self.charge + bought, self.time + 1
        return self._observe(), reward, False, self.time == 5000, {}

    def expert(self) -> Any:
        return np.array([250.0 * (self.price < 0.115) - 250.0 * (self.price > 0.285)])

    def _observe(self) -> Any:
        angle = math.tau * self.time / 96
        self.price = 0.2 + 0.1 * math.sin(angle) + self.np_random.normal(0, 0.01)
        return np.array([self.price, self.charge, math.sin(angle), math.cos(angle)])


class Golf(gym.Env):
    """Has five strokes to get near the hole, each with a club and a force. Only the end pays."""

    observation_space = _unbounded(3)
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 100, (1,), np.float32)])
    REACH = (15, 80, 250)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.left, self.wind, self.strokes = self.np_random.uniform(100, 600), 0.0, 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        reach, force = self.REACH[int(action[0])], float(np.clip(action[1][0], 0, 100))
        flown = reach * (force / 100 * (1 + self.wind) + self.np_random.normal(0, 0.03))
        self.left, self.strokes = abs(self.left - flown), self.strokes + 1
        ended = self.strokes == 5
        return self._observe(), -1e4 * math.log1p(self.left) * ended, ended, False, {}

    def expert(self) -> Any:
        needed = self.left / (1 + self.wind)
        club = next((club for club, reach in enumerate(self.REACH) if reach >= needed), 2)
        return club, np.clip([100 * needed / self.REACH[club]], 0, 100)

    def _observe(self) -> Any:
        self.wind = self.np_random.uniform(-0.2, 0.2)
        return np.array([self.left, self.wind, self.strokes])


class Warehouse(gym.Env):
    """Orders stock that comes four days later, for 5,000 days. Demand follows the week."""

    observation_space = _unbounded(7)
    action_space = spaces.Box(0, 3000, (1,), np.float32)  # units

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.coming, self.day = 1000.0, [0.0] * 4, 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        ordered = float(np.clip(action[0], 0, 3000))
        self.stock = min(2e4, self.stock + self.coming.pop(0))
        self.coming.append(ordered)
        sold = min(self.stock, self._demand(self.day) * self.np_random.uniform(0.8, 1.2))
        self.stock, self.day = self.stock - sold, self.day + 1
        reward = 10 * sold - 6 * ordered - 0.2 * self.stock
        return self._observe(), reward, False, self.day == 5000, {}

    def expert(self) -> Any:
        needed = sum(map(self._demand, range(self.day, self.day + 5))) + 300
        return np.clip([needed - self.stock - sum(self.coming)], 0, 3000)

    def _demand(self, day: int) -> float:
        return 1000 + 600 * math.sin(math.tau * day / 7)

    def _observe(self) -> Any:
        angle = math.tau * self.day / 7
        return np.array([self.stock, *self.coming, math.sin(angle), math.cos(angle)])


class Drone(gym.Env):
    """Flies to a point against a wind, with a thrust in two directions and a brake."""

    observation_space = _unbounded(6)
    action_space = spaces.Dict(
        brake=spaces.Discrete(2), thrust=spaces.Box(-40, 40, (2,), np.float32)
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(-5e4, 5e4, 2)  # millimetres
        self.speed, self.wind, self.time = np.zeros(2), self.np_random.uniform(-10, 10, 2), 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        force = np.clip(action["thrust"], -40, 40) + self.wind
        self.speed = self.speed * (0.6 if action["brake"] else 0.98) + 5 * force
        self.offset, self.time = self.offset + self.speed, self.time + 1
        reward = 1e-3 / (1 + np.linalg.norm(self.offset) / 2000)
        return self._observe(), reward, False, self.time == 100, {}

    def expert(self) -> Any:
        wanted = -0.3 * self.offset
        brake = bool(wanted @ self.speed < self.speed @ self.speed)
        thrust = (wanted - self.speed * (0.6 if brake else 0.98)) / 5 - self.wind
        return {"brake": int(brake), "thrust": np.clip(thrust, -40, 40)}

    def _observe(self) -> Any:
        return np.concatenate([self.offset, self.speed, self.wind])


class Dispatch(gym.Env):
    """Sends 5,000 jobs to four machines of different speeds. A mask hides those that are down."""

    observation_space = _unbounded(9)
    action_space = spaces.Discrete(4)
    SPEEDS = np.array([1e8, 2e8, 3e8, 6e8])  # operations in a step

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.backlog, self.time = np.zeros(4), 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self.backlog[action] = min(2e10, self.backlog[action] + self.job)
        wait, self.time = self.backlog[action] / self.SPEEDS[action], self.time + 1
        self.backlog = np.maximum(0, self.backlog - self.SPEEDS)
        return self._observe(), -math.log1p(wait), False, self.time == 5000, {}

    def action_masks(self) -> Any:
        return self.up

    def expert(self) -> Any:
        return np.where(self.up, (self.backlog + self.job) / self.SPEEDS, np.inf).argmin()

    def _observe(self) -> Any:
        self.job, self.up = self.np_random.uniform(1e8, 1.7e9), np.ones(4, bool)
        self.up[self.np_random.integers(4)] = False
        return np.array([self.job, *self.backlog, *self.up])


class Furnace(gym.Env):
    """Heats and stirs a batch for 40 minutes. Only the end pays, by how near it is to the order."""

    observation_space = _unbounded(5)
    action_space = spaces.Box(np.float32([0, 0]), np.float32([8e5, 120]))  # watts; turns a minute

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.batch, self.time = np.array([300.0, 0.0]), 0  # kelvins; the share that is mixed
        self.order = self.np_random.uniform([500, 0.1], [1500, 0.9])
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        power, turns = np.clip(action, self.action_space.low, self.action_space.high)
        self.batch += [power / 8e3 - 0.05 * (self.batch[0] - 300), turns / 4000]
        self.time += 1
        miss, ended = np.abs(self.batch - self.order) @ [1e-3, 1], self.time == 40
        return self._observe(), 2e5 * math.exp(-3 * miss) * ended, ended, False, {}

    def expert(self) -> Any:
        heat, mixing = self.order - self.batch
        return np.array([8e3 * (heat + 0.05 * (self.batch[0] - 300)), 4000 * mixing])

    def _observe(self) -> Any:
        return np.array([*self.batch, *self.order, self.time])


class Blackjack(BlackjackEnv):
    def __init__(self) -> None:
        super().__init__(sab=True)

    def expert(self) -> Any:
        """Plays as in Sutton and Barto (2018), figure 5.2."""
        total, shown, soft = self._get_obs()
        if soft:
            return int(total < (18 if 2 <= shown <= 8 else 19))
        return int(total < (13 if shown in (2, 3) else 12 if 4 <= shown <= 6 else 17))


class Catch(gym.Env):
    """Moves a paddle under a falling ball, from a colour picture of 16×16 with random scenery."""

    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.scenery = self.np_random.integers(0, 60, (16, 16, 3), np.uint8)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(16)), 8
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self.row, self.paddle = self.row + 1, min(14, max(1, self.paddle + int(action) - 1))
        landed = self.row == 15
        reward = float(landed and abs(self.paddle - self.column) <= 1)
        return self._observe(), reward, landed, False, {}

    def expert(self) -> Any:
        return 1 + np.sign(self.column - self.paddle)

    def _observe(self) -> Any:
        picture = self.scenery.copy()
        picture[15, self.paddle - 1 : self.paddle + 2] = 0, 255, 0
        picture[self.row, self.column] = 255, 255, 255
        return picture


def windy_lander() -> gym.Env:
    return gym.make("LunarLander-v3", enable_wind=True)


def windy_continuous_lander() -> gym.Env:
    return gym.make("LunarLanderContinuous-v3", enable_wind=True)


def without_velocities() -> gym.Env:
    """CartPole with only the cart's position and the pole's angle."""
    env = gym.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], spaces.Box(-high, high))
