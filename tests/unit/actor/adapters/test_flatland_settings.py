"""The settings of the Flatland adapter, which need no Flatland."""

import dataclasses
from pathlib import Path

import pytest

import rollcast
from rollcast_actor.adapters.flatland.settings import FlatlandSettings
from support.cases import cases
from support.paths import ROOT


def test_without_flatland_the_extra_is_named(monkeypatch, tmp_path):
    Path("flatland").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rollcast.UsageError, match=r"pip install '\.\[flatland\]'"):
        rollcast.train("flatland")


@cases(
    ("given", "words"),
    {
        "two mistakes": (
            {"widht": 9, "horizon": 0},
            "(?s)Did you mean 'width'.*horizon should be a whole number",
        ),
        "fraction": ({"number_of_agents": 2.5}, "whole number from 1, not 2.5"),
        "none": ({"tree_depth": None}, "from 1 to 6, not None"),
        "nan": ({"delay_reward": float("nan")}, "should be a number, not nan"),
        "text for a flag": ({"timetable": "no"}, "true or false"),
        "min over max": ({"min_duration": 60}, "at most max_duration, 50"),
        "shares do not add up": ({"speed_ratio_map": {1: 0.5}}, "add up to 1"),
        "speed over 1": ({"speed_ratio_map": {"2": 1}}, "speeds of 1/20 to 1"),
        "list for a map": ({"speed_ratio_map": [1]}, "a map from speeds"),
    },
)
def test_a_bad_setting_is_explained(given, words):
    with pytest.raises(rollcast.UsageError, match=words):
        FlatlandSettings().updated(given)


def test_a_lesson_cannot_change_the_spaces():
    with pytest.raises(rollcast.UsageError, match="cannot change Flatland's tree_depth"):
        FlatlandSettings().for_lesson({"tree_depth": 3})


def test_every_setting_is_documented():
    page = (ROOT / "docs/flatland.md").read_text()
    assert [
        one.name for one in dataclasses.fields(FlatlandSettings) if f"`{one.name}`" not in page
    ] == []
