"""Flatland needs numpy 1, so it runs in an environment of its own, with the slim actor."""

import os
from pathlib import Path

import pytest

from support.paths import ROOT
from support.processes import ANY_PORTS, metrics_of, program, sets, summary_of
from support.programs import programs

# Ahead of the copy that was installed there, which may be older.
SOURCES = {"PYTHONPATH": os.pathsep.join(str(ROOT / part) for part in ("actor", "common", "proto"))}


@pytest.fixture
def launch(tmp_path):
    """Starts a command of Flatland's environment."""
    with programs(tmp_path) as launch:
        yield lambda name, *words: launch(
            program(str(ROOT / ".venv-flatland/bin" / name)), *words, env=SOURCES
        )


def test_the_adapter_agrees_with_flatland(launch):
    checks = Path(__file__).with_name("flatland_checks.py")
    assert " passed" in launch("pytest", "--noconftest", "-p", "no:cacheprovider", checks).exits()


def train(start, launch, *flags):
    learner = start("learner", "flatland", *ANY_PORTS, "--run-dir=run", "--seed=0", *flags)
    actor = launch("actor", "--learner", learner.address, "--envs", 8)
    actor.exits()
    learner.exits()
    return summary_of("run"), metrics_of("run")[-1]


def test_trains_learn_to_arrive_under_local_inference(start, launch):
    quick = sets(algo__batch_size=512, env__kwargs__predictor_depth=0, env__kwargs__tree_depth=1)
    summary, last = train(start, launch, "--inference=local", "--stop-at=0.3", *quick)
    # At random, a train earns less than -0.5, and one in ten arrives.
    assert summary["stop_reason"] == "stop_at" and summary["inference"] == "local"
    assert last["custom/solved"] < last["custom/arrived"] and last["custom/arrived"] > 0.25
    assert 0 < last["custom/deadlocked"] < last["custom/score"] < 1


def test_step_memory_speeds_and_lessons_under_central_inference(start, launch):
    settings = sets(
        algo__batch_size=256,
        env__wrappers="[{frame_stack: 2}]",
        env__kwargs__by_route="false",
        env__kwargs__speed_ratio_map="{1/1: 0.5, 1/2: 0.5}",
        curricula="{more: {parameters: {number_of_agents: [1, 4]}, measure: progress, "
        "thresholds: [0.2], min_lesson_length: 1}}",
    )
    summary, last = train(start, launch, "--inference=central", "--steps=1200", *settings)
    assert summary["inference"] == "central" and summary["episodes"] > 8
    assert last["lesson/more"] == 1 and last["actor_errors"] == last["invalid_steps"] == 0
    assert 0 < last["custom/score"] < 1
