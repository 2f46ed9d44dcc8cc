"""Tiny envs whose right answers are known. Actors import them as `toy_envs:Name`."""

import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low, high, shape=(1,), dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Counter(gym.Env):
    """Observes [seed, episode, step, last action], and pays the step's number.

    Even episodes terminate and odd ones are truncated, after `length(seed, episode)` steps.
    """

    observation_space = box(-1, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(3)

    @staticmethod
    def length(seed, episode):
        return 1 + int(seed + 3 * episode) % 7

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed, self.episode = seed, -1
        self.episode += 1
        self.t = 0
        return np.array([self.seed, self.episode, 0, -1], np.float64), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.length(self.seed, self.episode)
        odd = self.episode % 2 == 1
        observation = np.array([self.seed, self.episode, self.t, action], np.float64)
        return observation, float(self.t), ended and not odd, ended and odd, {}


def counters(num_envs, mode):
    return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def forty_counters():
    return gym.vector.SyncVectorEnv([Counter] * 40)


class Constant(gym.Env):
    """Reward 1 and the same observation, for five steps."""

    observation_space = box(0, 1)
    action_space = spaces.Discrete(2)

    def __init__(self, terminated=False, truncated=True):
        self.flags = terminated, truncated

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        terminated, truncated = self.flags if self.t == 5 else (False, False)
        return np.ones(1, np.float32), 1.0, terminated, truncated, {}


class Match(gym.Env):
    """Shows one of two cues and pays 1 for the matching action, ten times an episode."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0.0, reward=1.0, step_seconds=0.0):
        self.offset, self.reward, self.step_seconds = offset, reward, step_seconds
        self.observation_space = box(offset - 1, offset + 1)

    def show(self):
        return np.array([self.offset + self.cue - 0.5], np.float32)

    def score(self, action):
        return float(action == self.cue)

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return self.show()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.t += 1
        reward = self.reward * self.score(action)
        return self.observe(), reward, self.t == 10, False, {}


class MatchQuantity(Match):
    """The right action is 125 or 175."""

    action_space = box(100, 200)

    def score(self, action):
        return 1 - abs(float(action[0]) - (125 + 50 * self.cue)) / 50


class MatchImage(Match):
    """The cue is the bright half of a picture."""

    def __init__(self):
        super().__init__()
        self.observation_space = box(0, 255, (36, 36, 1), np.uint8)

    def show(self):
        picture = np.zeros((36, 36, 1), np.uint8)
        picture[18 * self.cue : 18 * self.cue + 18] = 255
        return picture


class Endless(Match):
    def step(self, action):
        return self.observe(), 0.0, False, False, {}


class Crashes(Match):
    def step(self, action):
        raise RuntimeError("the simulator is on fire")


class PaysNaN(Match):
    def score(self, action):
        return float("nan")


class Gated(Match):
    """Its steps wait until the file `go` exists."""

    def step(self, action):
        Path("waiting").touch()
        while not Path("go").exists():
            time.sleep(0.02)
        return super().step(action)


class Recall(Match):
    """Shows the cue at the start alone, and pays for it at each of the ten steps."""

    def observe(self):
        return super().observe() if self.t == 0 else np.zeros(1, np.float32)

    def render(self):
        return np.full((31, 45, 3), 20 * self.t, np.uint8)


IMAGES = [(3, 64, 64), (64, 64, 3), (84, 84), (7, 7, 3), (4, 84, 84, 1)]
SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-1, 5]]),
    "multi binary": spaces.MultiBinary(3),
    "scalar": box(-1, 1, ()),
    "integers": box(-3, 5, (2,), np.int16),
    "doubles": box(0.1, 0.7, (2,), np.float64),
    "far": box(100, 200),
    "half open": spaces.Box(np.float32([-np.inf, 5, -np.inf]), np.float32([-5, np.inf, np.inf])),
    "nested": spaces.Dict(
        {"a/b": spaces.Tuple([spaces.Discrete(2), box(0, 1, (2,))]), "c": spaces.MultiBinary(2)}
    ),
    "flags": box(0, 1, (10, 10, 4), bool),
    **{str(shape): box(0, 255, shape, np.uint8) for shape in IMAGES},
}


class Cue(Match):
    """The cue is one of two samples of any space. It pays for being near one of two actions."""

    def __init__(self, observation=None, action=None):
        super().__init__()
        self.observation_space = SPACES.get(observation, self.observation_space)
        self.action_space = SPACES.get(action, self.action_space)
        self.shown, self.wanted = (self.two(s) for s in (self.observation_space, self.action_space))

    @staticmethod
    def two(space):
        space.seed(0)
        samples = [space.sample() for _ in range(20)]
        return samples[0], max(samples, key=lambda other: Cue.distance(space, samples[0], other))

    @staticmethod
    def distance(space, one, other):
        one, other = (spaces.flatten(space, value).astype(float) for value in (one, other))
        return np.abs(one - other).sum()

    def show(self):
        return self.shown[self.cue]

    def score(self, action):
        near = [self.distance(self.action_space, action, wanted) for wanted in self.wanted]
        return float(near[self.cue] < near[1 - self.cue])


class Masked(Match):
    """One of three actions is forbidden at each step, and taking it raises."""

    action_space = spaces.Discrete(3)

    def __init__(self, where="info"):
        super().__init__()
        self.where = where
        if where == "observation":
            parts = {"cue": self.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)

    def with_mask(self, cue, *rest):
        self.mask = np.int8([1, 1, 1])
        self.mask[self.np_random.choice([1 - self.cue, 2])] = 0
        if self.where == "info":
            return cue, *rest[:-1], {"action_mask": self.mask}
        return {"cue": cue, "action_mask": self.mask}, *rest

    def reset(self, **options):
        return self.with_mask(*super().reset(**options))

    def step(self, action):
        assert self.mask[action], "a forbidden action"
        return self.with_mask(*super().step(action))


def masked_vector(num_envs, mode, where):
    return gym.vector.SyncVectorEnv([lambda: Masked(where)] * num_envs, autoreset_mode=mode)


class Solitary(Match):
    """Prints, starts a process, and allows one instance at a time."""

    taken = False

    def __init__(self):
        assert not Solitary.taken, "one at a time"
        super().__init__()
        Solitary.taken = True
        print("a noisy simulator")
        subprocess.run(["true"], check=True)

    def close(self):
        Solitary.taken = False


class Scripted(gym.Env):
    """Returns the given observations and rewards in turn."""

    def __init__(self, space, observations, rewards=None, infos=None, action=None):
        self.observation_space, self.action_space = space, action or spaces.Discrete(2)
        self.observations, self.infos = observations, infos or [{}] * len(observations)
        self.rewards, self.actions = rewards or [0.0] * len(observations), []

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observations[0], self.infos[0]

    def step(self, action):
        self.t += 1
        self.actions.append(action)
        ended = self.t == len(self.observations) - 1
        return self.observations[self.t], self.rewards[self.t - 1], ended, False, self.infos[self.t]


class Bonus(gym.Wrapper):
    """Like many hand-written wrappers, it makes an `info` of its own."""

    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward + self.amount, terminated, truncated, {}


class ChangesShape(Match):
    steps = 0

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({"arm": spaces.Dict({"angle": box(-1, 1, (2,))})})

    def show(self):
        self.steps += 1
        return {"arm": {"angle": np.zeros(3 if self.steps >= 500 else 2)}}


class Sloppy(Match):
    """Ignores its seed, and leaves its space."""

    def show(self):
        return np.random.default_rng().uniform(5, 6, 1)


class Blinking(gym.Env):
    """A dark picture with one bright pixel, which compresses well."""

    observation_space = spaces.Box(0, 255, (24, 24, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture.flat[bright := self.np_random.integers(picture.size)] = 255
        return picture, float(action), bright < 50, False, {}


class Wages(gym.Env):
    """Pays `wage` on each of `days`, whatever is done."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, wage=1, days=2):
        self.wage, self.days = wage, days

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return 0, {}

    def step(self, action):
        self.day += 1
        return 0, self.wage, self.day == self.days, False, {}


class Noise(gym.Env):
    """Shows random samples of any space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


class NestedCue(Cue):
    def __init__(self):
        super().__init__()
        parts = {"a b": SPACES["nested"]["a/b"], "c": spaces.MultiBinary(2)}
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Dict(parts)
        self.shown, self.wanted = self.two(self.observation_space), self.two(self.action_space)
