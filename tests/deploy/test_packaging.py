"""The two distributions, and the versions that they pin."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from support.cases import cases
from support.paths import ROOT


def project(path):
    return tomllib.loads((ROOT / path).read_text())["project"]


def test_the_slim_actor_is_a_subset_of_the_whole():
    whole, slim = project("pyproject.toml"), project("actor/pyproject.toml")
    assert slim["version"] == whole["version"]
    assert set(slim["dependencies"]) < set(whole["dependencies"])
    assert slim["optional-dependencies"].items() <= whole["optional-dependencies"].items()


def test_the_slim_actor_can_import_a_callbacks_base_and_explains_the_rest(start):
    wheel = tomllib.loads((ROOT / "actor/pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for source, target in wheel["targets"]["wheel"]["force-include"].items():
        Path(target).parent.mkdir(exist_ok=True)
        Path(target).symlink_to(ROOT / "actor" / source)
    code = "import rollcast; print(rollcast.Callback.__name__); rollcast.train"
    output = start("python", "-S", "-c", code).exits(1)  # Without any installed package.
    assert "Callback\n" in output and "rollcast.train is not part of the slim actor" in output


@cases(
    "extras",
    {"none": "", "atari": "atari", "flatland": "flatland", "video and flatland": "video,flatland"},
)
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
    lines = (ROOT / "tests/support/requirements/oldest.txt").read_text().splitlines()
    pins = {pin.name: pin for line in lines if line[0] != "#" and (pin := Requirement(line))}
    for needed in map(Requirement, project["dependencies"] + extras["s3"] + extras["sweep"]):
        (bound,), (pinned,) = needed.specifier, pins[needed.name].specifier
        assert needed.name == "torch" or pinned.contains(bound.version), needed
