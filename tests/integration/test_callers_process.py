"""The Python API leaves its caller's process as it found it."""

import sys
from pathlib import Path

import pytest

ENV = """
import random, numpy as np, toy_envs

class Drawing(toy_envs.Match):
    def reset(self, **options):
        random.random(), np.random.random()
        return super().reset(**options)
"""

# It runs in a process of its own, since the tests' process has been changed by much else.
CALLER = """
import os, resource, signal
import pytest, torch, rollcast
import rollcast_learner.app.learner
from rollcast_learner.cuda.device import choose_kernels
from support.process_state import unchanged

# A library may set variables and warning filters when it is imported, as torch's compiler does.
rollcast.train, rollcast.evaluate, rollcast.load_policy, torch.use_deterministic_algorithms(False)
torch.manual_seed(5)
torch.set_num_threads(3)
torch.backends.cudnn.benchmark = True
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

class Does(rollcast.Callback):
    def __init__(self, act):
        self.act = act

    def on_update(self, run):
        self.act()

def train(act, **settings):
    env = {"id": "code/drawing.py:Drawing", "vectorize": "subprocess"}
    return rollcast.train(env=env, callbacks=[Does(act)], actors=1, envs=2, **settings)

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

with unchanged("a run"):
    # A run on a GPU chooses its kernels in this way.
    run = train(lambda: choose_kernels(reproducible=True), updates=2, sync=True).run_dir
with unchanged("a failed run"), pytest.raises(rollcast.RollcastError, match="ZeroDivisionError"):
    train(lambda: 1 / 0)
with unchanged("a refused run"), pytest.raises(rollcast.UsageError, match="steps"):
    train(print, steps=-1)
with unchanged("one Ctrl-C"):
    assert train(ctrl_c).stop_reason == "interrupted"
with unchanged("a second Ctrl-C"), pytest.raises(KeyboardInterrupt):
    train(lambda: (ctrl_c(), ctrl_c()))

run = run.resolve()
os.chdir("elsewhere")
with unchanged("evaluate"):
    assert rollcast.evaluate(run, 2).episodes == 2
with unchanged("load_policy"):
    policy = rollcast.load_policy(run)
assert policy(policy.make_env().reset()[0]) is not None
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on open files")
def test_success_errors_and_ctrl_c_leave_the_process_unchanged(start):
    for folder in ("code", "elsewhere"):
        Path(folder).mkdir()
    Path("code/drawing.py").write_text(ENV)
    Path("caller.py").write_text(CALLER)
    start("python", "caller.py").exits()
