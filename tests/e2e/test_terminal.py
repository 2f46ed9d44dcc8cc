"""Commands in a real terminal: the live view, and what happens when the terminal is closed."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rollcast_learner.storage.finding import find_checkpoint
from support.processes import ANY_PORTS, ENDLESS, is_alive, summary_of, wait_until
from support.run_files import SMALL


class Terminal:
    """Runs a command as the foreground job of a real terminal, which can then be closed."""

    def __init__(self, *words, nohup=False):
        self._ours, theirs = pty.openpty()
        os.set_blocking(self._ours, False)
        prelude = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
        command = [*["nohup"] * nohup, Path(sys.executable).with_name(words[0]), *words[1:]]
        self.process = subprocess.Popen(
            [sys.executable, "-c", prelude, *map(str, command)],
            stdin=theirs,
            env=os.environ | {"TERM": "xterm"},
        )
        os.close(theirs)

    def close_when(self, condition):
        def drained_and_ready():
            with contextlib.suppress(OSError):  # There is nothing, or nohup has redirected it.
                os.read(self._ours, 1 << 16)
            return condition()

        wait_until(drained_and_ready)
        self.children = psutil.Process(self.process.pid).children(recursive=True)
        os.close(self._ours)

    def exits(self):
        assert self.process.wait(120) == 0
        wait_until(lambda: not any(is_alive(child.pid) for child in self.children))


@pytest.fixture
def terminal():
    opened = []

    def open_one(*words, **options):
        opened.append(Terminal(*words, **options))
        return opened[-1]

    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    yield open_one
    signal.signal(signal.SIGHUP, before)
    for each in opened:
        each.process.kill()
        each.process.wait()


def reports(run):
    """How many the run has made since its first update."""
    path = Path(run, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return sum(json.loads(line)["updates"] > 0 for line in lines)


def assert_saved_at_its_stop(run):
    summary = summary_of(run)
    assert summary["stop_reason"] == "interrupted"
    assert find_checkpoint(run).run["stats"]["steps"] == summary["steps"] > 0


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_closed_terminal_stops_a_run_with_a_checkpoint(terminal, command):
    config = SMALL | {"steps": 10**9, "report_seconds": 0.1}
    if command == "train":
        run, words = "run", ("train", "run.yaml", "--run-dir", "run", *ANY_PORTS)
    else:
        run, words = "sweeps/run/envs=4/seed-0", ("sweep", "run.yaml")
        config["sweep"] = {"seeds": 1, "parameters": {"envs": [4]}}
    Path("run.yaml").write_text(json.dumps(config))
    job = terminal("rollcast", *words)
    job.close_when(lambda: reports(run))
    job.exits()
    assert_saved_at_its_stop(run)
    assert command == "sweep" or "Stopping at SIGHUP" in Path(run, "log.txt").read_text()


def test_under_nohup_a_learner_goes_on_and_actors_without_it_close_their_envs(terminal):
    Path("closing.py").write_text(
        "import pathlib, toy_envs\n"
        "class Env(toy_envs.Match):\n"
        "    def step(self, action):\n"
        "        pathlib.Path('stepped').touch()\n"
        "        return super().step(action)\n"
        "    def close(self):\n"
        "        pathlib.Path('closed').touch()\n"
    )
    learner = terminal("learner", *ENDLESS, "--env", "closing.py:Env", nohup=True)
    learner.close_when(Path("run/learner.json").exists)
    for more in ((), ("--processes", 1)):
        actor = terminal("actor", "--learner", "./run", "--trust-learner", *more)
        actor.close_when(Path("stepped").exists)
        actor.exits()
        for mark in ("stepped", "closed"):
            assert Path(mark).exists()
            Path(mark).unlink()
    assert learner.process.poll() is None
    learner.process.terminate()
    learner.exits()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_the_live_view():
    import pty
    import subprocess
    import sys

    screen, terminal = pty.openpty()
    words = [sys.executable, "-m", "rollcast", "train", "--updates", "60", "--metrics-port", "0"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(words, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 65536):
                shown += chunk
        except OSError:  # How Linux says that the other end has closed.
            pass
    os.close(screen)
    assert process.returncode == 0
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode())
    assert re.search(
        r"━.* \d+%\s+steps +steps/s +return +episodes +actors +lag +elapsed +left", text
    )
    assert "Waiting for actors." in text or "Nothing has been measured yet." in text
