"""Python values among an env's and a wrapper's arguments, and functions as schedules."""

import gc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rollcast
import toy_envs
from support.cases import cases
from support.processes import in_process

SMALL = {"envs": 2, "actors": 1, "model": {"hidden": [16]}, "metrics_port": 0, "run_dir": "run"}
ALGO = {"unroll_length": 4, "batch_size": 32}


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_values_reach_the_actors_as_they_are_and_the_summary_remembers_them(vectorize):
    pandas = pytest.importorskip("pandas")

    class Priced(toy_envs.Match):
        def __init__(self, prices, table, size, pick, file, levels, scale, day):
            super().__init__()
            kinds = [type(each) for each in (prices, table, size, size[1], scale)]
            assert kinds == [np.ndarray, pandas.DataFrame, tuple, tuple, int], kinds
            assert isinstance(file, Path) and levels == {1: float("inf")}
            assert isinstance(day, np.datetime64)
            self.pay = pick(prices) + table["fee"].sum()

        def score(self, action):
            return self.pay

    def shifted(env, by):
        assert isinstance(by, np.ndarray)
        return gym.wrappers.TransformObservation(env, lambda o: o + by, env.observation_space)

    kwargs = {
        "prices": np.array([1.0, 2.0]),
        "table": pandas.DataFrame({"fee": [0.5, 0.5]}),
        "size": (3, (4, 5)),
        "pick": lambda prices: prices.max(),
        "file": Path("data.csv"),
        "levels": {1: float("inf")},
        "scale": np.int64(2),
        "day": np.datetime64("2020-01-01", "ns"),
    }
    env = {"id": Priced, "kwargs": kwargs, "wrappers": [{shifted: {"by": np.zeros(1, "f4")}}]}
    summary = rollcast.train(env=env | {"vectorize": vectorize}, algo=ALGO, steps=200, **SMALL)
    assert summary.mean_return == rollcast.evaluate(summary, 2).mean_return == 30
    assert "not_stored: env.kwargs.prices (ndarray)" in Path("run/config.yaml").read_text()
    held_out = {"kwargs": {"prices": np.array([4.0])}}
    assert rollcast.evaluate(summary, 2, env=held_out).mean_return == 50
    # This function has the same name as one of the run's.
    assert rollcast.evaluate("run", 2, baseline=lambda observation: 0).baseline.difference == 0
    assert rollcast.load_policy(summary).make_env().unwrapped.pay == 3

    del summary
    gc.collect()
    with pytest.raises(rollcast.UsageError, match=r"env\.kwargs\.prices \(ndarray\) is not stored"):
        rollcast.evaluate("run", env=Priced)


def test_a_tuple_is_stored_and_is_the_same_task_as_a_list():
    Path("sized.py").write_text(
        "import toy_envs\n"
        "def make(size):\n"
        "    assert size == (1, float('inf'))\n"
        "    return toy_envs.Match()\n"
        "def either(size):\n"
        "    return toy_envs.Match()\n"
    )
    run = {"algo": ALGO, **SMALL}
    rollcast.train(env={"id": "sized.py:make", "kwargs": {"size": (1, np.inf)}}, steps=64, **run)
    assert in_process("eval", "run", "--episodes", 1).exit_code == 0
    for steps, size in ((64, [1, 2]), (128, (1, 2))):
        env = {"id": "sized.py:either", "kwargs": {"size": size}}
        rollcast.train(env=env, steps=steps, force=steps == 64, resume=steps > 64, **run)
    assert "task has changed" not in Path("run/log.txt").read_text()


def test_a_schedule_may_be_a_function_and_a_resume_needs_it_no_more():
    def rate(progress):
        return 1e-3 if progress < 0.5 else 1e-2 * (1 - progress) ** 2 + 1e-5

    algo = ALGO | {"lr": rate}
    rollcast.train(env="toy_envs:Match", algo=algo | {"max_kl": None}, updates=20, **SMALL)
    updates = rollcast.history("run").updates
    expected = [rate(update / 20) for update in range(20)]
    assert updates["learning_rate"] == pytest.approx(expected, rel=2e-3)
    rollcast.train(run_dir="run", resume=True, updates=40)
    assert rollcast.history("run").updates["learning_rate"][30] == pytest.approx(rate(0.75), 2e-3)


@cases(
    ("function", "points"),
    {
        "line": (lambda progress: 2 * progress, [[0, 0], [1, 2]]),
        "counting down": (lambda progress_remaining: 2 * progress_remaining, [[0, 2], [1, 0]]),
        "step": (lambda p: 1 + (p >= 0.5), [[0, 1], [0.4999, 1], [0.5, 2], [1, 2]]),
    },
)
def test_a_function_is_stored_as_few_points_that_a_tensor_follows_too(function, points):
    import torch

    schedule = rollcast.PPOConfig(lr=function).lr
    assert schedule.model_dump() == points
    for progress in (0, 0.3, 0.75, 1):
        assert float(schedule.at(torch.tensor(float(progress)))) == pytest.approx(
            schedule.at(progress), abs=1e-6
        )


@cases(
    ("schedule", "message"),
    {
        "negative": (lambda progress: 0.5 - progress, "gives -0.0001 for 0.5001"),
        "raises": (lambda progress: 1 / progress, "ZeroDivisionError"),
        "unsorted": ([[0.5, 1], [0.2, 2]], "progress should rise"),
    },
)
def test_a_bad_schedule_is_refused_before_the_run(schedule, message):
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(env="toy_envs:Match", algo={"lr": schedule})
    assert not Path("runs").exists()
