"""Commands forked from a process that has imported torch, which is most of a short run's time.

None of Rollcast is imported before the fork. Such a process ends without tearing down its
interpreter, so tests of how a command starts and ends are marked `cold`, and get a new one.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from multiprocessing import forkserver

_FORKS = multiprocessing.get_context("forkserver")
_SEARCH_PATH = [folder for folder in sys.path if folder]
_READ_AT_START = ("PYTHON", "OMP_", "OPENBLAS_")


def prepare():
    """Call it before any test has changed the variables or the temporary folder."""
    _FORKS.set_forkserver_preload(["torch", "gymnasium"])
    forkserver.ensure_running()


def suits(name, env):
    """An actor must not have torch, and a fork is too late for some variables."""
    return name in ("learner", "rollcast") and not any(k.startswith(_READ_AT_START) for k in env)


class Forked:
    """As much of `subprocess.Popen` as the tests use, with stderr joined to stdout."""

    def __init__(self, args, env):
        self.args = args
        ours, theirs = _FORKS.Pipe(duplex=False)
        with ours, theirs:
            self._process = _FORKS.Process(target=_run, args=(args, env, _SEARCH_PATH, theirs))
            self._process.start()
            self.stdout = os.fdopen(os.dup(ours.fileno()))
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate
        self.wait = self._process.join

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(args, env, search_path, output):
    with output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv, sys.path = [*map(str, args)], search_path
    # Every fork would otherwise draw the same numbers.
    sys.modules["torch"].seed()
    sys.modules["numpy"].random.seed()
    gc.freeze()  # As a command does once it has imported torch.
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()
