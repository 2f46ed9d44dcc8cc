"""Reading the files of Unity's Demonstration Recorder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rollcast_common.errors import UsageError
from rollcast_learner.demonstrations.dataset import read_checked
from rollcast_learner.demonstrations.finding import open_datasets
from support.demo_files import gunner_demo, record, write_demo
from support.unity_player import HEIGHT, WIDTH, field, floats, png


def step(seen, old=False, **others):
    return record(
        [floats([seen, -seen])], continuous=[seen / 8], discrete=[int(seen) % 3], old=old, **others
    )


def read_all(path, env=None):
    return [
        read_checked(each, i)
        for each in open_datasets([str(path)], env)
        for i in range(each.episodes)
    ]


@pytest.mark.parametrize("old", [False, True])
def test_a_steps_reward_and_ending_come_from_the_next_record(old):
    records = [
        *(
            step(0, old, reward=9),
            step(1, old, reward=1, forbidden=[1, 0, 0]),
            step(2, old, reward=2, done=True),
        ),
        step(3, old, done=True),  # An episode that ended before its first decision.
        *(step(4, old), step(5, old, reward=5, done=True, interrupted=True)),
        *(step(6, old), step(7, old, reward=7)),
    ]
    first, second, third = episodes = read_all(write_demo("a.demo", records, 1, [3]))
    assert [each.terminated for each in episodes] == [True, False, False]
    assert [each.rewards.tolist() for each in episodes] == [[1, 2], [5], [7]]
    assert first.arrays["observation/obs_0"].tolist() == [[0, 0], [1, -1], [2, -2]]
    assert first.arrays["action/continuous"].tolist() == [[0], [1 / 8]]
    assert first.arrays["mask"].tolist() == [[1, 1, 1], [0, 1, 1], [1, 1, 1]]
    assert [each.arrays["action/discrete"].tolist() for each in (second, third)] == [[[1]], [[0]]]


def test_cameras_and_grids_get_their_channels_first():
    planes = [bytes([10 * channel] * HEIGHT * WIDTH) for channel in range(3)]
    camera = field(1, [HEIGHT, WIDTH, 3]) + field(3, png(planes))
    grid = np.arange(24.0).reshape(3, 4, 2)
    path = write_demo(
        "a.demo", [record([camera, floats(grid.ravel(), 3, 4, 2)], discrete=[0])] * 2, 0, [2]
    )
    (as_stored,) = open_datasets([str(path)])
    pixels, cells = as_stored.spaces.observation
    env = replace(as_stored.spaces, observation=(pixels, replace(cells, shape=(2, 3, 4))))
    (episode,) = read_all(path, env)
    assert episode.arrays["observation/obs_0"][0, :, 0, 0].tolist() == [0, 10, 20]
    np.testing.assert_array_equal(episode.arrays["observation/obs_1"][0], grid.transpose(2, 0, 1))


def test_a_folder_gives_all_its_recordings_and_nothing_else():
    Path("Demos").mkdir()
    gunner_demo("Demos/a.demo", 2), gunner_demo("Demos/b.DEMO", 3)
    for name in ("a.demo.meta", "._a.demo"):
        Path("Demos", name).write_text("other")
    assert len(read_all("Demos")) == 5


def test_a_file_that_is_cut_anywhere_is_refused():
    whole = gunner_demo("a.demo", 1).read_bytes()
    for size in range(len(whole)):
        Path("a.demo").write_bytes(whole[:size])
        with pytest.raises(
            UsageError, match=r"a\.demo is (damaged or cut short|not a file of Unity)"
        ):
            read_all("a.demo")


def test_a_changed_byte_is_refused_or_read_but_never_crashes():
    whole, refused = gunner_demo("a.demo", 1).read_bytes(), 0
    for at in range(len(whole)):
        Path("a.demo").write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            read_all("a.demo")
        except UsageError:
            refused += 1
    assert refused > len(whole) / 4


def test_bad_numbers_are_refused_with_their_episode():
    nan = record([floats([np.nan, 0])], continuous=[0], discrete=[0])
    with pytest.raises(UsageError, match=r"Episode 1 of a\.demo has NaN"):
        read_all(write_demo("a.demo", [step(0), step(1, done=True), step(0), nan], 1, [3]))
    with pytest.raises(UsageError, match="a value outside its space"):
        read_all(write_demo("a.demo", [step(2), step(1)], 1, [2]))
