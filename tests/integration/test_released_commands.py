"""The commands and config files in the user docs of release 0.1.0 still work.

`released_programs/` has the files. Change a command only for a break whose upgrade step is in
CHANGELOG.md. The tests in `deploy/` cover the commands of Docker, Helm and Slurm.
"""

import shlex
import shutil
from pathlib import Path

import click
import pytest

from rollcast import cli
from rollcast_actor import cli as actor_cli
from rollcast_learner.app import cli as learner_cli
from rollcast_learner.app.config.launch import PRESETS, prepare_launch
from support.cases import cases
from support.paths import TESTS
from support.processes import in_process, printed_by, summary_of

BRIEF = "updates=2; actors=1; envs=2; metrics_port=0; algo.unroll_length=8; algo.batch_size=32"

# Where the docs say RUN or show only a config file, the words that it takes to run are added.
SCRIPTS = {
    "one policy for three agents": "train --env mpe/simple_spread-v4 --steps 2e5",
    "two policies": "train speaker-listener",
    "frozen prey": """
        train --env mpe/simple_tag-v4 --set policies.prey.agents=[agent_0] --run-dir runs/earlier
        train hunters.yaml --run-dir run
        eval run
        export run --policy hunters --out hunters.onnx
    """,
    "td3": "train td3.yaml --env Pendulum-v1",
    "replay": "train replay.yaml --env CartPole-v1 --set algo.replay.warmup=32",
    "rudder": """
        train examples/delayed.yaml --run-dir run --set algo.batch_size=208
        plot run --y rewards
        train --env CartPole-v1 --set algo.rudder=true
    """,
    "own algorithm": "train --env CartPole-v1 --algo examples/reinforce.py:Reinforce --stop-at 475",
    "config file": "train run.yaml --steps 1e6 --set algo.lr=1e-4 --set 'model.hidden=[256, 256]'",
    "curriculum": "train examples/doors.yaml",
    "own env": """
        check-env my_env.py:MyEnv
        train --env my_env.py:MyEnv
    """,
    "wrappers": "train wrappers.yaml",
    "metrics of an env": "train monitored.yaml --set callbacks=[]",
    "after training": """
        train evaluated.yaml --env CartPole-v1 --run-dir runs/first
        eval runs/first --stochastic --best
        eval runs/first --episodes 1 --video play.mp4
        export runs/first --out policy.onnx
        plot runs/first --x seconds --y eval --out curves.png
        train --resume --run-dir runs/first --steps 2e6 --updates 3
        train runs/first/config.yaml
    """,
    "sync": "train --env CartPole-v1 --sync --actors 4 --seed 0 --set algo.batch_size=64",
    "repeats": """
        train --env CartPole-v1 --steps 5e4 --runs 3 --run-dir runs/three
        plot runs/three
    """,
    "grid": "sweep examples/sweep.yaml --set sweep.seeds=1 --set algo.batch_size=128",
    "search": "sweep search.yaml --set 'sweep={samples: 1, seeds: 1}' --set updates=14",
}

# These need a GPU, a display, another machine or a program that is not ours, or they take over the
# process. `e2e/` and the adapters' tests run commands of the same kinds.
ONLY_READ = """
learner --port 50051
learner --stop-at 0.95 --envs 64
learner --sync --actors 4
learner lunarlander --host 0.0.0.0 --run-dir s3://bucket/lander --resume
learner --ship sim --env sim/game.py:make --host 0.0.0.0
learner --host 0.0.0.0 --tls-cert learner.pem --tls-key learner.key
learner atari-gpu --host 0.0.0.0
actor --learner localhost:50051
actor --learner s3://bucket/lander --processes 16
actor --learner learner-host --token TOKEN --trust-learner
actor --learner learner-host:50051 --tls-ca ca.pem
actor --learner learner-host:50051 --tls
rollcast status learner-host:50051 --json
rollcast train atari-gpu --stop-at 18
rollcast train cartpole-gpu
rollcast train flatland --run-dir runs/trains
rollcast eval runs/trains --video trains.gif
rollcast eval RUN --episodes 100 --json
rollcast eval RUN --render
rollcast eval RUN --env unity:
rollcast check-env unity:Builds/Game.x86_64 --set env.kwargs.no_graphics=true
rollcast train --env unity:Builds/Game.x86_64 --set env.kwargs.no_graphics=true --run-dir run
rollcast export run --unity --policy Walker --out Walker.onnx
"""

TRAINING_FLAGS = """
    env algo seed set init-from lesson steps updates max-seconds stop-at actors envs inference
    device threads sync host port metrics-port token advertise ship tls-cert tls-key tls-ca
    run-dir resume force debug
"""
CLIENT_FLAGS = "token tls tls-ca tls-name tls-cert tls-key"
FLAGS = {
    "learner": TRAINING_FLAGS,
    "actor": f"""
        learner envs processes env threads give-up-seconds hang-seconds restarts trust-learner
        cache-dir {CLIENT_FLAGS}
    """,
    "rollcast train": f"{TRAINING_FLAGS} runs parallel",
    "rollcast check-env": "set seconds",
    "rollcast status": f"json {CLIENT_FLAGS}",
    "rollcast eval": "episodes best stochastic seed lesson env max-episode-steps json video render",
    "rollcast export": "out policy best stochastic unity",
    "rollcast plot": "out x y",
    "rollcast sweep": "set sweep-dir storage parallel retry",
    "rollcast import-mlagents": "out curriculum sampler behavior env force",
}
PRESET_NAMES = """
    acrobot airstriker atari atari-gpu cartpole-gpu cartpole-memory cartpole-q doorkey flatland
    halfcheetah hopper lunarlander minatar-impala minatar-ppo platformer platformer-lstm
    speaker-listener spread tictactoe
"""
MAINS = {"rollcast": cli.main, "learner": learner_cli.main, "actor": actor_cli.main}


@pytest.fixture(autouse=True)
def users_files(isolated):
    shutil.copytree(Path(__file__).with_name("released_programs"), ".", dirs_exist_ok=True)


@cases("script", SCRIPTS)
def test_its_commands_run(script, monkeypatch):
    monkeypatch.setenv("ROLLCAST_SET", BRIEF)
    for line in script.strip().splitlines():
        done = in_process(*shlex.split(line))
        assert done.exit_code == 0, f"{line}\n{done.output}"
    summaries = [summary_of(path.parent) for path in Path().rglob("summary.json")]
    assert summaries and all(summary["stop_reason"] == "updates" for summary in summaries)


@cases("line", {line.strip()[:80]: line for line in ONLY_READ.strip().splitlines()})
def test_the_words_of_its_other_commands_are_accepted(line, monkeypatch):
    invoked = []
    monkeypatch.setattr(click.Command, "invoke", lambda command, _: invoked.append(command.name))
    program, *words = shlex.split(line)
    done = printed_by(MAINS[program], *words)
    assert done.exit_code == 0, done.output
    assert invoked[-1] == (words[0] if program == "rollcast" else program)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    program, *words = command.split()
    shown = printed_by(MAINS[program], *words, "--help").output.replace(",", " ").split()
    assert [flag for flag in FLAGS[command].split() if f"--{flag}" not in shown] == []


def test_its_presets_are_there():
    assert set(PRESET_NAMES.split()) <= {path.stem for path in PRESETS.iterdir()}


def test_its_configs_for_unity_are_read():
    trainer = TESTS / "unit/rollcast/mlagents_files/current.yaml"
    done = in_process("import-mlagents", trainer, "--env", "builds/Walker", "--out", "walker.yaml")
    assert done.exit_code == 0, done.output
    assert prepare_launch(Path("walker.yaml"), []).config.env.id == "unity:builds/Walker"
    assert prepare_launch(Path("soccer.yaml"), []).config.policies["purple"].frozen
