"""Whole runs on the stand-in player, as a build and as the Editor."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rollcast
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    free_port,
    in_process,
    metrics_of,
    sets,
    wait_until,
)
from support.unity_builds import LESSONS, PLAYER, build, notes, running


class Relearned:
    def on_update(self, run):
        guns, spotter = (run.metrics.get(f"policy_mean_return/{n}", 0) for n in ("guns", "Spotter"))
        if run.metrics.get("custom/Spotter/Shift") == 1 and guns > 4.4 and spotter > 2.6:
            run.stop()


@pytest.mark.parametrize("inference", ["local", "central"])
def test_both_behaviours_are_learned_through_a_change_of_lesson(inference):
    env = {"id": build(), "kwargs": {"num_areas": 4}}
    summary = rollcast.train(
        LESSONS,
        env=env,
        actors=1,
        seed=0,
        inference=inference,
        steps=300_000,
        callbacks=[Relearned],
        run_dir="run",
    )
    assert summary.stop_reason == "callback" and metrics_of("run")[-1]["custom/Episodes"] > 0
    shifts = [
        [n["value"] for n in told if n["parameter"] == "shift"]
        for told in notes("parameter").values()
    ]
    assert sorted(map(set, shifts), key=len) == [{0}, {0, 1}], "the check's player, and the actor's"

    played = rollcast.evaluate("run", 5, render=inference == "local")
    assert played.policies["guns"] > 4.4 and played.policies["Spotter"] > 2.6
    speeds = [
        n["engine"][1] for told in notes("engine").values() for n in told if n["engine"][0] == 2
    ]
    assert sorted(speeds) == [1 if inference == "local" else 20, 20, 20]
    wait_until(lambda: not running(), "the players to go")

    words = ["export", "run", "--unity", "--policy", "Spotter", "--out", "Spotter.onnx"]
    assert "obs_0: [batch, 3, 6, 8]" in in_process(*words).output
    colours = np.float32(0.1 + 0.8 * np.eye(3))[:, :, None, None] * np.ones((6, 8), np.float32)
    feed = {"obs_0": colours, "action_masks": np.ones((3, 3), np.float32)}
    session = onnxruntime.InferenceSession("Spotter.onnx")
    assert session.run(["deterministic_discrete_actions"], feed)[0].tolist() == [[1], [2], [0]]


def test_the_editor_needs_one_press_of_play_and_may_be_stopped_and_played_again(start):
    build()
    port = free_port()
    settings = sets(env__kwargs__base_port=port, algo__batch_size=64)
    run = start("rollcast", "train", "--env", "unity:", *ENDLESS, *settings)
    play = "python", PLAYER, "--mlagents-port", port, "--notes", "notes"
    run.expect("Press Play")
    editor = start(*play, "--fail", "stop", "--fail-at", 200)
    run.expect("Editor has quit")
    run.expect(r"(?s)Press Play.*Press Play")
    editor.exits()
    wait_until(lambda: run.metric("updates_total"), "an update from the first play")
    editor = start(*play)
    wait_until(lambda: notes("reset").get(editor.process.pid), "the second play to begin")
    run.train_on(2)
    run.process.terminate()
    run.exits()
    editor.exits()


def test_a_learner_without_an_env_does_not_ask_for_a_crowd_of_players(start):
    learner = start(
        "learner", *ANY_PORTS, "--run-dir=run", "--updates", 1, *sets(algo__batch_size=64)
    )
    start("actor", "--learner", learner.address, "--env", build()).exits()
    assert "joined with 1 envs" in learner.exits() and len(notes()) == 1


def test_the_editor_is_refused_a_second_scene():
    with pytest.raises(rollcast.UsageError, match=r"--actors 1 and no eval\.every_steps"):
        rollcast.train(env="unity:", actors=2, eval={"every_steps": 10})


def test_an_actor_runs_a_build_only_on_its_own_word_and_then_with_the_runs_settings(start):
    config = {"env": {"id": "unity:/elsewhere/Game", "kwargs": {"num_areas": 3}}, "updates": 2}
    Path("run.yaml").write_text(json.dumps(config | {"algo": {"batch_size": 64}}))
    learner = start("learner", "run.yaml", *ANY_PORTS, "--run-dir=run")
    assert "--trust-learner" in start("actor", "--learner", learner.address).exits(2)
    start("actor", "--learner", learner.address, "--env", build()).exits()
    learner.exits()
    assert [told[0]["areas"] for told in notes("areas").values()] == [3]
    assert not running()
