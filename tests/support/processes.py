"""Runs Rollcast's commands as real processes, and waits until they reach a state."""

import csv
import http.client
import io
import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rollcast import cli
from rollcast_common.storage.locations import locate
from support.paths import ROOT, USER_CODE
from support.wire import status_of

ANY_PORTS = ("--port", 0, "--metrics-port", 0)
UNHURRIED = f"--set=callbacks={json.dumps([str(USER_CODE / 'unhurried.py:Pause')])}"
ENDLESS = (*ANY_PORTS, UNHURRIED, "--steps", "1e9", "--run-dir", "run")


def sets(**settings):
    """Returns `--set` flags. In a key, `__` stands for a dot."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def program(name):
    """Returns a tool's path. If the tool is missing the test is skipped, or in CI fails."""
    tools = ROOT / ".tools/bin"
    found = shutil.which(name, path=f"{tools}{os.pathsep}{os.environ['PATH']}")
    if not found:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not installed; `make tools` installs it")
    return found


def wait_until(condition, what="the condition", seconds=120):
    """Returns the condition's first true result.

    A costly condition, such as a scrape, is asked less often, since it slows what it waits for.
    """
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(min(0.02 + 30 * (time.thread_time() - before), 0.25))


def _own_ports():
    """Yields ports that neither the system nor another worker of this test run hands out."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    share = 22_000 // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    # Two test runs on one machine begin at different places.
    first = random.Random().randrange(share)
    for offset in range(share):
        yield 10_000 + worker * share + (first + offset) % share


_PORTS = _own_ports()


def free_port():
    """Returns a port that is free, and that this function has not returned before."""
    for port in _PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no port is free")


def wait_for_a_call(port):
    """Waits until somebody tries to connect to this port on loopback, and hangs up on them."""
    with socket.create_server(("127.0.0.1", port)) as server:
        server.settimeout(120)
        server.accept()[0].close()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def http_get(address, path):
    """Returns the body of a page, which must have the status 200."""
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    assert response.status == 200, body
    return body


def serves(address, path):
    """True if a server at this address answers with the status 200."""
    with suppress(ConnectionError, AssertionError):
        http_get(address, path)
        return True
    return False


def summary_of(run_dir):
    return json.loads(Path(run_dir, "summary.json").read_text())


def metrics_of(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines(keepends=True)))


def evaluations_of(run_dir):
    path = Path(run_dir, "evaluations.csv")
    return csv_rows(path) if path.exists() else []


def wait_for_evaluations(run_dir, more=1):
    target = len(evaluations_of(run_dir)) + more
    wait_until(lambda: len(evaluations_of(run_dir)) >= target, "more evaluations")


def in_process(*words, encoding="utf-8"):
    """Runs the `rollcast` command in this process, and returns its exit code and output."""
    return printed_by(cli.main, *words, encoding=encoding)


def printed_by(main, *words, encoding="utf-8"):
    output, status = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True), 0
    with redirect_stdout(output), redirect_stderr(output):
        try:
            main([*map(str, words)])
        except SystemExit as exit:
            status = exit.code
    return SimpleNamespace(exit_code=status, output=output.buffer.getvalue().decode(encoding))


def _place_of_value(words, flag):
    """Returns the index of the word that holds the flag's last value, or None."""
    places = [
        index + (word == flag) for index, word in enumerate(words) if word.partition("=")[0] == flag
    ]
    return max((index for index in places if index < len(words)), default=None)


class Command:
    """A running command. If it is a learner, a test can also ask for its state.

    Wait on state: `wait_for_metric`, `wait_for_steps_from`, `train_on`, `exits`, or `wait_until`
    with `status` or a file. `expect` is only for a test that is about the message itself.
    """

    def __init__(self, name, *arguments, env=None):
        """`name` is a command beside this Python, or `python` itself."""
        self._words = [*map(str, arguments)]
        # A learner says only in its log which metrics port it got, so the test chooses one.
        if self._flag("--metrics-port") == "0":
            place = _place_of_value(self._words, "--metrics-port")
            self._words[place] = self._words[place].removesuffix("0") + str(free_port())
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name(name), *self._words],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line

    def _flag(self, flag):
        place = _place_of_value(self._words, flag)
        return None if place is None else self._words[place].removeprefix(f"{flag}=")

    def wait_until(self, condition, what="the condition"):
        """Works as the function of this name does, but fails at once if the command has ended."""

        def holds():
            ended = not self._reader.is_alive()
            result = condition()
            assert result or not ended, f"it ended before {what}:\n{self.output}"
            return result

        return wait_until(holds, what)

    def expect(self, pattern):
        """Waits until the command has printed this, and returns the match."""
        return self.wait_until(lambda: re.search(pattern, self.output), f"the words {pattern!r}")

    def family(self):
        """Returns the process and all of its descendants."""
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def children(self):
        return psutil.Process(self.process.pid).children()

    def listening(self):
        """Returns the host and port of each socket on which it or a descendant listens."""
        found = set()
        for process in self.family():
            with suppress(psutil.Error):
                sockets = process.net_connections()
                found |= {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
        return {(host.removeprefix("::ffff:"), port) for host, port in found}

    def signal(self, number):
        self.process.send_signal(number)

    def exits(self, status=0):
        """Waits for the process, and for every child that shares its output. Returns the output."""
        wait_until(lambda: self.process.poll() is not None, "it to exit")
        self._reader.join(30)
        assert not self._reader.is_alive(), "a child outlived it"
        assert self.process.returncode == status, self.output
        return self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

    @cached_property
    def address(self):
        """Where this learner listens, as `learner.json` in its `--run-dir` tells actors."""
        assert self._flag("--run-dir"), "give the learner a --run-dir, to find its address in"
        file = locate(self._flag("--run-dir")) / "learner.json"

        def announced():
            with suppress(FileNotFoundError):
                address = json.loads(file.read_bytes())["address"]
                # The file may still hold the address of an earlier learner.
                ports = {port for _, port in self.listening()}
                return address and int(address.rpartition(":")[2]) in ports and address

        return self.wait_until(announced, "an address in learner.json")

    @property
    def metrics_port(self):
        return int(self._flag("--metrics-port"))

    def metrics(self):
        """Waits until the learner has opened its run, and returns what Prometheus would see."""
        return self.wait_until(self._scrape, "its metrics")

    def _scrape(self):
        try:
            page = http_get(f"127.0.0.1:{self.metrics_port}", "/metrics")
        except ConnectionError:
            return {}
        return {
            "/".join([sample.name, *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
        }

    def metric(self, name):
        """Returns one metric, or 0 if it has no value yet. A label's value follows a slash."""
        return self.metrics().get(f"rollcast_{name}", 0)

    def wait_for_metric(self, name, value):
        wait_until(lambda: self.metric(name) == value, f"{name} to be {value}")

    def train_on(self, updates=5):
        """Waits until the learner has made this many more updates."""
        target = self.metric("updates_total") + updates
        wait_until(lambda: self.metric("updates_total") >= target, "more updates")

    def status(self):
        """Returns what `rollcast status --json` would print."""
        return status_of(self.address, self._flag("--token"))

    def entries_of(self, actor):
        """Returns the entries in the status for an `actor` command, or for its workers."""
        ours = {str(process.pid) for process in actor.family()}
        return [one for one in self.status()["actors"] if one["name"].rpartition(":")[2] in ours]

    def wait_for_role(self, actor, role):
        """Waits until the actor is connected to `train` or to `evaluate`."""
        actor.wait_until(
            lambda: role in [one["role"] for one in self.entries_of(actor)], f"the role {role}"
        )

    def wait_for_steps_from(self, actor, processes=1):
        """Waits until this many of the actor's processes have sent steps. Returns their entries."""

        def delivering():
            entries = [one for one in self.entries_of(actor) if one["steps"]]
            return len(entries) >= processes and entries

        return actor.wait_until(delivering, "its first steps")
