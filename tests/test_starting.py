"""A start on a machine whose GPU cannot be used, in the actor's image, or with an empty replay."""

import os
import re
import shutil
import subprocess
import tomllib
import warnings
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

import rollcast
from rollcast.sweeps.places import find_places

ROOT = Path(__file__).parent.parent


@pytest.fixture
def old_driver(monkeypatch):
    """torch then counts the GPU through NVML, and warns when it tries CUDA itself."""

    def is_available():
        text = "CUDA initialization: The NVIDIA driver on your system is too old."
        warnings.warn(f"{text} Please update it.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)


@pytest.mark.filterwarnings("ignore:CUDA initialization")
def test_with_too_old_a_driver_auto_takes_the_cpu_and_says_why(old_driver, capsys):
    assert rollcast.train(env="toy_envs:Match", actors=1, updates=1).updates == 1
    output = capsys.readouterr().out
    assert re.search("Using the CPU.*driver on your system is too old", output)
    assert " on cpu " in output
    assert {place.gpu for place in find_places(rollcast.Config(), 1, None, 2)} == {None}
    with pytest.raises(rollcast.UsageError, match=r"cuda is not available.*too old"):
        find_places(rollcast.Config(device="cuda"), 1, None, 2)


def test_a_resume_with_an_empty_replay_says_that_it_is_empty(capsys):
    settings = {
        "env": "toy_envs:Match",
        "algo": {"name": "q", "replay": True},
        "actors": 1,
        "run_dir": "run",
    }
    rollcast.train(settings, updates=1)
    assert "starts empty" not in capsys.readouterr().out
    rollcast.train(settings, resume=True)
    output = capsys.readouterr().out
    assert re.search(r"The replay has room for [\d,]+ rows", output)
    assert "The replay starts empty" in output and "The replay holds" not in output


@pytest.mark.parametrize("extras", ["", "atari", "flatland", "video,flatland"])
def test_the_actors_image_pins_numpy_only_where_its_extras_allow(extras):
    """`make installs` resolves every extra with the real pip, which needs the package index."""
    image = (ROOT / "deploy/docker/actor.Dockerfile").read_text().split("ARG EXTRAS")[1]
    commands = re.findall("(?m)^RUN (.*)", image.split("\nFROM")[0])
    shutil.copy(ROOT / "constraints.txt", ".")
    script = "\n".join(['pip() { cat "$3"; }', *commands])
    pins = subprocess.check_output(["sh", "-ec", script], env=os.environ | {"EXTRAS": extras})
    assert b"\ngrpcio==" in pins
    assert (b"\nnumpy==" in pins) == ("flatland" not in extras)


def test_make_test_oldest_pins_the_lowest_version_that_each_dependency_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = (ROOT / "tests/oldest.txt").read_text().splitlines()
    pins = {pin.name: pin for line in lines if line[0] != "#" and (pin := Requirement(line))}
    for needed in map(Requirement, project["dependencies"] + extras["s3"] + extras["sweep"]):
        (bound,), (pinned,) = needed.specifier, pins[needed.name].specifier
        assert needed.name == "torch" or pinned.contains(bound.version), needed
