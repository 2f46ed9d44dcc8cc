"""Programs other than Rollcast's own: servers, shells and command-line tools."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from support.processes import Command, program

# Scripts find Rollcast's commands by name, as they do in an image.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

_EXEC = "import os, sys; os.chdir(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"


class Program(Command):
    """Any command line that runs in a folder. Killing it kills all that it started."""

    def __init__(self, folder, *words, env=None):
        # Fixtures that tests share are made before `isolated`. An empty variable counts as unset.
        unset = {name: "" for name in os.environ if name.startswith("ROLLCAST_")}
        env = unset | {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": ""} | (env or {})
        super().__init__("python", "-S", "-c", _EXEC, folder, *words, env=env)

    def listens_on(self):
        """Returns the hosts on which it and all that it started listen."""
        return {host for host, _ in self.listening()}

    def kill(self):
        if self.process.poll() is None:
            for child in self.family()[1:]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        super().kill()


@contextlib.contextmanager
def programs(folder):
    """Yields a function that starts a `Program`, and kills them all at the end."""
    started = []

    def launch(*words, env=None):
        started.append(Program(folder, *words, env=env))
        return started[-1]

    try:
        yield launch
    finally:
        for one in reversed(started):
            one.kill()
            print(f"--- {one.process.args[5:]}\n{one.output[-3000:]}")


def run(name, *arguments, text=None, env=None, fails=False):
    """Runs a tool to its end. Returns its stdout, or its stderr if it is meant to fail."""
    result = subprocess.run(
        [program(name), *map(str, arguments)],
        input=text,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return result.stderr if fails else result.stdout


def documents(text):
    return [document for document in YAML(typ="safe").load_all(text) if document]
