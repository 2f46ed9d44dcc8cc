"""The adapters that docs/extending.md shows work without any code of Rollcast's in them."""

from contextlib import closing

import numpy as np
import pytest

from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout.evaluation import play_episodes
from rollcast_common.envs.spec import EnvSpec
from support.paths import EXAMPLES


def towards_the_dock(steps):
    rows = {group: step.observation["observation"] for group, step in steps.items()}
    return {group: {"action": (x[:, 1] > x[:, 0]).astype(np.int64)} for group, x in rows.items()}


class FrameCounter:
    frames = 0

    def __call__(self, envs):
        self.frames += 1


@pytest.mark.parametrize("adapter", ["OneRobot", "Fleet"])
def test_the_right_moves_dock_every_robot_and_a_viewer_sees_each_step(adapter):
    viewer = FrameCounter()
    with closing(EnvPool(EnvSpec(f"{EXAMPLES}/simulator.py:{adapter}"), 1, spawn=False)) as pool:
        (envs,) = pool.batches(1)
        played = play_episodes(envs, towards_the_dock, 8, 0, max_steps=100, viewers=[viewer])
    assert len(set(played.lengths)) > 1 and max(played.lengths) <= 9
    assert min(played.returns) >= 1 - 8 * 0.02 - 1e-9
    assert viewer.frames == sum(played.lengths)
