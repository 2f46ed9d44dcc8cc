"""Envs and models that fail. Each leaves a file in the working directory when it does."""

import ctypes
import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from toy_envs import Constant, Match, box


def fires(name, times=1):
    """True the first `times` that any process asks."""
    for number in range(times):
        try:
            Path(f"{name}-{number}.fired").touch(exist_ok=False)
        except FileExistsError:
            continue
        return True
    return False


def fired(name):
    return len(list(Path().glob(f"{name}-*.fired")))


def hang_here():
    time.sleep(1000)


def hang_holding_the_gil():
    ctypes.PyDLL(None).sleep(1000)


FAULTS = {
    "raise": lambda: 1 / 0,
    "exit": lambda: os._exit(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "segfault": lambda: ctypes.string_at(0),
    "hang": hang_here,
    "gil": hang_holding_the_gil,
}


class Fails(Match):
    """Each fault in turn strikes once, in the middle of an episode, after `after` steps."""

    def __init__(self, faults, after=205):
        super().__init__()
        self.faults, self.left = faults, after

    def step(self, action):
        self.left -= 1
        for fault in self.faults if self.left == 0 else ():
            if fires(fault):
                FAULTS[fault]()
        return super().step(action)


class Flaky(Constant):
    """Never terminates, so its value is 1 / (1 - γ). It often raises, in `step` and in `reset`."""

    def __init__(self, chance=0.02):
        super().__init__()
        self.chance, self.broken = chance, False

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.perhaps_raise("reset")
        return super().reset()

    def step(self, action):
        self.perhaps_raise("step")
        return super().step(action)

    def perhaps_raise(self, where):
        assert not self.broken, "a broken env was used again"
        if self.np_random.random() < self.chance:
            self.broken = True
            fires(where)
            raise OSError(f"the licence server did not answer in {where}")


def flaky_vector(num_envs):
    return gym.vector.SyncVectorEnv([lambda: Fails(["raise"])] * num_envs)


class CannotReset(Match):
    def reset(self, **options):
        raise RuntimeError("there is no level to load")


class Slow(Match):
    """Takes its time to start, and holds the GIL through each step."""

    def __init__(self, seconds):
        time.sleep(seconds)
        super().__init__()
        self.seconds = seconds

    def step(self, action):
        ctypes.PyDLL(None).usleep(int(self.seconds * 1e6))
        return super().observe(), 1.0, True, False, {}


class Poisoned(Match):
    """Each of its envs sends one of NaN, infinity and 1e30, as rewards and as observations."""

    kinds = itertools.cycle([np.nan, np.inf, 1e30])

    def __init__(self):
        super().__init__()
        self.poison = next(self.kinds)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        poison = self.poison
        return (observation + poison, reward, *rest) if self.t % 2 else (observation, poison, *rest)


class Marathon(Match):
    """One episode lasts until the file `finish` exists. Each build and reset leaves a line."""

    def __init__(self):
        super().__init__()
        self.note("built")

    def reset(self, *, seed=None, options=None):
        self.note(f"reset {seed}")
        return super().reset(seed=seed)

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, 1.0, self.t % 64 == 0 and Path("finish").exists(), False, {}

    def note(self, text):
        with Path("marathon.txt").open("a") as file:
            print(text, file=file)


class Huge(Match):
    """An observation of 5 MiB."""

    def __init__(self):
        super().__init__()
        self.observation_space = box(0, 1, (5 << 18,))

    def show(self):
        return np.full(5 << 18, self.cue, np.float32)


class Parent(Match):
    """Starts a process, and never ends it."""

    def __init__(self):
        super().__init__()
        if "_ROLLCAST_ACTOR" in os.environ and fires(f"child-{os.getpid()}"):
            self.child = subprocess.Popen(["sleep", "1000"])


class HangsInEvaluation(Match):
    """An evaluator is the only one to reset an env with a seed a third time."""

    seeded = 0

    def reset(self, *, seed=None, options=None):
        self.seeded += seed is not None
        if self.seeded == 3 and fires("evaluation"):
            hang_here()
        return super().reset(seed=seed)
