"""Atari reports whole games, and takes wrappers."""

from contextlib import closing

import numpy as np
import pytest

from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_common.data.steps import FIRST, TERMINATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from support.env_play import play


@pytest.mark.parametrize("episodic_life", [False, True])
def test_atari_reports_whole_games_unclipped(episodic_life):
    spec = EnvSpec("ALE/SpaceInvaders-v5", {"episodic_life": episodic_life})
    with closing(EnvPool(spec, 1)) as pool:
        (envs,) = pool.batches(1)
        envs.reset(0)
        steps = []
        while not (ended := envs.episodes.take()).returns:
            steps.append(envs.step({"action": np.ones(1, np.int64)}))
            assert len(steps) < 5000
    assert {step.reward[0] for step in steps} == {0, 1}
    assert ended.returns[0] >= 5 * sum(step.reward[0] for step in steps)
    assert ended.lengths == [sum(step.kind[0] != FIRST for step in steps)]
    assert sum(step.kind[0] == TERMINATED for step in steps) == (3 if episodic_life else 1)


def test_atari_reports_whole_games_under_life_loss_info():
    games = []
    for kwargs in ({}, {"life_loss_info": True}):
        with closing(EnvPool(EnvSpec("ALE/Breakout-v5", kwargs), 1)) as pool:
            (envs,) = pool.batches(1)
            kinds = [envs.reset(0).kind[0]]
            while not (ended := envs.episodes.take()).returns:
                kinds.append(envs.step({"action": np.ones(1, np.int64)}).kind[0])
        games.append((ended.returns, ended.lengths))
    assert games[0] == games[1]
    assert kinds.count(TERMINATED) == kinds.count(FIRST) == 5


def test_atari_runs_as_plain_envs_under_observation_wrappers():
    wrappers = ["odd_envs:Cropped", "grey", {"resize": [42, 42]}, {"frame_stack": 2}]
    spec = EnvSpec("ALE/Pong-v5", {"repeat_action_probability": 0}, wrappers, 20)
    assert check_env(spec)[""].observation[0].seen_shape == (2, 42, 42)
    assert play(spec, steps=25)[1].lengths == [20, 20]
    with pytest.raises(UsageError, match=r"env\.kwargs\.episodic_life is an option of Atari's vec"):
        check_env(EnvSpec("ALE/Pong-v5", {"episodic_life": True}, ["grey"]))
