"""`--ship`: the learner's env code, on actors that have nothing but Rollcast."""

import os
import signal
from pathlib import Path

import pytest

from support.processes import ANY_PORTS, ENDLESS, free_port, sets, wait_until

ENV = """
from pathlib import Path
from helper import PAY
from toy_envs import Match

class Game(Match):
    def __init__(self, level):
        super().__init__()
        self.pay = PAY * float(Path(level).read_text())

    def score(self, action):
        return self.pay
"""
SHIP = ("--ship", "code/sim", "--env", "code/sim/game.py:Game", *sets(env__kwargs__level="maps/1"))


@pytest.fixture
def sim():
    files = {"game.py": ENV, "helper.py": "PAY = 2", "maps/1": "3", ".env": "SECRET=1"}
    files |= {"venv/pyvenv.cfg": "", "runs/old/starts.json": "{}", "__pycache__/x.pyc": ""}
    for name, text in files.items():
        Path("code/sim", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code/sim", name).write_text(text)
    Path("outside").write_text("not for actors")
    Path("code/sim/link").symlink_to(Path("outside").absolute())
    return Path("code/sim")


def test_a_stock_actor_runs_shipped_code_and_takes_newer_code_after_a_restart(sim, start):
    (sim / "terrain").write_bytes(os.urandom(9 << 20))
    command = ("learner", *ENDLESS, "--port", free_port(), "--resume", *SHIP)
    learner = start(*command)
    address = learner.address
    sim.rename("hidden")
    assert "--trust-learner" in start("actor", "--learner", address).exits(2)
    assert not Path("cache").joinpath("rollcast").exists()
    start("actor", "--learner", address, "--trust-learner")
    wait_until(lambda: learner.metric("mean_return") == 60)
    (folder,) = Path("cache/rollcast/shipped").glob("*/sim")
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert {n for n in names if "pycache" not in n} == {"game.py", "helper.py", "maps/1", "terrain"}
    learner.signal(signal.SIGTERM)
    learner.exits(0)

    Path("hidden").rename(sim)
    (sim / "helper.py").write_text("PAY = 50")
    learner = start(*command)
    wait_until(lambda: learner.metric("mean_return") == 1500)
    assert '"mean_return": 1500.0' in start("rollcast", "eval", "run", "--json").exits(0)


def test_rollcast_train_takes_the_same_flags(sim, start):
    flags = (*SHIP, "--env", "game:Game", "--updates", 2, "--actors", 2)
    assert "return 60 " in start("rollcast", "train", *ANY_PORTS, *flags).exits(0)
