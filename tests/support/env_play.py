"""Steps envs without a policy."""

from contextlib import closing

import numpy as np

from rollcast_actor.pool.env_pool import EnvPool


def play(spec, count=2, steps=60, seed=0):
    """Returns the rewards that would be trained on, and the episodes that would be reported."""
    with closing(EnvPool(spec, count)) as pool:
        (envs,) = pool.batches(1)
        envs.reset_groups(seed)
        action = {0: {leaf.name: leaf.zeros(envs.count) for leaf in envs.spaces.action}}
        rewards = [envs.step_groups(action)[0].reward for _ in range(steps)]
        return np.concatenate(rewards), envs.episodes.take()
