"""Observations, rewards and actions between an env and the actor, and the built-in wrappers."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.adapters.vector import VectorEnvBatch
from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.envs.spaces import row_reader
from rollcast_actor.envs.wrappers import wrap
from rollcast_actor.pool.env_pool import EnvPool
from rollcast_common.data.gym_spaces import find_leaves
from rollcast_common.data.steps import FIRST, TERMINATED, TRUNCATED
from rollcast_common.envs.spec import EnvSpec, parse_wrappers
from rollcast_common.errors import BadValueError, UsageError
from support.cases import cases
from support.env_play import play
from toy_envs import Scripted, box

ZERO = {"action": np.zeros(1, np.int64)}


def started(env, *wrappers):
    envs = PlainEnvBatch([wrap(env, parse_wrappers(wrappers))], "Scripted-v0")
    return envs, envs.reset(0)


def test_loose_values_are_cast_and_keys_may_come_in_any_order():
    space = spaces.Dict({"a": box(0, 9, (2,)), "b": box(0, 9)})
    loose = [
        {"a": np.zeros(2), "b": [0]},
        {"b": 3.0, "a": [1, 2]},
        {"a": np.array([1.0, 2]), "b": [3]},
    ]
    envs, _ = started(Scripted(space, loose, [np.array([0.5]), np.float64(0.5)]))
    for _ in range(2):
        step = envs.step(ZERO)
        assert [(n, r.dtype, r.tolist()) for n, r in step.observation.items()] == [
            ("observation/a", np.float32, [[1, 2]]),
            ("observation/b", np.float32, [[3]]),
        ]
        assert (step.reward.dtype, step.reward.tolist()) == (np.float32, [0.5])


@cases(
    ("observation", "reward", "message"),
    {
        "wrong shape": (1.0, 0, r"observation should have shape \(2,\), but has shape \(\)"),
        "no observation": (None, 0, "should be float32, but is None"),
        "no reward": ([0, 0], None, "a reward should be one number, but is None"),
        "two rewards": ([0, 0], [1, 2], "a reward should be one number"),
    },
)
def test_bad_values_are_named(observation, reward, message):
    envs, _ = started(Scripted(box(0, 1, (2,)), [[0, 0], observation], [reward]))
    with pytest.raises(BadValueError, match=message):
        envs.step(ZERO)


def test_a_bad_reward_under_a_wrapper_is_named_and_not_taken_for_a_crash():
    def make(_=None):
        return wrap(Scripted(box(0, 1), [[0], [0]], [None]), parse_wrappers([{"frame_skip": 2}]))

    envs = PlainEnvBatch([make()], restarts=RestartPolicy(5), rebuild=make)
    envs.reset(0)
    with pytest.raises(BadValueError, match="a reward should be one number, but is None"):
        envs.step(ZERO)


def test_each_env_gets_an_action_of_its_own_that_it_may_write_to():
    parts = [spaces.Discrete(3, start=-1), box(0, 1, ()), spaces.MultiBinary((2, 2))]
    space = spaces.Dict({"a": spaces.Tuple(parts), "b": box(0, 1, (2,))})
    leaves = {leaf.name: leaf.zeros(2) for leaf, _ in find_leaves(space, "action")}
    for action in row_reader(space)(leaves):
        assert space.contains(action)
        for array in (*action["a"][1:], action["b"]):
            array[...] = 1
    assert not any(rows.any() for rows in leaves.values())


@cases(
    "odd",
    {
        "text": spaces.Text(5),
        "sequence": spaces.Sequence(spaces.Discrete(2)),
        "graph": spaces.Graph(box(0, 1), None),
    },
)
def test_a_space_without_a_shape_says_how_to_drop_it(odd):
    space = spaces.Dict({"seen": spaces.Dict({"note": odd, "x": box(0, 1)})})
    env = Scripted(space, [{"seen": {"note": "hi", "x": [1]}}])
    with pytest.raises(
        UsageError, match=r"observation/seen/note is a .*\[\{drop: \[seen/note\]\}\]"
    ):
        started(env)
    assert started(env, {"drop": ["seen/note"]})[1].observation == {"observation/seen/x": 1}


def test_masks_of_hybrid_actions_and_masks_that_forbid_everything():
    action = spaces.Dict(
        {"a": spaces.Discrete(2), "b": box(0, 1), "c": spaces.MultiDiscrete([2, 3])}
    )
    mask = {"c": (np.int8([0, 0]), np.int8([0, 1, 1])), "a": [1, 0]}
    _, step = started(Scripted(box(0, 1), [[0]], infos=[{"action_mask": mask}], action=action))
    assert step.mask.tolist() == [[1, 0, 0, 0, 0, 1, 1]]


@cases(
    ("wrappers", "rewards"),
    {
        "scale": ([{"scale_reward": 0.5}], [1.5, -1, 0.5, 2]),
        "clip": ([{"clip_reward": [-1, 1]}], [1, -1, 1, 1]),
        "backtracking": (["allow_backtracking"], [3, 0, 0, 3]),
        "frame skip": ([{"frame_skip": 3}], [2, 4]),
        "three wrappers": (
            [{"frame_skip": 2}, {"clip_reward": [0, 2]}, {"toy_envs:Bonus": {"amount": 10}}],
            [11, 12],
        ),
    },
)
def test_wrappers_change_the_rewards_but_not_the_reported_return(wrappers, rewards):
    envs, _ = started(Scripted(box(0, 9), [[t] for t in range(5)], [3, -2, 1, 4]), *wrappers)
    for _ in range(2):
        steps = [envs.step(ZERO) for _ in rewards]
        assert [step.reward[0] for step in steps] == rewards
        assert (steps[-1].kind[0], steps[-1].observation["observation"][0, 0]) == (TERMINATED, 4)
        ended = envs.episodes.take()
        assert (ended.returns, ended.lengths) == ([6], [len(rewards)])
        assert envs.step(ZERO).kind[0] == FIRST


def test_the_wrappers_for_images_buttons_and_a_time_limit_combine():
    picture = np.zeros((8, 6, 3), np.uint8)
    picture[4:, :, 1] = 200
    env = Scripted(box(0, 255, (8, 6, 3), np.uint8), [picture] * 9, action=spaces.MultiBinary(3))
    env.buttons = ["B", None, "LEFT"]
    envs, step = started(
        env, {"resize": [2, 3]}, "grey", {"buttons": [["LEFT", "B"], []]}, {"horizon": 1}
    )
    assert step.observation["observation"].tolist() == [[[0] * 3, [143] * 3]]
    assert envs.step(ZERO).kind[0] == TRUNCATED
    assert env.actions[0].tolist() == [1, 0, 1]
    with pytest.raises(UsageError, match="no button 'UP'"):
        started(env, {"buttons": [["UP"]]})


def test_a_native_vector_env_keeps_its_form_under_reward_wrappers_and_stacking():
    spec = EnvSpec("CartPole-v1", wrappers=[{"scale_reward": 0.5}, {"frame_stack": 3}])
    with closing(EnvPool(spec, 1)) as pool:
        (envs,) = pool.batches(1)
        envs.reset(0)
        assert {envs.step(ZERO).reward[0] for _ in range(50)} == {0, 0.5}
        ended = envs.episodes.take()
    assert type(envs).__name__ == "VectorEnvBatch"
    assert envs.spaces.observation[0].seen_shape == (3, 4)
    assert ended.returns == ended.lengths != []


def test_a_vector_envs_info_keeps_a_fraction_that_follows_a_whole_number():
    def make(score):
        return lambda: Scripted(box(0, 1), [[0]] * 3, infos=[{"a": {"score": score}}] * 3)

    envs = VectorEnvBatch(gym.vector.SyncVectorEnv([make(0), make(0.75)]))
    envs.reset(0)
    assert [envs.info(slot, last=False) for slot in (0, 1)] == [
        {"a": {"score": 0}},
        {"a": {"score": 0.75}},
    ]


@cases("after", {"alone": [], "then scaled": [{"scale_reward": 0.5}]})
def test_a_wrapper_may_make_one_reward_of_several(after):
    rewards, ended = play(EnvSpec("odd_envs:Objectives", wrappers=["odd_envs:Weighted", *after]))
    assert set(rewards) == {0, 10.5 if after else 21} and set(ended.returns) == {210}


def test_several_rewards_that_no_wrapper_joins_are_named():
    with pytest.raises(BadValueError, match="a reward should be one number"):
        play(EnvSpec("odd_envs:Objectives", wrappers=[{"toy_envs:Bonus": {"amount": 1}}]))


@pytest.mark.parametrize("what", ["reward", "observation"])
def test_a_tensor_with_a_gradient_is_named(what):
    tensor = torch.ones(1, requires_grad=True) * 2
    seen, earned = (tensor, 0) if what == "observation" else ([0], tensor)
    envs = PlainEnvBatch([Scripted(box(0, 9), [[0], seen], [earned])])
    envs.reset(0)
    with pytest.raises(BadValueError, match=f"{what} should be .* a tensor with a gradient"):
        envs.step({"action": np.zeros(1, np.int64)})
