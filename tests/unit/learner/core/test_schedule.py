"""Values that change over the course of a run."""

import pytest
import torch

from rollcast_learner.algorithms.ppo import PPOConfig
from rollcast_learner.core.schedule import Schedule
from support.cases import cases


@cases(
    ("settings", "values"),
    {
        "linear": ({}, [8, 6.5, 5, 2]),
        "over half": ({"over": 0.5}, [8, 5, 2, 2]),
        "exponential": ({"shape": "exponential"}, [8, 8 / 2**0.5, 4, 2]),
        "cosine": ({"shape": "cosine"}, [8, 5 + 3 / 2**0.5, 5, 2]),
    },
)
def test_a_schedule_follows_its_shape(settings, values):
    schedule = Schedule(start=8, end=2, **settings)
    assert [schedule.at(progress) for progress in (0, 0.25, 0.5, 1)] == pytest.approx(values)
    on_device = schedule.at(torch.tensor([0, 0.25, 0.5, 1]))
    assert on_device.tolist() == pytest.approx(values)


def test_a_schedule_replaces_its_default_whole():
    config = PPOConfig(entropy={"start": 0.1, "end": 0}, lr={"start": 1, "end": 0.5})
    assert (config.entropy.at(0.5), config.lr.at(0.5)) == (0.05, 0.75)
    with pytest.raises(ValueError, match=r"lr\.end"):
        PPOConfig(lr={"start": 1})
