"""A lesson's parameters reach the envs at their next reset."""

import numpy as np
import pytest

import rollcast
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec


@pytest.mark.parametrize("vectorize", ["auto", "subprocess"])
def test_an_episode_has_the_parameters_and_the_revision_of_its_start(vectorize):
    curriculum = CurrentLesson(Lesson(7, {"low": 0.01, "high": 0.01}))
    pool = EnvPool(EnvSpec("CartPole-v1", vectorize=vectorize), 1, curriculum=curriculum)
    (envs,) = pool.batches(1)
    starts = [envs.reset(0).observation["observation"][0, 0]]
    curriculum.lesson = Lesson(8, {"low": 0.02, "high": 0.02})
    while len(starts) < 3:
        step = envs.step({"action": np.zeros(1, np.int64)})
        starts += list(step.observation["observation"][step.kind == 1, 0])
    pool.close()
    assert starts == pytest.approx([0.01, 0.02, 0.02]) and envs.episodes.take().lessons == [7, 8]


def test_a_vector_env_that_resets_itself_is_refused():
    with pytest.raises(rollcast.UsageError, match="parameters cannot reach"):
        EnvPool(EnvSpec("ALE/Pong-v5"), 1, curriculum=CurrentLesson(Lesson(0, {"x": 1}))).batches(1)
