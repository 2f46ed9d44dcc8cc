"""Config files as people and tools write them: bare words, tabs, sorted keys, and limits."""

import shutil
from pathlib import Path

import pytest

from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.core.config import yaml_text
from support.cases import cases
from support.configs import config, refusal
from support.paths import STORED_RUNS

STORED = STORED_RUNS / "format-1"
TYPED = """
from typing import Any, Literal, Optional
from toy_envs import Match

class Base(Match):
    def __init__(self, inherited: str = ""): ...

class Typed(Base):
    def __init__(
        self, flag=False, mode="fast", name: str = "", maybe: Optional[str] = "a",
        either: str | bool = "", choice: Literal["on", "off"] = "on", names: list[str] = (),
        options: dict[str, Any] = None, **others,
    ): ...
"""


@cases(
    ("key", "text", "value"),
    {
        "flag no": ("flag", "no", False),
        "flag Off": ("flag", "Off", False),
        "flag yes": ("flag", "yes", True),
        "flag None": ("flag", "None", None),
        "quoted": ("flag", "'no'", "no"),
        "tagged": ("flag", "!!str no", "no"),
        "unknown parameter": ("unknown", "[on, n, none]", [True, "n", "none"]),
        "text default": ("mode", "off", "off"),
        "str": ("name", "None", "None"),
        "inherited str": ("inherited", "no", "no"),
        "optional no": ("maybe", "no", "no"),
        "optional None": ("maybe", "None", None),
        "str or bool": ("either", "no", False),
        "literal": ("choice", "off", "off"),
        "list of str": ("names", "[on, off]", ["on", "off"]),
        "dict": ("options", "{on: off}", {"on": False}),
    },
)
def test_a_bare_word_is_text_only_for_a_parameter_that_takes_text(key, text, value):
    Path("typed.py").write_text(TYPED)
    file = f"env:\n  id: typed.py:Typed\n  kwargs: {{{key}: {text}}}"
    by_flag = config("--env", "typed.py:Typed", "--set", f"env.kwargs.{key}={text}")
    assert config(file=file).env.kwargs == by_flag.env.kwargs == {key: value}
    stored = yaml_text.write_stored(by_flag.model_dump(mode="json"))
    assert config(file=stored).env.kwargs == {key: value}


def test_bare_words_are_read_alike_in_every_section():
    found = config(
        file="""
env: {id: FrozenLake-v1, kwargs: {is_slippery: no}, wrappers: [{"a:B": {loud: off}}]}
callbacks: [{"a:C": {loud: on}}]
model: {encoder: "a:D", kwargs: {bias: no}, normalize_observations: no, recurrent: None}
curricula: {wind: {parameters: {gusts: [off, on]}, thresholds: 1}}
policies: {no: {agents: [None, off]}}
"""
    )
    assert found.env.kwargs == {"is_slippery": False}
    assert found.env.wrappers == [{"a:B": {"loud": False}}]
    assert found.callbacks == [{"a:C": {"loud": True}}]
    assert (found.model.kwargs, found.model.recurrent) == ({"bias": False}, None)
    assert not found.model.normalize_observations
    assert found.curricula["wind"].parameters == {"gusts": [False, True]}
    assert found.policies["no"].agents == ["None", "off"]


def test_a_stored_run_keeps_the_text_that_it_was_trained_with():
    shutil.copytree(STORED, "run")
    stored = Path("run/config.yaml")
    text = stored.read_text()
    assert "  kwargs: {}\n  wrappers" in text
    stored.write_text(text.replace("  kwargs: {}\n  wrappers", "  kwargs: {a: no}\n  wrappers"))
    resume = ("--resume", "--run-dir", "run")
    assert config(stored).env.kwargs == config(*resume).env.kwargs == {"a": "no"}
    assert config(*resume, file="env: {kwargs: {a: no, b: no}}").env.kwargs == {
        "a": "no",
        "b": False,
    }
    assert config(*resume, "--set=env.kwargs.a=false").env.kwargs == {"a": False}


@cases(
    "text",
    {
        "no bytes": "",
        "newline": "\n",
        "comment": "# steps: 5\n",
        "document marker": "---\n",
        "bom": "\ufeff",
    },
)
def test_an_empty_file_is_refused(text):
    assert "run.yaml:1: the file has no settings" in refusal(file=text)


def test_a_tab_is_a_space_anywhere_but_in_the_indentation():
    file = "steps:\t5\t# few\n\t\nmodel:\t\n  hidden:\n    -\t8\t\nenv:\t{id:\tAcrobot-v1}\n"
    found = config(file=file)
    assert (found.steps, found.model.hidden, found.env.id) == (5, (8,), "Acrobot-v1")
    assert "Indent with spaces" in refusal(file="model:\n  \thidden: [8]")


def aliases(merged=False):
    lines = ["x-0: &a0 {k: 1}"]
    for level in range(1, 10):
        ten = f"[{', '.join([f'*a{level - 1}'] * 10)}]"
        lines.append(f"x-{level}: &a{level} " + (f"{{<<: {ten}}}" if merged else ten))
    return "\n".join([*lines, "env: {kwargs: {a: *a9}}"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (aliases(), "run.yaml:6: aliases may repeat at most 100,000 values"),
        (aliases(merged=True), "aliases may repeat at most 100,000 values"),
        (f"x-a: &a {'b' * 200_000}\nx-b: [{'*a, ' * 100}]", "aliases may repeat"),
        ("steps: " + "[" * 600, "run.yaml:1: lists and mappings may be nested at most 64 deep"),
        ("x-0: &a0 0\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "64 deep"),
        ("#" * (5 << 20), "is over 4 MiB"),
    ],
    ids=["aliases", "merges", "long text", "brackets", "chain", "size"],
)
def test_a_file_past_a_limit_is_refused(text, words):
    assert words in refusal(file=text)


@cases("setting", {"brackets": "steps=" + "[" * 600, "dots": "env.kwargs" + ".a" * 2000 + "=1"})
def test_a_setting_past_a_limit_is_refused(setting):
    assert "at most 64 deep" in refusal("--set", setting)


def test_a_resumed_run_keeps_the_order_of_its_policies():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("run_dir: run\npolicies: {all: {agents: '*'}, one: {}}")
    assert list(prepare_launch(Path("run/config.yaml"), [], resume=True).config.policies) == [
        "all",
        "one",
    ]
