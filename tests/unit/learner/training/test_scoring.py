"""The score of an evaluation in which several policies play."""

import math

import pytest

from rollcast_common.data.steps import Episodes
from rollcast_learner.app.config.root import Config
from rollcast_learner.training.scoring import score


def test_a_nan_reward_of_one_agent_is_not_scored_as_zero():
    played = Episodes([2, math.nan], [1, 1], agent_types={"a": [1, math.nan], "b": [3, 9]})
    returns, by_policy = score(played, Config(policies={"a": {}, "b": {}}))
    assert returns == pytest.approx([2, math.nan], nan_ok=True)
    assert by_policy == {"a": 1, "b": 3}
