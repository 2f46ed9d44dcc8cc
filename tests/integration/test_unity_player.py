"""The actor's side of Unity's protocol, against the stand-in player."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from rollcast_actor.adapters.factory import make_env
from rollcast_actor.envs.faults import RestartPolicy
from rollcast_actor.envs.multi_agent.env import METRICS
from rollcast_actor.pool.env_pool import EnvPool, check_env
from rollcast_actor.rollout.evaluation import play_episodes
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.steps import FIRST, TERMINATED, TRUNCATED
from rollcast_common.envs.lessons import CurrentLesson, Lesson
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import RollcastError, UsageError
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer
from support.cases import cases
from support.paths import ROOT, SUPPORT
from support.processes import free_port, wait_until
from support.unity_builds import PLAYER, build, notes, running


def unity_env(env=None, **kwargs):
    return closing(make_env(EnvSpec(env or build(), kwargs)))


def allowed_actions(unity, agent_steps, rng):
    actions = {}
    for step in (step for step in agent_steps if not step.ending):
        space, mask = unity.spaces(step.agent)[1], step.info["action_mask"]
        action = {"discrete": rng.integers(space["discrete"].nvec)}
        if mask is not None:
            action["discrete"][0] = rng.choice(np.flatnonzero(mask[:3]))
        if "continuous" in space.spaces:
            action["continuous"] = rng.uniform(-1, 1, 1).astype(np.float32)
        actions[step.agent] = action
    return actions


def first_allowed(envs, steps):
    actions = {}
    for index, step in steps.items():
        rows = {leaf.name: leaf.zeros(len(step.kind)) for leaf in envs.groups[index].spaces.action}
        rows["action/discrete"][:, 0] = step.mask.argmax(axis=1)
        actions[index] = rows
    return actions


def test_mlagents_envs_sees_what_we_see_and_tells_the_player_the_same():
    python = ROOT / ".venv-mlagents/bin/python"
    if not python.exists():
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("mlagents-envs is not installed; `make tools` installs it")
    lessons = {
        0: {"shift": 1, "reach": {"uniform": [0.1, 0.9]}},
        9: {"shift": 2.0, "reach": {"gaussian": [0.5, 0.05]}},
        18: {"shift": 0, "reach": {"ranges": [[0.1, 0.2], [0.7, 0.8]]}},
    }
    words, rng, ours, steps = (
        ["--all-sensors", "--note-actions"],
        np.random.default_rng(0),
        [],
        [],
    )
    with unity_env(args=words, num_areas=2, no_graphics=True) as unity:
        for tick in range(30):
            if tick in lessons:
                unity.set_lesson(Lesson(tick, lessons[tick]))
            actions = allowed_actions(unity, ours[-1], rng) if tick else {}
            ours.append(unity.step(actions) if tick else unity.reset(7, None))
            listed = [
                [*agent, own.get("continuous", np.zeros(0)).tolist(), own["discrete"].tolist()]
                for agent, own in actions.items()
            ]
            steps.append({"actions": listed if tick else None, "parameters": []})
    (told_by_us,) = notes().values()

    seeds = (note["seed"] for note in told_by_us if "kind" in note)
    samplers = [["uniform", 0.1, 0.9], ["gaussian", 0.5, 0.05]]
    samplers.append(["multirangeuniform", [[0.1, 0.2], [0.7, 0.8]]])
    for (tick, lesson), (kind, *numbers) in zip(lessons.items(), samplers, strict=True):
        steps[tick]["parameters"] = [
            ["set_float_parameter", "shift", lesson["shift"]],
            [f"set_{kind}_sampler_parameters", "reach", *numbers, next(seeds)],
        ]
    launch = {"file_name": "Game", "base_port": free_port(), "seed": 7, "num_areas": 2}
    launch |= {"no_graphics": True, "additional_args": words}
    Path("plan.json").write_text(json.dumps({"launch": launch, "steps": steps}))
    subprocess.run([python, SUPPORT / "mlagents_driver.py", "plan.json", "seen.json"], check=True)

    theirs, endings, episodes, misses = json.loads(Path("seen.json").read_text()), set(), 0, []
    for agent_steps, (rows, stats) in zip(ours, theirs, strict=True):
        assert len(agent_steps) == len(rows)
        for step in agent_steps:
            row = rows[f"{step.agent.behaviour} {step.agent.id} {bool(step.ending)}"]
            assert step.reward == row["reward"]
            assert (step.ending == TRUNCATED) == row["interrupted"]
            endings.add(step.ending)
            if not step.ending:
                mask = step.info["action_mask"]
                assert row["forbidden"] == ([False] * 3 if mask is None else (~mask).tolist())
            for seen, expected in zip(step.observation.values(), row["sensors"], strict=True):
                # A grey pixel is rounded to a whole number.
                scale, slack = (255, 0.34) if seen.dtype == np.uint8 else (1, 0)
                assert seen.shape == np.shape(expected)
                np.testing.assert_allclose(seen, np.multiply(expected, scale), rtol=0, atol=slack)
        metrics = [step.info[METRICS] for step in agent_steps if step.ending]
        episodes += sum(each["Episodes"] for each in metrics)
        assert sum(each["Episodes"] for each in metrics) == sum(stats.get("Episodes", []))
        misses += stats.get("Gunner/Miss", [])
        if metrics:
            assert metrics[0]["Gunner/Miss"] == pytest.approx(np.mean(misses))
            misses = []
    assert endings == {None, TERMINATED, TRUNCATED} and episodes > 30

    (told_by_them,) = (told for told in notes().values() if told != told_by_us)
    assert told_by_us[1:] == told_by_them[1:] and told_by_us[-1] == {"quit": True}
    assert told_by_us[0]["words"][2:5] == told_by_them[0]["words"][2:5]


def test_a_seed_repeats_a_scene_and_an_older_player_shows_the_same_one():
    def play(seed, *words):
        with unity_env(args=["--all-sensors", *words]) as unity:
            rng, agent_steps, seen = np.random.default_rng(0), unity.reset(seed, None), []
            for _ in range(8):
                agent_steps = unity.step(allowed_actions(unity, agent_steps, rng))
                seen += [(k, v.tolist()) for s in agent_steps for k, v in s.observation.items()]
            return seen, unity.render()

    (seen, picture), (old, _), (other, _) = play(2**40 + 1), play(1, "--old"), play(2)
    assert seen == old != other
    assert list(dict(seen)) == [f"obs_{index}" for index in range(12)]
    assert picture.shape == (6, 8, 3) and (picture.min(axis=(0, 1)) >= 200).sum() == 1


def test_a_player_of_the_first_release_is_told_a_trainer_version_that_it_accepts():
    with unity_env(args=["--old", "--api", "1.0.0", "--package", "1.0.8"]) as unity:
        assert unity.reset(0, None)


def test_players_take_the_free_ports_from_the_base_on_loopback_and_their_own_seeds():
    base = free_port()
    spec = EnvSpec(build(), {"base_port": base, "time_scale": 1})
    with socket.create_server(("127.0.0.1", base)), closing(EnvPool(spec, 2)) as pool:
        (envs,) = pool.batches(1)
        played = play_episodes(envs, lambda steps: first_allowed(envs, steps), 2, 40, 1000)
        ports = {int(told[0]["words"][3]) for told in notes().values()}
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        hosts = {host.removeprefix("::ffff:") for host, port in listening if port in ports}
        assert len(ports) == 2 and min(ports) > base and hosts == {"127.0.0.1"}
    assert sorted(told[0]["seed"] for told in notes("seed").values()) == [40, 41]
    for told in notes("engine").values():
        assert [note["engine"] for note in told] == [[1, 5], [2, 1], [3, 60], [4, 0]]
    # A Spotter's first decision comes after the Gunners'.
    assert np.isfinite([played.agent_types["Gunner"], played.agent_types["Spotter"]]).all()
    assert not running()


def test_an_episode_counts_under_the_lesson_that_the_player_began_it_with():
    curriculum = CurrentLesson(Lesson(0, {"shift": 0}))
    spec = EnvSpec(build(), policies={"rivals": ["Gunner?team=1"]})
    with closing(EnvPool(spec, 1, curriculum=curriculum)) as pool:
        (envs,) = pool.batches(1)
        steps, checked = envs.reset_groups(0), 0
        for tick in range(200):
            if tick > 20:  # Before an agent's first entry, nobody can tell since when it is there.
                curriculum.lesson = Lesson(tick, {"shift": tick})
            steps = envs.step_groups(first_allowed(envs, steps))
            for group in (group for group in envs.groups if group.agent_type == "Spotter"):
                ended = group.episodes.take()
                for slot, lesson in zip(ended.slots, ended.lessons, strict=True):
                    # A step's stats go to its first ending, and have the latest Spotter's shift.
                    metrics = group.info(slot, last=True)[METRICS]
                    if metrics["Episodes"] == 1:
                        assert metrics["Spotter/Shift"] == lesson
                        checked += 1
        assert checked > 10
        assert {group.agent_type for group in envs.groups} == {"Gunner", "rivals", "Spotter"}


@cases(
    ("fail", "words"),
    {
        "crash": ("crash", "was killed by SIGKILL"),
        "hang": ("hang", "has not answered for"),
        "stop": ("stop", "has quit"),
    },
)
def test_a_player_that_fails_is_replaced_and_no_ending_is_invented(fail, words):
    restarts = RestartPolicy(2)
    restarts.on_failure = (told := []).append
    spec = EnvSpec(build(), {"args": ["--fail", fail, "--fail-at", 3]})
    with closing(EnvPool(spec, 1, restarts=restarts)) as pool:
        (envs,) = pool.batches(1)
        steps = envs.reset_groups(0)
        steps = envs.step_groups(first_allowed(envs, steps))
        if fail == "hang":  # From here on, so that a slow start is not taken for it.
            envs.envs[0]._timeout = 0.2
        while not told:
            steps = envs.step_groups(first_allowed(envs, steps))
            assert all((step.kind < TERMINATED).all() for step in steps.values())
        assert all((step.kind == FIRST).all() for step in steps.values())
        assert words in told[0] and (fail != "crash" or "NullReferenceException" in told[0])
        assert len(notes()) == 2
        wait_until(lambda: len(running()) == 1, "the first player to go")
    wait_until(lambda: not running(), "the second to go")


def test_the_wait_for_play_is_no_hang():
    port, waits = free_port(), HEARTBEAT.waits
    editor = unity_env("unity:", base_port=port, timeout_seconds=120)
    with editor as unity, ThreadPoolExecutor(1) as thread:
        reset = thread.submit(unity.reset, 0, None)
        wait_until(lambda: HEARTBEAT.waits > waits, "the watchdog to be told")
        player = subprocess.Popen([sys.executable, PLAYER, "--mlagents-port", str(port)])
        assert {str(step.agent) for step in reset.result()} == {
            "Gunner?team=0",
            "Gunner?team=1",
        }
    assert player.wait() == 0


def test_an_editor_in_the_middle_of_a_step_is_told_to_stop(start):
    port = free_port()
    with unity_env("unity:", base_port=port) as unity:
        editor = start("python", PLAYER, "--mlagents-port", port)
        actions = allowed_actions(unity, unity.reset(0, None), np.random.default_rng(0))
        editor.signal(signal.SIGSTOP)
        unity.start_step(actions)
        threading.Timer(0.3, editor.signal, [signal.SIGCONT]).start()
    editor.exits(0)


def test_a_hung_player_does_not_outlive_a_killed_actor(start):
    spec = EnvSpec(build(), {"args": ["--fail", "hang", "--fail-at", 1], "timeout_seconds": 1e6})
    code = "from rollcast_actor.pool.env_pool import EnvSpec, check_env; "
    owner = start("python", "-c", f"{code}check_env({spec!r})")
    wait_until(lambda: any(notes("failed").values()), "it to hang")
    assert running()
    owner.kill()
    wait_until(lambda: not running(), "the player to go")


def test_a_build_that_may_not_be_run_is_copied_once_without_its_neighbours():
    env = build("disk/My Game.x86_64")
    for name in ("My Game_Data/level0", "UnityPlayer.so", "holiday.mp4"):
        Path("disk", name).parent.mkdir(exist_ok=True)
        Path("disk", name).write_text(name)
    Path("disk/My Game.x86_64").chmod(0o444)
    assert list(check_env(EnvSpec(env))) == list(check_env(EnvSpec("unity:disk"))) == ["Gunner"]
    (copy,) = Path("cache/rollcast/unity").iterdir()
    files = sorted(str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file())
    assert files == ["My Game.x86_64", "My Game_Data/level0", "UnityPlayer.so"]


@cases(
    ("script", "kwargs", "words"),
    {
        "old protocol": (None, {"args": ["--api", "0.15.0"]}, "speaks version 0.15.0"),
        "exits": (
            "#!/bin/sh\necho No display; exit 3",
            {},
            "exited with status 3.*\n.*log:\n  No display",
        ),
        "never calls": (
            "#!/bin/sh\nexec tail -f /dev/null",
            {"timeout_seconds": 0.1},
            "has not called port",
        ),
        "cannot be run": ("\x7fELF for another machine", {}, "could not be started"),
    },
)
def test_a_build_that_does_not_come_up_is_explained(script, kwargs, words):
    env = build()
    if script:
        Path("Game.x86_64").write_text(script)
    with pytest.raises(RollcastError, match=words):
        check_env(EnvSpec(env, kwargs))


def test_an_actor_has_one_player_unless_told_and_one_editor_whatever_it_is_told():
    def envs(**settings):
        layers = [ConfigLayer.from_setting(key, value, "test") for key, value in settings.items()]
        return prepare_launch(None, layers).config.envs

    assert [envs(env="unity:Game"), envs(env="unity:Game", envs=16)] == [1, 16]
    with closing(EnvPool(EnvSpec("unity:", {"base_port": free_port()}), 4)) as pool:
        assert [batch.count for batch in pool.batches(2)] == [1] == [pool.count]


def test_a_missing_build_and_a_taken_editor_port_are_explained():
    with pytest.raises(UsageError, match=r"no Unity build at .*Nowhere"):
        check_env(EnvSpec("unity:Nowhere"))
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UsageError, match="is taken"):
        check_env(EnvSpec("unity:", {"base_port": port}))
