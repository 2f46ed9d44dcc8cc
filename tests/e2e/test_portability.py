"""Actors on a system that is not POSIX. `like_windows/` stands in for one."""

import os
import signal
from pathlib import Path

from support.paths import SUPPORT, USER_CODE
from support.processes import ENDLESS, wait_until

LIKE_WINDOWS = {
    "PYTHONPATH": os.pathsep.join(map(str, [SUPPORT / "like_windows", USER_CODE])),
    "PYTHONWARNDEFAULTENCODING": "1",
}
ENV = """
import os, pathlib, sys
from toy_envs import Match

class Tidy(Match):
    def close(self):
        assert sys.modules["fcntl"] is None
        pathlib.Path(f"{os.getpid()}.closed").touch()
"""


def test_actors_train_and_close_their_envs_at_a_ctrl_c(start):
    Path("tidy.py").write_text(ENV)
    learner = start("learner", *ENDLESS, "--inference", "local")
    command = ("actor", "--learner", learner.address, "--env", "tidy.py:Tidy")
    alone = start(*command, env=LIKE_WINDOWS)
    learner.wait_for_steps_from(alone)
    learner.train_on()
    alone.signal(signal.SIGINT)
    alone.exits(0)

    parent = start(*command, "--processes", 2, env=LIKE_WINDOWS)
    learner.wait_for_steps_from(parent, processes=2)
    learner.train_on()
    workers = [worker.pid for worker in parent.children()]
    # Were they in their parent's group, a Ctrl-C would reach them too, and they would be restarted.
    assert [os.getpgid(worker) for worker in workers] == workers
    parent.signal(signal.SIGINT)
    wait_until(lambda: parent.process.poll() is not None, "it to notice the Ctrl-C", seconds=30)
    assert "restarted" not in parent.exits(0)
    closed = {int(path.stem) for path in Path().glob("*.closed")}
    assert closed == {alone.process.pid, *workers}
