"""Action masks in each form that envs give them, and masks that forbid everything."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import odd_envs
from rollcast_actor.adapters.gymnasium import PlainEnvBatch
from rollcast_actor.adapters.vector import VectorEnvBatch
from rollcast_actor.envs.masks import MaskReader, with_mask_method
from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_common.data.steps import FIRST, MID
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError, UsageError
from support.cases import cases
from toy_envs import Scripted, box

MOVE, ATTACK = spaces.Discrete(3), spaces.Discrete(2)
SORTED = spaces.Dict({"move": MOVE, "attack": ATTACK})
ZERO = {"action": np.zeros(1, np.int64)}


@cases(
    "spec",
    {
        "plain": EnvSpec("odd_envs:AsksByMethod"),
        "wrapped": EnvSpec("odd_envs:AsksByMethod", {}, [{"toy_envs:Bonus": {"amount": 1}}], 7),
        **{
            mode: EnvSpec("odd_envs:asking_vector", {"mode": mode})
            for mode in ("NextStep", "SameStep", "Disabled")
        },
    },
)
def test_a_mask_method_is_used_through_wrappers_and_vectors(spec):
    with closing(EnvPool(spec, 3)) as pool:
        (envs,) = pool.batches(1)
        step = envs.reset(0)
        for _ in range(30):
            acting = step.kind <= MID
            cues = step.observation["observation"][acting, 0] > 0
            assert step.mask[acting].tolist() == [[not cue, cue] for cue in cues]
            step = envs.step({"action": step.mask.argmax(axis=1)})
        assert envs.episodes.take().returns


def test_a_mask_method_for_other_actions_than_the_wrappers_is_refused():
    env = gym.wrappers.TransformAction(odd_envs.AsksByMethod(), lambda a: a % 2, spaces.Discrete(4))
    with pytest.raises(UsageError, match=r"Give that wrapper its own action_masks\(\)"):
        with_mask_method(env, "it")


@cases(
    ("space", "mask", "flags"),
    {
        "nested": (SORTED, {"move": [1, 0, 1], "attack": [1, 0]}, [1, 0, 1, 0, 1]),
        "one part missing": (SORTED, {"move": np.float32([1, 0, 1])}, [1, 1, 1, 0, 1]),
        "ordered dict": (
            spaces.Dict([("move", MOVE), ("attack", ATTACK)]),
            [1, 0, 1, 1, 0],
            [1, 0, 1, 1, 0],
        ),
        "one discrete part": (
            spaces.Dict({"move": MOVE, "aim": box(0, 1)}),
            np.int8([1, 0, 1]),
            [1, 0, 1],
        ),
        "flat for a tuple": (
            spaces.Tuple([MOVE, ATTACK]),
            np.int8([1, 0, 1, 1, 0]),
            [1, 0, 1, 1, 0],
        ),
        "none for a part": (spaces.Tuple([MOVE, ATTACK]), (None, [0, 1]), [1, 1, 1, 0, 1]),
    },
)
def test_a_mask_whose_order_is_certain_is_read(space, mask, flags):
    assert MaskReader(space).read(mask).tolist() == flags


@cases(
    ("space", "mask", "message"),
    {
        "flat for a sorted dict": (
            SORTED,
            np.int8([1, 0, 1, 1, 0]),
            r'Nest it like the action: \{"attack": .*"move"',
        ),
        "list for a sorted dict": (SORTED, [[1, 0, 1], [1, 0]], "Nest it like the action"),
        "dict in a tuple": (spaces.Tuple([SORTED]), np.ones(5, bool), "Nest it like the action"),
        "typo in key": (SORTED, {"moves": [1, 0, 1]}, "has the key 'moves'.* Did you mean 'move'"),
        "wrong part size": (
            SORTED,
            {"move": [1, 0], "attack": [1, 0, 1]},
            "attack should have 2 flags, but has 3",
        ),
        "logits": (MOVE, np.float32([0, -np.inf, 0]), "1 for allowed and 0 for forbidden"),
        "too short": (MOVE, np.int8([1, 0]), "should have 3 flags, but has 2"),
    },
)
def test_masks_that_could_be_misread_are_refused(space, mask, message):
    with pytest.raises(BadValueError, match=message):
        MaskReader(space).read(mask)


def test_a_mask_that_the_first_reset_lacked_is_not_ignored():
    infos = [{}, {"action_mask": [1, 0]}, {}]
    envs = PlainEnvBatch([Scripted(box(0, 1), [[0]] * 3, infos=infos)])
    envs.reset(0)
    with pytest.raises(BadValueError, match="Return one from reset too"):
        envs.step(ZERO)


@cases(
    ("mask", "flags"),
    {"usable": ([0, 1], [0, 1]), "all forbidden": ([0, 0], [1, 1]), "empty": ([], [1, 1])},
)
def test_a_truncated_episode_is_bootstrapped_under_its_last_mask(mask, flags):
    infos = [{"action_mask": [1, 0]}, {"action_mask": mask}, {}]
    envs = PlainEnvBatch([gym.wrappers.TimeLimit(Scripted(box(0, 1), [[0]] * 3, infos=infos), 1)])
    envs.reset(0)
    assert envs.step(ZERO).mask.tolist() == [flags]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_vector_envs_new_episode_begins_under_the_mask_of_its_reset(mode, nested):
    makers = [partial(odd_envs.NoMaskAtTheEnd, length, nested) for length in (1, 2)]
    envs = VectorEnvBatch(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    step, seen = envs.reset(0), set()
    for _ in range(12):
        seen |= {(k, *m) for k, m in zip(step.kind, step.mask, strict=True) if k <= MID}
        step = envs.step({leaf.name: leaf.zeros(2) for leaf in envs.spaces.action})
    assert seen == {(FIRST, False, True), (MID, True, False)}


def test_training_refuses_a_flat_mask_for_a_dict_before_it_starts(monkeypatch):
    def make():
        return Scripted(box(0, 1), [[0]], infos=[{"action_mask": [1, 0, 1, 1, 0]}], action=SORTED)

    monkeypatch.setattr(odd_envs, "flat", make, raising=False)
    with pytest.raises(UsageError, match="Nest it like the action"):
        check_env(EnvSpec("odd_envs:flat"))
