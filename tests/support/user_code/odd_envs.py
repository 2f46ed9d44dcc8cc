"""Envs with the habits of users' own: masks by method, global randomness, slow closing."""

import os
import random
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from toy_envs import Match, box


class AsksByMethod(Match):
    """Only the action that matches the cue is allowed, and `action_masks()` says so."""

    def action_masks(self):
        return [self.cue == 0, self.cue == 1]

    def step(self, action):
        assert action == self.cue, "a forbidden action"
        return super().step(action)


def asking_vector(num_envs, mode):
    return gym.vector.SyncVectorEnv([AsksByMethod] * num_envs, autoreset_mode=mode)


class NoMaskAtTheEnd(gym.Env):
    """Episodes of `length` steps. The reset's mask allows action 1 alone, and later ones 0."""

    observation_space = box(0, 1)

    def __init__(self, length, nested):
        self.length, self.nested = length, nested
        move = spaces.Discrete(2)
        self.action_space = spaces.Dict({"move": move}) if nested else move

    def info(self, flags):
        return {"action_mask": {"move": np.int8(flags)} if self.nested else np.int8(flags)}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), self.info([0, 1])

    def step(self, action):
        self.t += 1
        ended = self.t == self.length
        return np.zeros(1, np.float32), 0.0, ended, False, {} if ended else self.info([1, 0])


class NothingToThrow(Match):
    """The second part of the action never has an allowed choice, and would be paid for."""

    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])

    def score(self, action):
        return float(action[0] == self.cue) + action[1]

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": ([1, 1], [0, 0, 0])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": ([1, 1], [0, 0, 0])}


class Dice(gym.Env):
    """Draws from every generator that `reset` does not seed, and notes its first draws."""

    observation_space = box(-9, 9, (4,))

    def __init__(self):
        self.action_space = spaces.Discrete(5)
        self.bias = np.random.normal()

    def roll(self):
        draws = [np.random.normal(), random.random(), self.action_space.sample(), self.bias]
        return np.array(draws, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seen = self.roll()
        if seed is not None:
            with Path("first_draws").open("a") as file:
                print(seed, *seen[:2], file=file)
        return seen, {}

    def step(self, action):
        seen = self.roll()
        return seen, action * float(seen[0]), seen[1] < 0.1, False, {}


class Seeding(gym.Env):
    """Starts at a random place, drawn in one of several right and wrong ways."""

    observation_space, action_space = box(0, 1), spaces.Discrete(2)

    def __init__(self, way):
        self.way = way
        if way in ("fixed when built", "fixed map", "from entropy"):
            self.own = np.random.default_rng(None if way == "from entropy" else 7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0 if self.way == "fixed in reset" else seed)
        if self.way == "own in reset":
            self.own = random.Random(3)
        if self.way == "global in reset":
            np.random.seed(3)
        return np.float32([0.5 if self.way == "fixed map" else self.draw()]), {}

    def draw(self):
        if self.way in ("fixed when built", "from entropy", "own in reset"):
            return self.own.random()
        if self.way.startswith("global"):
            return np.random.random()
        return 0.5 if self.way == "no chance" else self.np_random.random()

    def step(self, action):
        return np.float32([self.draw()]), 0.0, False, False, {}


class Lingering(Match):
    """Leaves a file while it is open. An actor's env number `stuck` never closes."""

    made = 0

    def __init__(self, seconds=0.0, stuck=None):
        super().__init__()
        self.number, Lingering.made = Lingering.made, Lingering.made + 1
        in_actor = "_ROLLCAST_ACTOR" in os.environ
        self.seconds, self.stuck = seconds * in_actor, stuck if in_actor else None
        self.file = Path(f"open-{os.getpid()}-{self.number}")
        self.file.touch()

    def close(self):
        if self.number == self.stuck:
            threading.Event().wait()
        time.sleep(self.seconds)
        self.file.unlink()


class CountsFromOne(Match):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({"room": spaces.Discrete(2)})

    def show(self):
        return {"room": self.cue + 1}


class DiesEarly(Match):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 40:
            os._exit(7)
        return super().step(action)


class Objectives(Match):
    """Pays for two objectives at once."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([1.0, 2.0]), *rest


class Weighted(gym.RewardWrapper):
    def reward(self, reward):
        return reward @ [1, 10]


class Cropped(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = box(0, 255, (160, 160, 3), np.uint8)

    def observation(self, observation):
        return observation[34:194]


def normalizing(what, form):
    """CartPole, whose true return is its length, under one of Gymnasium's normalising wrappers."""
    name = f"Normalize{what}"

    def one():
        return getattr(gym.wrappers, name)(gym.make("CartPole-v1"))

    if form == "vector":
        return getattr(gym.wrappers.vector, name)(gym.make_vec("CartPole-v1", 2, "sync"))
    if form == "members":
        return gym.vector.SyncVectorEnv([one, one])
    env = one()
    env.update_running_mean = form != "frozen"
    return gym.wrappers.TimeLimit(env, 500)


class Folding(AECEnv):
    """A bet of two players. Action 0 folds and loses 1; if both stay in, a coin decides about 2."""

    def __init__(self, must_fold=0.0):
        super().__init__()
        self.possible_agents, self.metadata, self.must_fold = ["a", "b"], {}, must_fold
        self.seen, self.choice = box(0, 1), spaces.Discrete(2)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choice

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.chance = np.random.default_rng(seed)
        self.agents, self.agent_selection = ["a", "b"], "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        may_stay = self.chance.random() >= self.must_fold
        self.infos = {"a": {"action_mask": [1, may_stay]}, "b": {"action_mask": [1, 1]}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.agent_selection = other = "b" if mover == "a" else "a"
        if action == 0 or mover == "b":
            won = -1 if action == 0 else self.chance.choice([-2, 2])
            self.rewards = {mover: won, other: -won}
            self.terminations = dict.fromkeys("ab", True)


def seeding_vector(num_envs, way):
    return gym.vector.SyncVectorEnv([lambda: Seeding(way)] * num_envs)


def dated_cartpole():
    """Has all that 0.1.0 took or ignored: running statistics, a mask method and a late mask."""

    class Masking(gym.Wrapper):
        def action_masks(self):
            return [True, False]

        def step(self, action):
            return *self.env.step(action)[:4], {"action_mask": [True, False]}

    env = gym.make("CartPole-v1")
    normalized = Masking(gym.wrappers.NormalizeObservation(env))
    normalized.observation_space = env.observation_space
    return normalized
