"""A sweep's file: its limits, and the bare words in it."""

from pathlib import Path

import pytest

import rollcast
from rollcast.sweeps.plan import plan_for_folder, read_plan
from support.cases import cases
from support.processes import in_process
from support.sweeps import GRID, write

TEN = list(range(10))


@cases(
    ("sweep", "words"),
    {
        "seeds": (
            "{seeds: 1e9, parameters: {envs: [1]}}",
            "seeds should be less than or equal to 10000",
        ),
        "combinations": (
            {"parameters": {f"env.kwargs.a{n}": TEN for n in range(40)}},
            "the limit is 100,000",
        ),
        "keys": ({"parameters": {f"env.kwargs.a{n}": [0] for n in range(999)}}, "at most 50 keys"),
    },
)
def test_a_sweep_past_a_limit_is_refused(sweep, words):
    Path("big.yaml").write_text(f"sweep: {sweep}")
    result = in_process("sweep", "big.yaml")
    assert (result.exit_code, Path("sweeps").exists()) == (2, False)
    assert words in result.output


@cases(
    "words", {"runs": ("train", "--runs=1e9"), "parallel": ("sweep", "a.yaml", "--parallel=1e9")}
)
def test_too_many_runs_are_refused(words):
    result = in_process(*words)
    assert result.exit_code == 2
    assert "from 1 to 10,000" in result.output


def test_trials_get_bare_words_as_false_and_true_unless_the_sweep_began_with_text():
    file = "env: {id: FrozenLake-v1, kwargs: {a: Q off Q}}\n"
    file += "sweep: {parameters: {env.kwargs.b: [Q no Q]}}"
    Path("new.yaml").write_text(file.replace("Q", ""))
    Path("text.yaml").write_text(file.replace("Q ", "'").replace(" Q", "'"))

    def kwargs(plan):
        return plan.values(next(plan.sweep.grid()))["env"]["kwargs"]

    plan = read_plan(Path("new.yaml"), [])
    assert kwargs(plan_for_folder(plan, Path())) == {"a": False, "b": False}
    Path(".fingerprint").write_text(read_plan(Path("text.yaml"), []).fingerprint())
    assert kwargs(plan_for_folder(plan, Path())) == {"a": "off", "b": "no"}


@cases(
    ("sweep", "words"),
    {
        "unknown key": (
            {"parameters": {"algo.learning_rate": [1, 2]}},
            r"tiny.yaml:\d+.*Did you mean algo.lr",
        ),
        "range in a grid": (
            {"parameters": {"algo.lr": {"low": 1, "high": 2}}},
            "a grid needs lists",
        ),
        "fractional range": (
            {"search": "tpe", "parameters": {"envs": {"low": 1e1, "high": 1e2}}},
            "a whole number",
        ),
        "reversed range": (
            {"search": "tpe", "parameters": {"envs": {"low": 2, "high": 1}}},
            "envs needs two",
        ),
        "one value": ({"parameters": {"algo.lr": 1}}, "needs a list of values"),
        "seed": ({"parameters": {"seed": [1, 2]}}, "see sweep.seeds"),
        "names collide": (GRID | {"name": "{env.kwargs.wage}"}, "would share a folder"),
        "typo": (GRID | {"sedes": 2}, "Did you mean 'sweep.seeds'"),
    },
)
def test_a_bad_sweep_is_refused_at_the_start(sweep, words):
    with pytest.raises(rollcast.UsageError, match=words):
        read_plan(write(sweep), [])
