"""The config's sections for policies, curricula and Unity."""

from pathlib import Path

import pytest

import rollcast
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.launch import prepare_launch
from support.cases import cases


def test_a_policys_settings_lie_over_the_common_ones():
    Path("run.yaml").write_text(
        "algo: {lr: 0.5, epochs: 3}\nmodel: {hidden: [7]}\npolicies:\n"
        "  a: {algo: {epochs: 2}}\n  b: {algo: IMPALA, model: {activation: relu}}\n  c:\n"
    )
    config = prepare_launch(Path("run.yaml"), []).config
    a, b, c = (config.for_policy(name) for name in "abc")
    assert (a.algo.lr.start, a.algo.epochs, c.algo.epochs) == (0.5, 2, 3)
    assert b.algo == rollcast.ImpalaConfig()
    assert (b.model.hidden, b.model.activation) == ((7,), "relu")


@cases(
    ("text", "words"),
    {
        "typo in algo": (
            "policies:\n  a:\n    algo:\n      epohcs: 2",
            r"run.yaml:4.*Did you mean algo.epochs",
        ),
        "typo in key": ("policies:\n  a: {frozn: true}", r"run.yaml:2.*Did you mean 'frozen'"),
        "init_policy alone": ("policies:\n  a: {init_policy: b}", "needs init_from"),
        "sync": ("policies: {a: {}}\nsync: true\nactors: 1", "single-agent"),
    },
)
def test_a_mistake_in_a_policy_is_located(text, words):
    Path("run.yaml").write_text(text)
    with pytest.raises(rollcast.UsageError, match=words):
        prepare_launch(Path("run.yaml"), [])


@cases(
    ("text", "words"),
    {
        "typo": ("kwargs: {timescale: 1}", "no env.kwargs.timescale. Did you mean 'time_scale'"),
        "wrong types": (
            "kwargs: {args: -x, width: 0.5}",
            "args should be a list.*\n.*width should be a whole",
        ),
        "bad values": ("kwargs: {no_graphics: 1, time_scale: 0}", "true or false.*\n.*above 0"),
        "text parameter": (
            "\ncurricula: {a: {thresholds: 1, parameters: {map: [1, cave]}}}",
            "sets map to 'cave'",
        ),
        "list parameter": (
            "\ncurricula: {a: {parameters: {size: [[1, 2]]}}}",
            r"sets size to \[1, 2\]",
        ),
        "non-ascii name": ("\ncurricula: {a: {parameters: {höhe: 1}}}", "ASCII"),
    },
)
def test_a_mistake_in_the_config_is_refused_at_the_start(text, words):
    Path("run.yaml").write_text(f"env:\n  id: 'unity:'\n  {text}", encoding="utf-8")
    with pytest.raises(UsageError, match=words):
        prepare_launch(Path("run.yaml"), [])


@cases(
    ("text", "words"),
    {
        "too few values": (
            "{parameters: {x: [1, 2]}, thresholds: [1, 2]}",
            r"3 lesson\(s\), but x has 2 value",
        ),
        "unknown policy": (
            "{parameters: {x: 1}, policy: red}",
            "names the policy 'red', which is unknown",
        ),
        "unknown sampler": ("{parameters: {x: {unifrom: [1, 2]}}}", "is no sampler"),
        "reversed range": ("{parameters: {x: {uniform: [2, 1]}}}", "a high below its low"),
        "progress over 1": (
            "{parameters: {x: [1, 2]}, thresholds: [50], measure: progress}",
            "from 0 to 1",
        ),
        "typo": ("{parameters: {x: [1, 2]}, treshold: 1}", "Did you mean 'thresholds'"),
        "parameter set twice": (
            "{parameters: {x: 1}}\n  b: {parameters: {x: 2}}",
            "both a and b set x",
        ),
    },
)
def test_a_bad_curriculum_is_refused(text, words):
    Path("run.yaml").write_text(f"curricula:\n  a: {text}\n")
    with pytest.raises(rollcast.UsageError, match=rf"run.yaml:\d.*{words}"):
        prepare_launch(Path("run.yaml"), [])
