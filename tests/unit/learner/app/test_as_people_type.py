"""Counts and times as people write them, and hints for what they try first."""

from pathlib import Path

import pytest

from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import setting_layers
from support.cases import cases
from support.processes import in_process


def config_of(*settings):
    return prepare_launch(None, setting_layers({}, settings)).config


@pytest.mark.parametrize(
    ("text", "count"),
    [("1M", 10**6), ("500k", 500_000), ("1,000,000", 10**6), ("2.5 m", 2_500_000), ("1B", 10**9)],
)
def test_counts(text, count):
    config = config_of(f"steps={text}", f"eval.every_steps={text}")
    assert config.steps == config.eval.every_steps == count


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1h30m", 5400), ("90 s", 90), ("3,600", 3600), ("1d", 86400)],
)
def test_times(text, seconds):
    config = config_of(f"max_seconds={text}", f"checkpoint.every_seconds={text}")
    assert config.max_seconds == config.checkpoint.every_seconds == seconds


def test_text_and_the_users_own_arguments_stay_as_they_are():
    config = config_of("run_dir=1M", "env.kwargs.size=1k", "algo.replay.capacity=1M", "algo=sac")
    assert (config.run_dir, config.env.kwargs) == ("1M", {"size": "1k"})
    assert config.algo.replay.capacity == 10**6


@cases(
    ("words", "hint"),
    {
        "a key as a flag": ("--lr 3e-4", "Give --set algo.lr=VALUE"),
        "a dotted flag": ("--algo.gamma=0.9", "Give --set algo.gamma=VALUE"),
        "another trainer's": ("--learning-rate 3e-4", "Give --set algo.lr=VALUE"),
        "another's for a flag": ("--total-timesteps 1M", "Did you mean '--steps'?"),
        "no --set": ("algo.lr=3e-4", "as in --set algo.lr=..."),
        "one --set for two": ("--set algo.lr=3e-4 seed=1", "as in --set seed=..."),
        "a time for steps": ("--steps 2h", "For a time, give --max-seconds."),
        "a decimal comma": ("--steps 1,5M", "should be a whole number"),
        "dots": ("--steps 1.000.000", "should be a whole number"),
        "a fraction": ("--steps 1.0005k", "should be a whole number"),
    },
)
def test_hints_for_flags(words, hint):
    result = in_process("train", "--env", "CartPole-v1", *words.split())
    assert result.exit_code == 2 and hint in result.output, result.output


@cases(
    ("name", "text", "hint"),
    {
        "toml": ("run.toml", 'steps = 100\n[env]\nid = "CartPole-v1"\n', "is TOML"),
        "toml with a section first": ("run.toml", '[env]\nid = "CartPole-v1"\n', "is TOML"),
        "toml by another name": ("run.yaml", "steps = 100\n", "is TOML"),
        "ml-agents": ("a.yaml", "behaviors: {Ball: {trainer_type: ppo}}", "import-mlagents a.yaml"),
        "old ml-agents": ("a.yaml", "default: {trainer: ppo}", "import-mlagents a.yaml"),
    },
)
def test_hints_for_files(name, text, hint):
    Path(name).write_text(text)
    result = in_process("train", name)
    assert result.exit_code == 2 and hint in result.output, result.output
