"""Envs that raise, hang or take their process down, and actors that are killed or frozen."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import rollcast
from faulty import fired
from rollcast_learner.app.trained import load_trained
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.processes import (
    ANY_PORTS,
    ENDLESS,
    csv_rows,
    evaluations_of,
    free_port,
    metrics_of,
    sets,
    summary_of,
    wait_for_evaluations,
    wait_until,
)


def episodes():
    return [(float(row["return"]), int(row["length"])) for row in csv_rows("run/episodes.csv")]


@pytest.mark.parametrize("inference", ["central", "local"])
def test_an_env_that_raises_is_rebuilt_and_no_terminal_is_learned(inference, capsys):
    algo = {"gamma": 0.9, "unroll_length": 16, "batch_size": 256, "normalize_rewards": False}
    algo |= {"lr": {"start": 0.02, "end": 0}, "max_grad_norm": None}
    env = {"id": "faulty:Flaky", "kwargs": {"chance": 0.05}}
    run = {"inference": inference, "updates": 60, "actors": 1, "run_dir": "run"}
    # Normalised, the observation is always 0, and only the bias of a zeroed value head could learn.
    model, algo = {"value_layer_norm": False}, algo | {"advantage_floor": 0}
    rollcast.train(run, env=env, algo=algo, model=model)
    assert (fired("step"), fired("reset")) == (1, 1)
    output = capsys.readouterr().out
    assert 'faulty.py", line' in output
    assert 0 < output.count("the licence server did not answer in step\n") < 4
    assert output.count("joined") == 1
    assert metrics_of("run")[-1]["actor_errors"] > 500
    assert set(episodes()) == {(5.0, 5)}
    # Were each failure a terminal, the value would be 1 / (1 - 0.9 * 0.95), or 6.9.
    module = load_trained("run", best=False)["default"].module
    seen = module.features({"observation": torch.ones(1, 1)})
    assert module.value_head(module.value_trunk(seen)).item() == pytest.approx(10, abs=0.5)


def test_a_vector_env_that_raises_is_rebuilt_whole(start):
    learner = start("learner", *ENDLESS, "--env", "faulty:flaky_vector")
    actor = start("actor", "--learner", learner.address, "--trust-learner")
    learner.expect(r"rebuilds an env: faulty:flaky_vector failed[\s\S]*ZeroDivisionError")
    actor.expect("The env is rebuilt")
    learner.train_on(20)
    assert fired("raise") == 1


@cases(
    ("env", "words"),
    {
        "in step": ("toy_envs:Crashes", "the simulator is on fire"),
        "in reset": ("faulty:CannotReset", "no level to load"),
    },
)
def test_an_env_that_always_fails_ends_the_run_with_its_own_traceback(start, env, words):
    flags = ("--env", env, "--run-dir", "run", *ANY_PORTS, *sets(supervision__restarts=2))
    output = start("rollcast", "train", *flags).exits(1)
    assert re.search(r'(toy_envs|faulty).py", line', output)
    assert "3 times in a row" in output
    assert words in output.splitlines()[-1]
    assert "rollcast_actor" not in output
    if "Crashes" in env:
        assert output.count("joined") == 3
        assert summary_of("run")["stop_reason"] == "failed"


def test_workers_that_die_or_hang_are_restarted_and_the_learner_hears_why(start):
    faults = ["exit", "kill", "segfault", "hang", "gil"]
    learner = start("learner", *ENDLESS, "--env", "faulty:Fails", *sets(env__kwargs__faults=faults))
    flags = ("--trust-learner", "--processes", 1, "--hang-seconds", 3, "--restarts", 1)
    actor = start("actor", "--learner", learner.address, *flags, "--envs", 8)
    for words in (
        "exited with status 0, while it ran faulty:Fails",
        "was killed by SIGKILL",
        r'was killed by SIGSEGV[\s\S]*faulty.py", line \d+ in step',
        r"faulty:Fails \(env 0 of its group\) has hung for 3 s, at:[\s\S]*in hang_here",
        r"faulty:Fails has hung for 3 s, at:[\s\S]*in hang_holding_the_gil",
    ):
        for command in (learner, actor):
            command.expect(rf"The actor \S+:\d+ is restarted\. (It )?{words}")
    assert [fired(fault) for fault in faults] == [1] * 5
    learner.train_on()

    (worker,) = actor.children()
    worker.suspend()
    learner.expect("is restarted. It was frozen")
    learner.train_on()
    assert not worker.is_running()
    assert learner.metric("actor_restarts_total") >= 6
    learner.signal(signal.SIGTERM)
    learner.exits(0)
    assert {length for _, length in episodes()} == {10}


def test_an_actor_without_a_supervisor_reports_a_hang_and_exits(start):
    learner = start(
        "learner", *ENDLESS, "--env", "faulty:Fails", *sets(env__kwargs__faults="[hang]")
    )
    actor = start("actor", "--learner", learner.address, "--trust-learner", "--hang-seconds", 3)
    assert "in hang_here" in actor.exits(1)
    learner.expect(r"has ended for good. faulty:Fails .* has hung[\s\S]*in hang_here")


def test_the_hang_limit_is_for_one_call_and_not_for_all_envs(start):
    """The envs take longer to build together, and to step together, than the limit."""
    settings = sets(env__kwargs__seconds=1.2, algo__unroll_length=1, algo__batch_size=4)
    flags = ("--env", "faulty:Slow", "--envs", 4, "--updates", 1, "--inference", "local")
    learner = start("learner", *ANY_PORTS, "--run-dir", "run", *flags, *settings)
    flags = ("--trust-learner", "--processes", 1, "--hang-seconds", 4)
    assert "restarted" not in start("actor", "--learner", learner.address, *flags).exits(0)
    assert learner.exits(0).count("joined") == 1


def test_rollcast_train_restarts_a_hung_evaluator_and_killed_actors(start):
    settings = sets(eval__every_steps=2000, eval__episodes=2, supervision__hang_seconds=3)
    flags = ("--env", "faulty:HangsInEvaluation", "--actors", 1, "--inference", "local")
    train = start("rollcast", "train", *ENDLESS, *flags, *settings)
    wait_until(lambda: evaluations_of("run"), "an evaluation")
    assert fired("evaluation") == 1
    train.expect("has hung")
    train.expect("was lost with its actor")

    for worker in train.children():
        worker.terminate()
    wait_until(lambda: train.metric("actor_restarts_total") >= 3)
    train.train_on()
    wait_for_evaluations("run", 2)


def test_an_evaluator_alone_is_explained_and_a_lost_one_is_replaced(start):
    learner = start("learner", *ENDLESS, *sets(eval__every_steps=5000, eval__episodes=2))
    first = start("actor", "--learner", learner.address)
    learner.wait_for_steps_from(first)
    evaluator = start("actor", "--learner", learner.address)
    learner.wait_for_role(evaluator, "evaluate")
    first.kill()
    learner.expect("Waiting for actors to train with")
    others = [start("actor", "--learner", learner.address) for _ in range(2)]
    for actor in others:
        learner.wait_for_steps_from(actor)
    evaluator.kill()

    def roles():
        return sorted(one["role"] for actor in others for one in learner.entries_of(actor))

    wait_until(lambda: roles() == ["evaluate", "train"], "one of the others to evaluate")
    wait_for_evaluations("run", 2)  # The first may still be the lost evaluator's.


def test_one_poisoned_actor_of_four_is_named_and_kept_out(start):
    learner = start(
        "learner",
        *ENDLESS,
        "--env",
        "toy_envs:Match",
        "--envs",
        8,
        "--stop-at",
        11,
        "--set=mixed_envs=true",
    )
    for _ in range(3):
        learner.wait_for_steps_from(start("actor", "--learner", learner.address, "--trust-learner"))
    bad = start("actor", "--learner", learner.address, "--env", "faulty:Poisoned")
    learner.expect(rf"Actor 4 \(\S+:{bad.process.pid}\) sent NaN, infinite or huge numbers")
    learner.train_on(30)
    learner.signal(signal.SIGTERM)
    learner.exits(0)
    assert learner.output.count("sent NaN") == 1
    assert summary_of("run")["stop_reason"] == "interrupted"
    assert metrics_of("run")[-1]["invalid_steps"] > 0
    tensors = find_checkpoint("run").policies["default"].tensors
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())
    assert tensors["policy.features.normalizer.variance"] == pytest.approx(0.25, abs=0.01)
    assert rollcast.evaluate("run").mean_return == 10


def test_a_first_actor_that_sends_only_nan_decides_nothing(start):
    learner = start(
        "learner",
        *ENDLESS,
        "--env",
        "toy_envs:Match",
        *sets(algo__unroll_length=2, mixed_envs="true"),
    )
    start("actor", "--learner", learner.address, "--env", "toy_envs:PaysNaN")
    wait_until(lambda: learner.metric("invalid_steps_total") > 10_000)
    sound = start("actor", "--learner", learner.address, "--trust-learner")
    learner.train_on()
    assert learner.wait_for_steps_from(sound)[0]["invalid_steps"] == 0
    assert "id: toy_envs:Match" in Path("run/config.yaml").read_text()


@cases("flags", {"alone": (), "with workers": ("--processes", 2)})
@pytest.mark.parametrize("where", ["address", "folder"])
def test_an_actor_that_finds_no_learner_gives_up(start, where, flags):
    place = f"127.0.0.1:{free_port()}" if where == "address" else "./run"
    output = start("actor", "--learner", place, "--give-up-seconds", 1, *flags).exits(1)
    assert "for 1 s, so this actor gives up. --give-up-seconds" in output
    assert "restarted" not in output
