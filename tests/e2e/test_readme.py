"""The commands of the README, the tutorial and the examples, taken from those files and run."""

import ast
import csv
import functools
import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import rollcast
from rollcast.cli import COMMANDS
from support.paths import EXAMPLES, ROOT
from support.processes import free_port, summary_of

SWEEP = EXAMPLES / "sweep.yaml"
README = (ROOT / "README.md").read_text()
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
BLOCKS = BLOCK.findall(README)

OURS = ("rollcast", "learner", "actor")
COVERED_BY_MAKE_INSTALLS = ("pip install ", "make ")
COVERED_BY_TEST_OTHER_LANGUAGES = "javascript"
COVERED_BY_TEST_NOTEBOOK = "battery.ipynb"
HEAVY = {"torch", "grpc", "pydantic", "gymnasium"}

SMALL = {"actors": 1, "metrics_port": 0, "seed": 0}
BRIEF = SMALL | {"updates": 2}
# Free-running actors now and then need ten times the steps, on any seed. In lockstep, and with no
# choice left to a stopwatch, every run is the same one.
REPEATABLE = SMALL | {"sync": True, "inference": "local"}


def blocks(language):
    found = [text for kind, text in BLOCKS if kind == language]
    assert found, f"the README has no {language} block"
    return found


def commands_in(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    commands = [words for words in lines if words]
    return [words for words in commands if not " ".join(words).startswith(COVERED_BY_MAKE_INSTALLS)]


def header_command(example):
    text = example.read_text()
    if example.suffix == ".py":
        header = ast.get_docstring(ast.parse(text)) or ""
    else:
        header = "\n".join(itertools.takewhile(lambda line: line[:1] == "#", text.splitlines()))
    return "\n".join(re.findall(r"(?:^|[#:]) *(rollcast .+)", header, re.MULTILINE))


FILES = sorted(p for p in EXAMPLES.iterdir() if p.is_file() and not p.name.startswith("."))
HEADERS = {path.name: text for path in FILES if path != SWEEP and (text := header_command(path))}


@pytest.fixture(autouse=True)
def as_in_the_repositorys_root(isolated):
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("node_modules"))


def as_variable(settings):
    return ";".join(f"{key}={json.dumps(value)}" for key, value in settings.items())


@pytest.fixture
def run(start):
    """Runs a script's commands as processes, on free ports, with settings of the test's."""

    def run(script, settings):
        free_instead_of = functools.cache(lambda _: str(free_port()))
        fixed_port = r"(?:(?<=--port[ =])|(?<=localhost:)|(?<=127\.0\.0\.1:))\d+"
        script = re.sub(fixed_port, lambda port: free_instead_of(port[0]), script)
        started = []
        for words in commands_in(script):
            assert words[0] in OURS, f"nothing tests `{shlex.join(words)}`"
            started.append(start(*words, env={"ROLLCAST_SET": as_variable(settings)}))
            if words[0] == "learner":  # It has a terminal of its own.
                started[-1].wait_until(started[-1].listening, "it listens")
            else:
                started[-1].exits()
        output = "".join(command.exits() for command in started)
        assert "Traceback" not in output
        return output

    return run


def runs_that_stopped_at(reason):
    """The runs in the working directory. There must be one, and each must have trained."""
    folders = [path.parent.resolve() for path in Path().rglob("summary.json")]
    assert folders, "nothing was trained"
    for folder in folders:
        summary = summary_of(folder)
        assert summary["stop_reason"] == reason and summary["steps"] > 0
        assert any(folder.glob("checkpoints/step-*/checkpoint.json"))
    return folders


def test_no_block_of_the_readme_and_no_example_is_left_out():
    assert {kind for kind, _ in BLOCKS} == {"sh", "python"}
    assert README.count("```") == 2 * len(BLOCKS)
    folders = {path.name for path in EXAMPLES.iterdir() if path.is_dir()} - {"__pycache__"}
    assert folders == {COVERED_BY_TEST_OTHER_LANGUAGES}
    tested = [SWEEP.name, COVERED_BY_TEST_NOTEBOOK, *HEADERS]
    named = "".join((EXAMPLES / name).read_text() for name in tested)
    idle = [p.name for p in FILES if p.name not in tested and f"examples/{p.name}:" not in named]
    assert not idle, "an example needs a command in its header, unless another one uses it"


@pytest.mark.parametrize(
    "script",
    [script for script in blocks("sh") if commands_in(script)],
    ids=lambda script: " ".join(commands_in(script)[0]),
)
def test_the_readmes_commands_train(run, script):
    if goal := re.search(r"--stop-at[ =](\S+)", script):
        run(script, REPEATABLE)
        for folder in runs_that_stopped_at("stop_at"):
            assert summary_of(folder)["mean_return"] >= float(goal[1])
    else:
        run(script, BRIEF)
        runs_that_stopped_at("updates")


def test_the_readmes_python_trains_and_evaluates(monkeypatch, capsys):
    monkeypatch.setattr(rollcast, "train", functools.partial(rollcast.train, **BRIEF))
    exec("\n".join(blocks("python")), {"__name__": "__main__"})
    assert runs_that_stopped_at("updates")
    assert re.search(r"^Mean return \d", capsys.readouterr().out, re.MULTILINE)


def test_the_tutorial_leads_from_an_env_to_a_fleet(run):
    tutorial = BLOCK.findall((ROOT / "docs/tutorial.md").read_text())
    assert [kind for kind, _ in tutorial] == ["python", "sh", "sh", "sh", "yaml", "sh"]
    env, check, train, play, config, fleet = (text for _, text in tutorial)
    Path("sim").mkdir()
    Path("sim/room.py").write_text(env)
    Path("room.yaml").write_text(config)

    run(check, {})
    run(train, REPEATABLE)
    assert re.search(r"^Mean return 0\.\d", run(play, {}), re.MULTILINE)
    assert Path("room.onnx").is_file()

    for there, here in {"0.0.0.0": "127.0.0.1", "learner-host": "localhost", "auto": "2"}.items():
        fleet = fleet.replace(there, here)
    run(fleet, {"metrics_port": 0, "seed": 0})
    assert sorted(folder.name for folder in runs_that_stopped_at("stop_at")) == ["fleet", "room"]


@pytest.mark.parametrize("name", HEADERS)
def test_an_example_trains_and_its_policy_plays(run, monkeypatch, name):
    assert f"examples/{name}" in HEADERS[name]
    assert "Inference is local" in run(HEADERS[name], BRIEF | {"eval.episodes": 1, "device": "cpu"})
    for folder in runs_that_stopped_at("updates"):
        monkeypatch.chdir(folder)  # From here, only the run says where the example's code is.
        assert rollcast.evaluate(folder, 1).lengths[0] > 0


def test_the_example_sweep_ranks_a_trial(run):
    # One point of the space shows that the file works.
    space = YAML(typ="safe").load(SWEEP)["sweep"]["parameters"]
    first = {key: values[:1] for key, values in space.items() if isinstance(values, list)}
    one_trial = {"sweep": {"parameters": first, "samples": 1, "seeds": 1}}
    output = run("rollcast sweep examples/sweep.yaml", BRIEF | one_trial)
    assert "Trials: 1 finished." in output
    (trial,) = runs_that_stopped_at("updates")
    sweep = Path("sweeps/sweep").resolve()
    assert trial.is_relative_to(sweep)
    assert len(list(csv.DictReader((sweep / "results.csv").read_text().splitlines()))) == 1
    assert (sweep / "best.yaml").is_file() and (sweep / "results.png").is_file()


def test_help_imports_nothing_heavy(start):
    def help_of(*words):
        output = start(*words, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).exits()
        imported = set(re.findall(r"^import time:.*\| +(\w+)", output, re.MULTILINE))
        assert "rollcast_common" in imported, "imports were not listed"
        assert imported & HEAVY == set(), words
        assert f"usage: {' '.join(words)} " in output.lower()

    for name in OURS:
        help_of(name)
    for subcommand in COMMANDS:
        help_of("rollcast", subcommand)
