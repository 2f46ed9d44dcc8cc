"""The user's metrics of each episode, from `info` keys and from callbacks."""

import numpy as np
import pytest

from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.rollout.collector import RunningBatch
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.user_code.callbacks import ACTOR_HOOKS, CallbackRunner
from toy_callbacks import ODD_NAME


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_info_keys_and_callbacks_see_each_episode_whole(mode):
    spec = EnvSpec("toy_callbacks:informative", {"mode": mode})
    (envs,) = EnvPool(spec if mode else EnvSpec("toy_callbacks:Informative"), 3).batches(1)
    keys = {"t": "sum", "twice": "mean", "deep.t": "max", "episode": "min", "rare": "last"}
    hooks = CallbackRunner(["toy_callbacks:Episodic"], ACTOR_HOOKS)
    running = RunningBatch(envs, 0, lambda group: MetricsRecorder(group, keys, hooks))
    for _ in range(80):
        running.step({0: {"action": np.zeros(len(running.latest[0].kind), np.int64)}})
    ended = running.take_episodes(0)
    lengths, metrics = np.array(ended.lengths), ended.metrics
    assert set(lengths) == set(range(1, 8))
    assert metrics["t"] == metrics[ODD_NAME] == ended.returns
    assert metrics["deep.t"] == metrics["length"] == ended.lengths
    assert metrics["twice"] == list(lengths + 1)
    np.testing.assert_equal(metrics["rare"], np.where(lengths == 7, 1, np.nan))
