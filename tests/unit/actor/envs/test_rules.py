"""Under `env.legacy`, envs are treated as they were when Rollcast 0.1.0 trained on them."""

import numpy as np
from gymnasium import spaces

from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.envs.masks import MaskReader
from rollcast_actor.pool.env_pool import check_env
from rollcast_common.envs.spec import EnvSpec
from support.cases import cases
from support.env_play import play
from toy_envs import Scripted, box

FORMS = {form: form for form in ("plain", "vector")}


def test_a_flat_mask_follows_the_order_of_the_space_and_an_unknown_key_is_ignored():
    action = spaces.Dict({"move": spaces.Discrete(3), "attack": spaces.Discrete(2)})
    reader = MaskReader(action, legacy=True)
    assert reader.read([1, 0, 0, 1, 0]).tolist() == [True, False, False, True, False]
    assert reader.read({"moves": [1, 0, 0]}).all()


def test_a_mask_that_the_first_reset_lacked_is_ignored():
    infos = [{}, {"action_mask": [1, 0]}, {}]
    envs = PlainEnvBatch([Scripted(box(0, 1), [[0]] * 3, infos=infos)], legacy=True)
    envs.reset(0)
    assert envs.step({"action": np.zeros(1, np.int64)}).mask is None


@cases(
    ("env", "kwargs"),
    {
        "plain": ("odd_envs:AsksByMethod", {}),
        "vector": ("odd_envs:asking_vector", {"mode": "NextStep"}),
    },
)
def test_a_mask_method_is_not_called(env, kwargs):
    assert check_env(EnvSpec(env, kwargs))[""].masked
    assert not check_env(EnvSpec(env, kwargs, legacy=True))[""].masked


@cases("form", FORMS)
def test_normalised_observations_are_allowed(form):
    kwargs = {"what": "Observation", "form": form}
    assert check_env(EnvSpec("odd_envs:normalizing", kwargs, legacy=True))


@cases("form", FORMS)
def test_normalised_returns_are_reported(form):
    _, ended = play(EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": form}, legacy=True))
    assert ended.returns and ended.returns != ended.lengths
