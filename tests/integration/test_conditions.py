"""Evaluations under other conditions, against a baseline, and in several processes."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

import rollcast
import steering
from rollcast.playing import spreading
from rollcast.playing.results import Comparison, Evaluation
from support.cases import cases
from support.processes import in_process

FAST = {"unroll_length": 4, "batch_size": 64, "gamma": 0.5, "lr": {"start": 0.01, "end": 0}}
SMALL = {"envs": 4, "actors": 1, "model": {"hidden": [16]}, "seed": 0, "metrics_port": 0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        Path("train.txt").write_text("1")
        Path("test.txt").write_text("1000")
        env = {"id": "steering:Market", "metrics": {"hits": "last", "luck": "mean"}}
        rollcast.train(
            env=env, callbacks=[steering.Doubled], algo=FAST, steps=3000, run_dir="run", **SMALL
        )
    return home / "run"


def evaluated(*words):
    result = in_process("eval", *words)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_file_that_is_given_is_the_callers_and_the_runs_own_stays_the_runs(run):
    Path("test.txt").write_text("3")
    Path("train.txt").write_text("7")
    assert "Mean return 10 " in evaluated(run, "--set", "env.kwargs.seconds=0")
    assert "Mean return 30 " in evaluated(run, "--set", "env.kwargs.prices=test.txt")
    assert "Mean return 4 " in evaluated(run, "--set", "env.max_episode_steps=4")


@cases(
    "env",
    {
        "kwargs alone": {"kwargs": {"prices": "test.txt"}},
        "section": {"id": "steering:Market", "kwargs": {"prices": Path("test.txt")}},
        "class": {"id": steering.Market, "kwargs": {"prices": "test.txt"}},
        "config": rollcast.EnvConfig(kwargs={"prices": "test.txt"}),
        "function": lambda: steering.Market("test.txt"),
    },
)
def test_env_takes_every_form_that_train_does(run, env):
    Path("test.txt").write_text("3")
    assert rollcast.evaluate(run, 2, env=env).mean_return == 30


@cases(
    ("setting", "message"),
    {
        "training": ("algo.lr=0.1", "algo is not among the conditions"),
        "typo": ("env.kwarg.prices=x", "no setting env.kwarg. Did you mean env.kwargs?"),
        "argument": ("env.kwargs.price=x", "unexpected keyword argument 'price'"),
        "no value": ("env.kwargs", "as key=value"),
    },
)
def test_a_setting_that_would_be_ignored_is_refused(run, setting, message):
    result = in_process("eval", run, "--set", setting)
    assert result.exit_code == 2 and message in result.output, result.output


def test_a_baseline_plays_the_same_seeds_and_both_report_the_users_metrics(run):
    result = rollcast.evaluate(run, 20, baseline=steering.always_left, seed=5)
    env, lefts = steering.Market(run.parent / "train.txt"), []
    for seed in range(5, 25):
        env.reset(seed=seed)
        lefts.append(sum(env.step(0)[1] for _ in range(10)))
    assert result.baseline.returns == lefts
    assert result.baseline.difference == pytest.approx(10 - np.mean(lefts))
    assert result.episode_metrics["hits"] == [10] * 20 and result.metrics["doubled"] == 20
    assert result.baseline.metrics["hits"] == pytest.approx(np.mean(lefts))
    assert json.loads(result.to_json())["baseline"]["interval"] == list(result.baseline.interval)
    shown = evaluated(run, "--baseline", "steering:always_left", "--episodes", "0.02k")
    assert "hits: 10" in shown and "The difference is +" in shown and "95% interval" in shown


@pytest.mark.parametrize("count", [2, 5, 7, 8, 10, 40, 1000])
def test_the_interval_is_students(count):
    stats = pytest.importorskip("scipy.stats")
    ours, theirs = np.random.default_rng(count).normal(size=(2, count)).tolist()
    results = (
        Evaluation(mean_return=0, std_return=0, episodes=count, returns=own, lengths=[], steps=0)
        for own in ([*ours, math.nan], [*theirs, 0])
    )
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    width = expected.high - expected.low
    assert Comparison.of("", *results).interval == pytest.approx(expected, abs=1e-3 * width)


def test_other_processes_help_and_change_no_result(run, monkeypatch):
    monkeypatch.setattr(spreading, "_START_SECONDS", 0)
    Path("pids").mkdir()
    slow = {"kwargs": {"log": str(Path("pids").absolute()), "seconds": 0.25}}
    played = {"episodes": 400, "stochastic": True, "baseline": "random"}
    spread = rollcast.evaluate(run, env=slow, processes=2, **played)
    assert len(list(Path("pids").iterdir())) == 2
    assert spread == rollcast.evaluate(run, processes=1, **played)


def test_a_share_that_fails_in_a_helper_is_played_again_here(run, monkeypatch):
    monkeypatch.setattr(spreading, "_START_SECONDS", 0)
    Path("pids").mkdir()
    own, pids = os.getpid(), Path("pids").absolute()

    class Homesick(steering.Market):
        def step(self, action):
            if os.getpid() != own:
                os._exit(1)
            return super().step(action)

    kwargs = {"log": str(pids), "seconds": 0.25, "prices": str(run.parent / "train.txt")}
    result = rollcast.evaluate(run, 800, env={"id": Homesick, "kwargs": kwargs}, processes=2)
    assert len(list(pids.iterdir())) == 2 and result.returns == [10] * 800


def test_an_env_that_goes_on_to_the_next_day_shows_both_players_the_same_days(monkeypatch):
    monkeypatch.setattr(spreading, "_START_SECONDS", 0)
    Path("pids").mkdir()
    Path("train.txt").write_text("1")
    pids = str(Path("pids").absolute())

    class Calendar(steering.Market):
        day = 0

        def reset(self, **arguments):
            self.day += 1
            return super().reset(**arguments)[0] + self.day, {}

        def score(self, action):
            return self.day

    env = {"id": Calendar, "kwargs": {"log": pids, "seconds": 0.25}}
    result = rollcast.evaluate("random", 320, baseline="random", env=env, processes=2)
    assert result.returns == result.baseline.returns == [10 * (1 + n // 16) for n in range(320)]


def test_a_callback_that_cannot_be_built_costs_only_its_metrics(caplog):
    callbacks = [{"steering:Needy": {"table": np.ones(3)}}, "steering:Doubled"]
    rollcast.train(env="toy_envs:Match", callbacks=callbacks, steps=100, run_dir="run", **SMALL)
    assert list(rollcast.evaluate("run", 1).metrics) == ["doubled"]
    assert "adds no metrics here" in caplog.text


def test_metrics_of_several_agents_are_averaged_in_each_episode():
    class Paid(rollcast.Callback):
        def on_episode_end(self, episode):
            return {"paid": episode.total_reward}

    env = "foreign_envs:Pair"
    summary = rollcast.train(env=env, callbacks=[Paid], algo=FAST, steps=100, **SMALL)
    result = rollcast.evaluate(summary, 30, stochastic=True)
    assert result.episode_metrics["paid"] == result.returns and len(set(result.returns)) > 2


@pytest.mark.parametrize("algo", ["ppo", "q", "dqn", "sac", "td3"])
def test_a_policy_gives_values_in_the_rewards_units(algo):
    env = {"id": "steering:Salary", "kwargs": {"continuous": algo == "td3"}}
    sizes = {"replay": {"warmup": 100, "ratio": 1 / 8}} if algo in ("dqn", "sac", "td3") else {}
    summary = rollcast.train(env=env, algo=FAST | {"name": algo} | sizes, steps=4000, **SMALL)
    policy = rollcast.load_policy(summary)
    observation, _ = policy.make_env().reset(seed=0)
    assert policy.value(observation) == pytest.approx(30 / (1 - FAST["gamma"]), rel=0.15)
    assert policy.value(np.stack([observation] * 3)).shape == (3,)


def test_probabilities_are_those_that_the_policy_samples_from():
    summary = rollcast.train(env="toy_envs:Match", algo=FAST, steps=300, **SMALL)
    policy, batch = rollcast.load_policy(summary, stochastic=True), np.full((4000, 1), 0.1, "f4")
    probabilities = policy.probabilities(batch[0])
    assert probabilities.shape == (2,) and 0.02 < probabilities[1] < 0.98
    assert policy(batch).mean() == pytest.approx(probabilities[1], abs=0.03)
    np.testing.assert_allclose(policy.probabilities(batch[:2]), [probabilities] * 2, rtol=1e-5)
    assert isinstance(policy(batch[0]), int)


def test_each_row_of_a_batch_has_its_own_memory_and_asking_does_not_move_it():
    model = {"hidden": [16], "recurrent": "gru", "feed_action_reward": True}
    env = {"id": "CartPole-v1", "wrappers": [{"frame_stack": 2}]}
    summary = rollcast.train(env=env, algo=FAST, steps=300, **SMALL | {"model": model})
    together, *alone = (rollcast.load_policy(summary) for _ in range(3))
    together.reset([True, True])
    for step, batch in enumerate(np.random.default_rng(0).normal(size=(6, 2, 4)).astype("f4")):
        if step == 3:
            together.reset([False, True])
            alone[1].reset()
        rows = list(zip(alone, batch, strict=True))
        together.probabilities(batch)
        expected = [own.value(row, reward=1) for own, row in rows]
        assert together.value(batch, reward=1) == pytest.approx(expected, abs=1e-4)
        assert together(batch, reward=1).tolist() == [own(row, reward=1) for own, row in rows]


def test_masks_hold_in_a_batch_and_continuous_actions_have_no_probabilities():
    summary = rollcast.train(env="classic/tictactoe-v3", algo=FAST, steps=100, **SMALL)
    masks = np.eye(9, dtype="i1")[[2, 7]]
    batch = {"observation": np.zeros((2, 3, 3, 2), "i1"), "action_mask": masks}
    policy = rollcast.load_policy(summary)
    np.testing.assert_allclose(policy.probabilities(batch), masks)
    assert policy(batch).tolist() == [2, 7]
    summary = rollcast.train(env="Pendulum-v1", algo=FAST, steps=100, **SMALL)
    with pytest.raises(rollcast.UsageError, match="stochastic=True"):
        rollcast.load_policy(summary).probabilities(np.zeros(3))
