"""Envs that wait, compute, stall or share state, for actors that size themselves."""

import atexit
import itertools
import mmap
import os
import random
import socket
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from faulty import FAULTS, fires
from toy_envs import Counter, box


def compute(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


class Timed(Counter):
    """A `Counter` with costs. Its waits begin once it has made `after` steps."""

    def __init__(self, wait=0.0, work=0.0, reset_wait=0.0, after=0, megabytes=0):
        self.wait, self.work, self.reset_wait, self.calm = wait, work, reset_wait, after
        # Fresh pages, since `malloc` might reuse memory that the process already holds.
        self.ballast = mmap.mmap(-1, (megabytes << 20) + 1, flags=mmap.MAP_PRIVATE)
        np.frombuffer(self.ballast, np.uint8).fill(1)

    def reset(self, **options):
        if self.reset_wait:
            time.sleep(self.reset_wait)
        return super().reset(**options)

    def step(self, action):
        self.calm -= 1
        if self.wait and self.calm < 0:
            time.sleep(self.wait)
        compute(self.work)
        return super().step(action)


_scratch = {}


class Unsafe(Counter):
    """Keeps its action in a global while it waits, and may be used only by its own thread."""

    def __init__(self):
        self.thread = threading.get_ident()

    def step(self, action):
        _scratch["action"] = action
        time.sleep(0.002 + 0.004 * random.random())
        assert threading.get_ident() == self.thread
        return super().step(_scratch.pop("action"))


class Gated(Counter):
    """The env whose seed is 0 does not return from `where` until the file `open` exists."""

    def __init__(self, where):
        self.where = where

    def pass_gate(self, where):
        while (where, self.seed) == (self.where, 0) and not Path("open").exists():
            time.sleep(0.01)

    def reset(self, *, seed=None, options=None):
        if seed is None:
            self.pass_gate("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.pass_gate("step")
        return super().step(action)


class Breaks(Counter):
    """The env whose seed is 0 fails in its second episode. Each build and close leaves a file."""

    def __init__(self, fault=None, slow_close=False):
        self.fault, self.slow_close = fault, slow_close
        Path(f"opened-{os.getpid()}").touch()
        atexit.register(Path(f"exited-{os.getpid()}").touch)

    def step(self, action):
        if self.fault and (self.seed, self.episode, self.t) == (0, 1, 1) and fires(self.fault):
            FAULTS[self.fault]()
        return super().step(action)

    def close(self):
        if self.slow_close and self.seed == 1:
            FAULTS["hang"]()
        Path(f"closed-{os.getpid()}").touch()


class MaskedInInfo(gym.Env):
    """Its one-step episodes allow only the lesson's `choice`, and end with no mask."""

    observation_space = box(0, 1)

    def __init__(self, nested=False):
        self.nested = nested
        parts = {"a": spaces.Discrete(3), "b": spaces.Discrete(2)}
        self.action_space = spaces.Dict(parts) if nested else parts["a"]

    def reset(self, *, seed=None, options=None):
        flags = np.arange(3) == options["choice"]
        mask = {"a": flags, "b": np.array([0, 1])} if self.nested else flags
        return np.zeros(1, np.float32), {"action_mask": mask}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, True, False, {}


class Scored(Counter):
    """`score` is the integer 0 in envs with an even seed. `info` cannot be pickled."""

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"score": 0.75 if self.seed % 2 else 0, "lock": threading.Lock()}


class ReadsEnv:
    def on_episode_end(self, episode):
        return {"seed": episode.env.unwrapped.seed}


class Drawing(Counter):
    """Pays what numpy's global generator draws."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.random(), *rest


class NumbersItsPorts(Timed):
    """Takes the next port of a global counter, so two processes would ask for the same."""

    offsets = itertools.count()

    def __init__(self, ports):
        super().__init__(wait=0.005)
        self.listener = socket.create_server(("127.0.0.1", ports[next(self.offsets)]))

    def close(self):
        self.listener.close()


class Licensed(Counter):
    """A process may build 20 of them."""

    built = itertools.count(1)

    def __init__(self):
        if next(self.built) > 20:
            raise OSError("all 20 licences are in use")


class Strict(gym.Env):
    """Raises for an action that is out of bounds or that its mask forbids."""

    observation_space = box(0, 1)
    action_space = spaces.Tuple([spaces.Discrete(5, start=2), box(3, 4, (2,)), spaces.Discrete(2)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), self.offer()

    def offer(self):
        self.allowed = self.np_random.integers(5)
        return {"action_mask": np.array([*(np.arange(5) == self.allowed), 0, 1], bool)}

    def step(self, action):
        assert action in self.action_space and (action[0], action[2]) == (self.allowed + 2, 1)
        return np.zeros(1, np.float32), 0.0, False, False, self.offer()


def waiting_vector(num_envs, wait=0.02):
    """A vector env whose step waits as long at any size, and which notes each size it is given."""

    class Waiting(gym.vector.VectorWrapper):
        def step(self, actions):
            time.sleep(wait) if wait else compute(0.002)
            return self.env.step(actions)

    with Path("sizes").open("a") as file:
        print(num_envs, file=file)
    return Waiting(gym.make_vec("CartPole-v1", num_envs))


def jittery():
    """CartPole, at a pace that differs between processes, steps and runs."""

    dice = random.Random()  # Not the global generator, which follows the run's seed.

    class Jitter(gym.Wrapper):
        def step(self, action):
            if dice.random() < 0.002:
                time.sleep(dice.uniform(0, 0.01) * (1 + os.getpid() % 3))
            return self.env.step(action)

    return Jitter(gym.make("CartPole-v1"))


def paid_by_lesson():
    """Pays the lesson's wage, so that the step at which a lesson arrives shows in the weights."""

    class Wage(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.wage = options["wage"]
            return self.env.reset(seed=seed)

        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, self.wage, *rest

    return Wage(gym.wrappers.TimeLimit(jittery(), 2))
