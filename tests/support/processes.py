"""Real processes, and waiting on conditions."""

import http.client
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rollcast import cli
from support import warm
from support.paths import ROOT, USER_CODE

ANY_PORTS = ("--port", 0, "--metrics-port", 0)
UNHURRIED = f"--set=callbacks={json.dumps([str(USER_CODE / 'unhurried.py:Pause')])}"
ENDLESS = (*ANY_PORTS, UNHURRIED, "--steps", "1e9", "--run-dir", "run")


def sets(**settings):
    """`--set` flags, with `__` for each dot."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def program(name):
    """A real server's path. Without it the test is skipped, which in CI is a failure."""
    tools = ROOT / ".tools/bin"
    found = shutil.which(name, path=f"{tools}{os.pathsep}{os.environ['PATH']}")
    if not found:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not installed; `make tools` installs it")
    return found


def wait_until(condition, what="the condition", seconds=120):
    """A costly condition, such as a scrape, is asked less often: it slows what it waits for."""
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(min(0.02 + 30 * (time.thread_time() - before), 0.25))


_PORTS = iter(range(10_000 + os.getpid() % 200 * 100, 32_000))


def free_port():
    """A new free port below the range from which the system hands them out."""
    for port in _PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no port is free")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def summary_of(run_dir):
    return json.loads(Path(run_dir, "summary.json").read_text())


def metrics_of(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def in_process(*words, encoding="utf-8"):
    """Run the `rollcast` command here, which spares a process its imports."""
    return printed_by(cli.main, *words, encoding=encoding)


def printed_by(main, *words, encoding="utf-8"):
    output, status = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True), 0
    with redirect_stdout(output), redirect_stderr(output):
        try:
            main([*map(str, words)])
        except SystemExit as exit:
            status = exit.code
    return SimpleNamespace(exit_code=status, output=output.buffer.getvalue().decode(encoding))


class Command:
    def __init__(self, name, *arguments, env=None, cold=True):
        """`name` is a command beside this Python, or `python` itself."""
        words, env = [Path(sys.executable).with_name(name), *map(str, arguments)], env or {}
        if not cold and warm.suits(name, env):
            self.process = warm.Forked(words, os.environ | env)
        else:
            joined = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            self.process = subprocess.Popen(words, env=os.environ | env, **joined)
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line

    def expect(self, pattern):
        def found():
            ended = not self._reader.is_alive()
            match = re.search(pattern, self.output)
            assert match or not ended, f"it ended without saying {pattern!r}:\n{self.output}"
            return match

        return wait_until(found, repr(pattern))

    @property
    def address(self):
        return self.expect(r"Listening on (\S+)\. ")[1]

    def metrics(self):
        port = int(self.expect(r"http://\S+:(\d+)/metrics")[1])
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
        return {
            "/".join([sample.name, *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def train_on(self, updates=5):
        """Wait until this learner has made some more updates."""
        target = self.metrics()["rollcast_updates_total"] + updates
        wait_until(lambda: self.metrics()["rollcast_updates_total"] >= target, "more updates")

    def metric(self, name):
        return self.metrics().get(f"rollcast_{name}", 0)

    def children(self):
        return psutil.Process(self.process.pid).children()

    def signal(self, number):
        self.process.send_signal(number)

    def exits(self, status=0):
        """Waits for the process, and for every child that shares its output."""
        wait_until(lambda: self.process.poll() is not None, "it to exit")
        self._reader.join(30)
        assert not self._reader.is_alive(), "a child outlived it"
        assert self.process.returncode == status, self.output
        return self.output

    def kill(self):
        self.process.kill()
        self.process.wait()
