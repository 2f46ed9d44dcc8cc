"""A run's scores belong to one task, and the task is the one that the user has asked for."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import rollcast
import toy_envs
from rollcast_common.envs.code import EnvCode
from rollcast_common.user_code import references
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.training.resume import Task
from support.buckets import manifests
from support.cases import cases
from support.processes import ANY_PORTS, in_process, summary_of
from task_envs import SHOP, write_shop

QUICK = {"actors": 1, "envs": 4, "algo": {"batch_size": 512}, "metrics_port": 0, "run_dir": "run"}
EVALUATING = {"every_steps": 10**9, "episodes": 2}


@pytest.fixture(autouse=True)
def forget_the_tariff():
    yield
    sys.modules.pop("tariff", None)


def train_shop(price, **settings):
    env = {"id": "shop.py:Shop", "kwargs": {"price": price}}
    return rollcast.train(env=env, **QUICK | settings)


def test_a_resume_with_other_kwargs_starts_its_scores_afresh_and_keeps_the_old_best():
    write_shop()
    train_shop(100, updates=1, eval=EVALUATING)
    summary = train_shop(0.5, updates=3, stop_at=0.9, resume=True)
    assert (summary.stop_reason, summary.updates) == ("updates", 3)
    assert (summary.mean_return, summary.eval_return, summary.best_eval_return) == (0.5, 0.5, 0.5)
    assert "env.kwargs.price was 100 and is 0.5" in Path("run/log.txt").read_text()
    assert find_checkpoint("run", best=True).config["env"]["kwargs"] == {"price": 0.5}
    (former,) = Path("run/checkpoints").glob("former-best-step-*")
    assert rollcast.evaluate(former, 1).mean_return == 100


def test_in_a_bucket_the_old_best_is_kept_too_and_is_no_longer_the_best(url):
    write_shop()
    train_shop(100, updates=1, eval=EVALUATING, run_dir=url)
    train_shop(1, updates=2, eval={"every_steps": None}, run_dir=url, resume=True)
    (former,) = manifests(url, "former-best")
    assert not manifests(url, "best")
    assert former.startswith("checkpoints/former-best-step-")
    assert rollcast.evaluate(f"{url}/{Path(former).parent}", 1).mean_return == 100


def test_a_resume_keeps_its_scores_until_the_envs_code_has_changed():
    write_shop()
    train_shop(100, updates=1)
    assert train_shop(100, updates=2, stop_at=99, resume=True).stop_reason == "stop_at"
    write_shop(fee=30)
    summary = train_shop(100, updates=2, stop_at=99, resume=True)
    assert (summary.stop_reason, summary.mean_return) == ("updates", 70)
    assert "afresh: tariff.py has changed" in Path("run/log.txt").read_text()


def test_a_learner_without_the_code_hears_of_a_change_from_its_actor(start):
    write_shop("far")
    for updates, fee, resume in ((1, 0, ()), (2, 30, ("--resume",))):
        write_shop("far", fee=fee)
        flags = ("--env", "shop.py:Shop", "--run-dir", "run", "--updates", updates, *resume)
        learner = start("learner", *ANY_PORTS, *flags)
        start("actor", "--learner", learner.address, "--env", "far/shop.py:Shop")
        output = learner.exits(0)
    assert output.count("afresh: tariff.py has changed") == 1
    assert summary_of("run")["mean_return"] == -29


@cases(
    ("change", "words"),
    {
        "other spelling": ({"id": "./shop.py:Shop"}, []),
        "secret and render mode": (
            {"kwargs": {"api_key": "rotated", "level": "one", "render_mode": "human"}},
            [],
        ),
        "other class": ({"id": "shop.py:Stall"}, ["env.id was shop.py:Shop and is shop.py:Stall"]),
        "other kwarg": (
            {"kwargs": {"api_key": "first", "level": "two"}},
            ["env.kwargs.level has changed"],
        ),
        "new wrapper": (
            {"wrappers": [{"horizon": 9}]},
            ["env.wrappers.0.horizon was unset and is 9"],
        ),
        "new time limit": ({"max_episode_steps": 5}, ["env.max_episode_steps was unset and is 5"]),
    },
)
def test_what_counts_as_another_task(change, words):
    env = {"id": "shop.py:Shop", "kwargs": {"api_key": "first", "level": "one"}}
    then, now = (Task(rollcast.Config(env=each), EnvCode()) for each in (env, env | change))
    assert then.changes_to(now) == words


def test_a_partial_is_recorded_as_its_class_and_arguments_and_beats_the_runs():
    config = {"env": {"kwargs": {"reward": 100}}}
    rollcast.train(config, env=partial(toy_envs.Match, 0.0, reward=5), updates=1, **QUICK)
    env = find_checkpoint("run").config["env"]
    assert (env["id"], env["kwargs"]) == ("toy_envs:Match", {"reward": 5, "offset": 0})
    right = rollcast.evaluate("run").mean_return / 5
    assert right > 0
    for reward in (7, toy_envs.np.float32(7)):  # The second is nothing that a config could hold.
        played = rollcast.evaluate("run", env=partial(toy_envs.Match, reward=reward))
        assert played.mean_return == pytest.approx(7 * right)


def test_another_env_is_evaluated_with_those_of_the_runs_kwargs_that_it_takes(caplog):
    shop = f"{write_shop()}:Shop"
    rollcast.train(env={"id": shop, "kwargs": {"price": 3, "doubled": True}}, updates=1, **QUICK)
    build = references.resolve(shop)
    assert rollcast.evaluate("run", 1, env=lambda **kwargs: build(**kwargs)).mean_return == 6
    assert "does not take" not in caplog.text
    assert rollcast.evaluate("run", 1, env=lambda price: build(price)).mean_return == 3
    assert rollcast.evaluate("run", 1, env=lambda: build(5)).mean_return == 5
    assert "does not take the run's price, doubled." in caplog.text


def test_a_function_in_a_wrappers_arguments_may_be_bound():
    env = {"id": "CartPole-v1", "wrappers": [partial(gym.wrappers.TransformReward, func=abs)]}
    assert rollcast.train(env=env, updates=1, **QUICK).updates == 1


def test_eval_from_another_folder_finds_the_code_and_its_data(monkeypatch):
    reading = "self.pay = float(open(label).read()) + float(open('bonus').read())"
    write_shop("home", text=SHOP.replace("self.pay = price * (2 if doubled else 1) - FEE", reading))
    Path("home/data").mkdir()
    Path("home/data/pay.txt").write_text("40")
    Path("home/bonus").write_text("2")
    monkeypatch.chdir("home")
    env = {"id": "shop.py:Shop", "kwargs": {"label": "data/pay.txt"}}
    rollcast.train(env=env, updates=1, **QUICK)
    monkeypatch.chdir("..")
    here = Path.cwd()
    assert rollcast.evaluate("home/run", 1).mean_return == 42
    assert rollcast.load_policy("home/run").make_env().unwrapped.pay == 42
    assert Path.cwd() == here
    Path("bonus").write_text("3")
    assert rollcast.evaluate("home/run", 1, env="home/shop.py:Shop").mean_return == 43


def test_the_closing_command_can_be_pasted_and_init_from_shows_both_spaces():
    folder = "my runs/it's $HOME"
    flags = (*ANY_PORTS, "--actors", 1, "--updates", 1)
    output = in_process("train", "--env", "CartPole-v1", "--run-dir", folder, *flags).output
    advice = output.partition("To go on, give ")[2].partition(" and a higher")[0]
    assert shlex.split(advice) == ["--resume", "--run-dir", folder]
    refused = in_process("train", "--env", "toy_envs:Match", "--init-from", folder, *flags)
    assert refused.exit_code == 2
    assert "The weights: observation: box float32[4]" in refused.output
    assert "The env: observation: box float32[1]" in refused.output
    assert json.loads(Path(folder, "summary.json").read_text())["updates"] == 1
