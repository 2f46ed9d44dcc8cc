"""Settings, from files, flags and the environment."""

from pathlib import Path

import pytest

from rollcast_actor.adapters.registry import find_env
from rollcast_learner.algorithms.ppo import PPOConfig
from rollcast_learner.app.config.launch import PRESETS, prepare_launch
from rollcast_learner.app.config.layers import setting_layers
from rollcast_learner.core.config import yaml_text
from support.cases import cases
from support.configs import config, refusal

CLEAN = """\
env:
  id: CartPole-v1
  kwargs: {name: café}
algo:
  name: ppo
  lr: 1e-4
  clip: 1e-4
seed: 3
"""


@cases(
    ("text", "number"),
    {
        "1e6": ("1e6", 10**6),
        "5.0e4": ("5.0e4", 50_000),
        "1_000_000": ("1_000_000", 10**6),
        "3e9": ("3e9", 3 * 10**9),
    },
)
def test_numbers_are_numbers_everywhere(text, number, monkeypatch):
    from_file = config(file=f"steps: {text}\nenv: {{id: CartPole-v1, kwargs: {{n: {text}}}}}")
    from_set = config("--set", f"steps={text}", "--set", f"env.kwargs.n={text}")
    assert from_file.steps == from_set.steps == config("--steps", text).steps == number
    assert from_file.env.kwargs == from_set.env.kwargs == {"n": number}
    monkeypatch.setenv("ROLLCAST_STEPS", text)
    assert config().steps == number


@cases(
    "content",
    {
        "bom": CLEAN.encode("utf-8-sig"),
        "crlf": CLEAN.replace("\n", "\r\n").encode(),
        "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "upper case": CLEAN.replace("ppo", "PPO"),
        "anchor": CLEAN.replace("lr: 1e-4", "lr: &small 0.0001").replace(
            "clip: 1e-4", "clip: *small"
        ),
        "merge key": "x-base: &base {lr: 1e-4, clip: 0.3}\n"
        + CLEAN.replace("lr: 1e-4", "<<: *base"),
        "document marker": f"---\n{CLEAN}model:\n# the end\n",
    },
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    clean = config(file=CLEAN)
    assert (clean.algo.lr.at(0.5), clean.env.kwargs) == (1e-4, {"name": "café"})
    assert config(file=content, name="mes réglages.yaml") == clean


def test_a_flag_beats_the_environment_which_beats_the_file(monkeypatch):
    file = "steps: 1\nenvs: 1\nseed: 1\nupdates: 1\nalgo: {lr: 0.5, gamma: 0.5}"
    for name in ("STEPS", "ENVS", "SEED"):
        monkeypatch.setenv(f"ROLLCAST_{name}", "2")
    monkeypatch.setenv("ROLLCAST_SET", "algo.epochs=2; algo.gamma=0.2")
    got = config("--steps", "3", "--set", "envs=3", "--set", "algo.gamma=0.3", file=file)
    assert (got.steps, got.envs, got.seed, got.updates) == (3, 3, 2, 1)
    assert (got.algo.lr.start, got.algo.epochs, got.algo.gamma) == (0.5, 2, 0.3)


def test_short_forms_merge_with_long_ones():
    got = config(
        "--set",
        "algo.gamma=0.5",
        "--set",
        "env.vectorize=sync",
        file="algo: impala\nenv: Acrobot-v1",
    )
    assert (got.algo.name, got.algo.gamma) == ("impala", 0.5)
    assert (got.env.id, got.env.vectorize) == ("Acrobot-v1", "sync")


def test_zero_is_a_seed_and_an_unset_seed_is_drawn():
    assert config("--seed", "0").seed == 0
    assert len({config().seed for _ in range(3)}) == 3


def test_a_run_has_a_default_length_only_without_another_limit():
    assert config().steps == config("--stop-at", "-250").steps == 1_000_000
    assert config("--max-seconds", "5").steps is None


def test_all_mistakes_come_at_once_with_their_lines():
    file = "env: CartPol-v1\nalgo:\n  learing_rate: 1e-3\n  gamma: 2\n"
    file += "steps: 5\nsteps: 6\nmodel: {hiden: [8]}"
    assert refusal("--envs", "many", file=file).splitlines() == [
        "error: The config has 6 problems:",
        "  run.yaml:6: steps is also set at run.yaml:5. Remove one.",
        "  run.yaml:4: algo.gamma should be less than or equal to 1, but is 2.",
        "  run.yaml:3: there is no setting algo.learing_rate. Did you mean algo.lr?",
        "  run.yaml:7: there is no setting model.hiden. Did you mean model.hidden?",
        "  --envs: envs should be a whole number, but is 'many'.",
        "  run.yaml:1: There is no env 'CartPol-v1'. Did you mean 'CartPole-v1'? If a package "
        "registers it when it is imported, give its_module:CartPol-v1.",
    ]


@cases(
    ("file", "message"),
    {
        "tab": (
            "algo:\n\tlr: 1",
            "run.yaml:2: YAML does not allow a tab here. Indent with spaces.",
        ),
        "key outside its section": (
            "seed: 1\nlr: 1e-3",
            "run.yaml:2: there is no setting lr. Did you mean algo.lr?",
        ),
        "another algorithm's key": (
            "algo: {name: impala, clip: 0.1}",
            "It belongs to ppo, and this run uses impala.",
        ),
        "unknown algorithm": (
            "algo: pop",
            "td3, sac, bc, or your own module:Class. Did you mean 'ppo'?",
        ),
        "batch does not divide": (
            "algo: {batch_size: 500, unroll_length: 64}",
            "a multiple of unroll_length (64), such as 512",
        ),
        "text for a number": (
            "algo: {lr: fast}",
            "algo.lr should be a number from 0 up, or a schedule",
        ),
        "half a schedule": ("algo: {lr: {start: 1}}", "algo.lr.end is missing"),
        "exponential to 0": (
            "algo: {lr: {start: 1, end: 0, shape: exponential}}",
            "cannot start or end at 0",
        ),
        "nan": ("algo: {gamma: .nan}", "algo.gamma should be a finite number"),
        "infinite kwarg": (
            "env: {kwargs: {limit: .inf}}",
            "env.kwargs should hold only finite numbers",
        ),
        "number as key": ("env: {kwargs: {names: {1: a}}}", "keys should be text"),
        "unknown wrapper": ("env: {wrappers: [gray]}", "Did you mean 'grey'?"),
        "wrapper's argument": (
            "env: {wrappers: [{resize: 84}]}",
            "resize is written like {resize: [84, 84]}",
        ),
        "wrapper order": (
            "env: {wrappers: [{frame_stack: 4}, grey]}",
            "grey should come before frame_stack",
        ),
        "feed without memory": ("model: {feed_action_reward: true}", "needs recurrent"),
        "bool for a number": ("steps: true", "steps should not be true or false"),
        "fraction": ("steps: 1.5", "steps should be a whole number"),
        "device": ("device: gpu", "device should be auto, cpu, cuda or cuda:N"),
        "token": ("token: hunter2", "Give --token or ROLLCAST_TOKEN instead."),
        "list": ("- steps", "run.yaml:1: a config is made of `key: value` lines"),
        "open bracket": ("steps: [1\nseed: 2", "run.yaml:2: "),
        "unregistered env": ("env: highway-fast-v0", "give its_module:highway-fast-v0."),
        "file without a name": ("env: depot.py", "as depot.py:MyEnv"),
        "no module": ("env: nowhere:make", "There is no module 'nowhere'"),
        "no file": ("env: nowhere.py:make", "There is no file"),
        "typo in class": ("env: toy_envs:Mach", "Did you mean 'Match'?"),
        "python tag": (
            "env: !!python/object/apply:os.getcwd []",
            "run.yaml:1: could not determine a constructor",
        ),
        "no-break space": (
            "env: CartPole-v1\u00a0# from a page",
            r"run.yaml:1: There is no env 'CartPole-v1\xa0# from a page'",
        ),
        "no-break indent": (
            "algo:\n\u00a0\u00a0lr: 1e-3",
            r"run.yaml:2: there is no setting '\xa0\xa0lr'. Did you mean algo.lr?",
        ),
        "markdown fence": ("```yaml\nseed: 1\n```", "run.yaml:1: found character '`'"),
        "latin-1": (b"seed: \xe9\xff", "is not YAML in UTF-8 or UTF-16"),
    },
)
def test_a_bad_file_names_the_cause(file, message):
    assert message in refusal(file=file)


@cases(
    ("words", "message"),
    {
        "no file": (["absent.yaml"], "Cannot read the config absent.yaml"),
        "set without value": (["--set", "algo.lr"], "as key=value"),
        "unknown choice": (
            ["--inference", "remote"],
            "--inference: inference should be 'auto', 'central' or 'local'",
        ),
        "typo in preset": (["lunarlandr"], "Did you mean 'lunarlander'?"),
        "typo in flag": (["--stpes", "5"], "There is no option --stpes. Did you mean '--steps'?"),
        "no value": (["--steps"], "Option '--steps' requires an argument. See `rollcast train"),
        "flag as value": (
            ["--run-dir", "--force"],
            "Option '--run-dir' requires an argument. See `rollcast train --help`.",
        ),
        "zero runs": (
            ["--runs", "0"],
            "--runs should be a whole number from 1 to 10,000, but is '0'.",
        ),
        "parallel alone": (["--parallel", "2"], "--parallel needs --runs"),
        "two presets": (["acrobot", "hopper"], "unexpected extra argument (hopper)"),
        "env as config": (["CartPole-v1"], "give --env CartPole-v1"),
        "env file as config": (["sim/depot.py:Depot"], "give --env sim/depot.py:Depot"),
        "sync without actors": (
            ["--env", "CartPole-v1", "--sync"],
            "error: --sync: sync needs actors",
        ),
        "nothing to resume": (
            ["--resume", "--run-dir", "runs/lern"],
            "There is no run to resume in runs/lern.",
        ),
        "resume without folder": (["--resume"], "--resume needs --run-dir"),
        "resume and force": (["--resume", "--force"], "Give only one"),
    },
)
def test_bad_flags_name_the_cause(words, message):
    assert message in refusal(*words)


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.iterdir()))
def test_every_preset_is_valid(preset):
    if preset == "flatland":  # Its env is looked up in an environment of its own.
        assert prepare_launch(Path(preset), []).config.env.id == "flatland"
    else:
        assert config(preset, "--set", "envs=3").env.id


def test_a_written_config_reads_back_equal():
    first = config(
        "--set",
        "algo.lr={start: 1e-3, end: 1e-5, shape: cosine}",
        "--set",
        "env.kwargs={s: '1e3', t: 'no\u00a0break'}",
        file=CLEAN,
    )
    assert (
        config(file=yaml_text.write(first.model_dump(mode="json"))).model_dump()
        == first.model_dump()
    )


def test_a_value_may_begin_with_a_dash_and_the_file_may_come_last():
    given = config("--stop-at", "-1e2", "--run-dir", "-x", "--set", "seed=3", "acrobot")
    assert (given.stop_at, given.run_dir, given.seed, given.env.id) == (-100, "-x", 3, "Acrobot-v1")


def test_a_token_in_one_word_with_its_flag_is_not_shown():
    assert (
        refusal("--token SECRET")
        == "error: Give --token and its value as two words, or with = between.\n"
    )


def test_repeats_and_trials_may_resume_without_an_env():
    assert prepare_launch(
        None, setting_layers({"run_dir": "x"}, []), resume=True, find_env=find_env
    ).resume


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("ROLLCAST_RESUME", "maybe")
    assert "ROLLCAST_RESUME should be true or false, but is 'maybe'." in refusal()


def test_a_key_without_a_value_has_its_default():
    assert config(file="algo:\n  name:\n  epochs: 2\nmodel:").algo.name == "ppo"


def test_a_subclass_keeps_its_own_defaults_in_any_edition_and_for_any_spaces():
    class Own(PPOConfig):
        gamma: float = 0.9

    for others in (Own.first_defaults, Own.image_defaults):
        algo = Own().with_defaults(others)
        assert (algo.gamma, algo.gae_lambda) == (0.9, 0.95)


def test_image_defaults_yield_to_the_users_settings():
    algo = config("--set", "algo.epochs=7").algo
    algo = algo.with_defaults(algo.image_defaults)
    assert (algo.epochs, algo.clip.start) == (7, 0.1)
