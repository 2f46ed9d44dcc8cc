"""The protocol as other languages see it: the JavaScript actor, and the guard on changes."""

import csv
import shutil
from pathlib import Path

import pytest

from support.cases import cases
from support.paths import ROOT
from support.processes import free_port, program, summary_of, wait_for_a_call
from support.programs import programs

EXAMPLE = ROOT / "examples/javascript"


@pytest.fixture
def launch(tmp_path):
    with programs(tmp_path) as launch:
        yield launch


def test_the_javascript_actors_env_is_learned_across_a_lost_learner(launch):
    node, port = program("node"), free_port()
    if not (EXAMPLE / "node_modules").is_dir():
        program("examples/javascript/node_modules")  # Skips, or in CI fails.
    flags = ["--port", port, "--metrics-port", 0, "--run-dir", "run", "--resume", "--envs", 64]

    def actor(token):
        address = f"127.0.0.1:{port}"
        return launch(node, EXAMPLE / "actor.js", address, env={"ROLLCAST_TOKEN": token})

    early = actor("right")
    wait_for_a_call(port)
    stranger = actor("wrong")
    learner = launch("learner", *flags, "--token", "right", "--steps", "1e9")
    assert "token is missing or wrong" in stranger.exits(2)
    learner.train_on(1)
    learner.kill()

    learner = launch("learner", *flags, "--token", "right", "--steps", "1e6", "--stop-at", 0.95)
    learner.exits()
    assert early.exits().count("Connected to") == 2
    # A paddle that ignores the ball catches one in seven.
    assert summary_of("run")["stop_reason"] == "stop_at"
    with Path("run/episodes.csv").open() as file:
        assert {episode["length"] for episode in csv.DictReader(file)} == {"8"}


@cases(
    ("changed", "status"),
    {
        "new field": ("uint32 protocol_version = 1; string added = 99;", 0),
        "renumbered": ("uint32 protocol_version = 99;", 100),
        "retyped": ("string protocol_version = 1;", 100),
    },
)
def test_buf_allows_a_new_field_and_refuses_a_break(start, tmp_path, changed, status):
    copy = shutil.copytree(ROOT / "proto", tmp_path / "proto")
    proto = copy / "rollcast_proto/v1/rollcast.proto"
    before, found, after = proto.read_text().partition("uint32 protocol_version = 1;")
    assert found
    proto.write_text(before + changed + after)
    output = start("buf", "breaking", copy, "--against", copy / "baseline.binpb").exits(status)
    assert ("Hello" in output) == bool(status)
