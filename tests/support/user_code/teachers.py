"""Functions that play the toy envs, in place of a trained policy."""

import numpy as np


def perfect(observation, env):
    """Plays `Match` and its subclasses."""
    env = env.unwrapped
    if hasattr(env, "wanted"):
        return env.wanted[env.cue]
    return np.float32([125 + 50 * env.cue]) if env.action_space.shape else env.cue


def contrary(observation):
    return int(observation[0] < 0)


class Remembers:
    """Plays `Recall` from its observations alone."""

    cue = None

    def __call__(self, observation):
        self.cue = int(observation[0] > 0) if self.cue is None else self.cue
        return self.cue
