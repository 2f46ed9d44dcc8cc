"""`rollcast check-env`."""

import signal

import pytest

import toy_envs
from rollcast import checking
from rollcast_actor.pool.profiling import EnvCost
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.root import Config
from support.cases import cases
from support.harness import AlgorithmHarness
from support.processes import in_process, sets


@cases(
    ("env", "status", "words"),
    {
        "images": (
            "doorkey",
            0,
            ["channels_last, 3 channel(s) of 7x7, by the small CNN", "steps/s"],
        ),
        "sound": ("CartPole-v1", 0, ["observation: box float32[4]", "No problems found"]),
        "sloppy": (
            "toy_envs:Sloppy",
            0,
            ["leaves its space at step 0", "super().reset(seed=seed)"],
        ),
        "nan reward": ("toy_envs:PaysNaN", 1, ["reward is NaN"]),
        "crash": ("toy_envs:Crashes", 1, ["the simulator is on fire"]),
    },
)
def test_check_env_describes_an_env_and_names_its_problems(env, status, words, capsys):
    from rollcast.checking import check, config_for

    assert check(config_for(env, []), seconds=0) == status
    output = capsys.readouterr().out
    assert [word for word in words if word not in output] == []


def test_check_env_names_the_algorithms_that_fit_the_actions():
    config = checking.config_for("Pendulum-v1", ["algo.name=q"])
    with pytest.raises(UsageError, match=r"q needs discrete actions.* These algorithms fit: ppo"):
        checking.check(config, seconds=0)


def test_ctrl_c_ends_a_check_without_a_traceback(start):
    check = start(
        "rollcast", "check-env", "CartPole-v1", "--seconds", 1000, env={"PYTHONUNBUFFERED": "1"}
    )
    check.expect("parameters")
    check.signal(signal.SIGINT)
    assert "Traceback" not in check.exits(130)


def test_check_env_says_how_many_actors_are_worth_starting():
    fixed = sets(algo__unroll_length=64, algo__batch_size=1024, flow__max_lag=4, envs=16)
    slow = sets(env__kwargs__step_seconds=0.005, env__vectorize="sync")
    output = in_process("check-env", "toy_envs:Match", "--seconds", 0.1, *fixed, *slow).output
    assert "up to about 4 such actor(s) would shorten the run; the settings let no more" in output


def test_check_env_counts_the_overlap_of_envs_that_are_told_to_run_in_processes(monkeypatch):
    monkeypatch.setattr(checking, "measure_cost", lambda *_: EnvCost(compute=0, wait=0.02))
    config = Config(envs=8, env={"id": "toy_envs:Match", "vectorize": "subprocess"})
    spaces = AlgorithmHarness(toy_envs.Match).algorithm.policy.contract.spaces
    assert "about 400 steps/s" in next(checking.forecast(config, config.env.spec(), spaces, None))
