"""The parts of the Unity adapter that need no player."""

from pathlib import Path

import numpy as np
import pytest

from rollcast_actor.adapters.unity.messages import AgentInfo, PlayerOutput
from rollcast_actor.adapters.unity.player import find_build
from rollcast_actor.adapters.unity.scene import Scene
from rollcast_common.data.steps import TERMINATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.unity import with_env
from rollcast_common.errors import BadValueError
from rollcast_common.wire.unity_codec import ActionSizes, read_pngs
from support.cases import cases
from support.unity_builds import build
from support.unity_player import png


def test_an_episode_that_ends_as_it_asks_keeps_its_reward_and_the_actions_their_order():
    def report(*rows):
        seen = [np.zeros(1, np.float32)]
        entries = [
            AgentInfo("A", id_, seen, reward, done, False, b"") for id_, reward, done in rows
        ]
        return PlayerOutput({"A": ActionSizes(0, (5,))}, entries, b"")

    scene = Scene()
    scene.update(report((1, 0, False), (2, 0, False)), None)
    first, second = scene.update(
        report((1, 1, False), (2, 5, False), (1, 2, True), (3, 9, True)), None
    )
    assert (first.agent.id, first.reward, first.ending) == (1, 3, TERMINATED)
    actions = scene.order_actions({second.agent: {"discrete": [4]}})
    assert [action["discrete"][0] for action in actions["A"]] == [0, 4]


@cases(
    ("files", "given"),
    {
        "linux": (["a/Ball.x86_64"], "a/Ball"),
        "macos": (["Ball.app/Contents/MacOS/Unity Environment"], "Ball"),
        "windows": (["Ball/Game.exe", "Ball/UnityCrashHandler64.exe"], "Ball"),
    },
)
def test_a_build_is_found_by_its_usual_names(files, given):
    for file in files:
        build(file)
    assert find_build(given) == Path(files[0]).absolute()


def test_the_editor_takes_the_kwargs_of_a_builds_run_but_for_its_port():
    spec = EnvSpec("unity:Game", {"base_port": 5005, "num_areas": 2})
    assert with_env(spec, "unity:") == EnvSpec("unity:", {"num_areas": 2})
    assert with_env(spec, "unity:Other").kwargs == spec.kwargs


@pytest.mark.parametrize(
    ("data", "shape", "mapping"),
    [
        (png([bytes(48)] * 3)[:-5], (3, 6, 8), []),
        (png([bytes(48)] * 3), (3, 8, 8), []),
        (png([bytes(48)] * 3), (4, 6, 8), []),
        (png([bytes(48)] * 3), (2, 6, 8), [0, 0, 2]),
    ],
    ids=["cut off", "another size", "too few planes", "a gap in the mapping"],
)
def test_a_picture_that_does_not_fit_is_refused(data, shape, mapping):
    with pytest.raises(BadValueError, match="PNG"):
        read_pngs(data, shape, mapping)
