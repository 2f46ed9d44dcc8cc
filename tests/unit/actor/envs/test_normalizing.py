"""Envs that come with Gymnasium's normalising wrappers."""

import pytest

from rollcast_actor.pool.env_pool import check_env
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from support.cases import cases
from support.env_play import play


@cases(
    "spec",
    {
        **{
            form: EnvSpec("odd_envs:normalizing", {"what": "Observation", "form": form})
            for form in ("plain", "vector", "members")
        },
        "named in the config": EnvSpec(
            "CartPole-v1", wrappers=["gymnasium.wrappers:NormalizeObservation"]
        ),
    },
)
def test_statistics_that_evaluation_would_lack_are_refused(spec):
    with pytest.raises(UsageError, match=r"NormalizeObservation.*model\.normalize_observations"):
        check_env(spec)


def test_frozen_statistics_are_the_same_everywhere_and_allowed():
    assert check_env(EnvSpec("odd_envs:normalizing", {"what": "Observation", "form": "frozen"}))


@cases(
    "spec",
    {
        "plain": EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "plain"}),
        "under a wrapper": EnvSpec(
            "odd_envs:normalizing", {"what": "Reward", "form": "plain"}, [{"horizon": 5}]
        ),
        "vector": EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "vector"}),
        "named in the config": EnvSpec(
            "CartPole-v1", wrappers=["gymnasium.wrappers:NormalizeReward"]
        ),
    },
)
def test_normalised_rewards_are_trained_on_and_true_returns_reported(spec):
    rewards, ended = play(spec)
    assert len(set(rewards)) > 20
    assert ended.returns == ended.lengths != []


def test_normalised_rewards_inside_a_vector_env_are_refused():
    with pytest.raises(UsageError, match="NormalizeReward, which hides their true returns"):
        check_env(EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "members"}))
