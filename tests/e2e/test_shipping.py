"""`--ship`: the learner's env code, on actors that have nothing but Rollcast."""

import os
import signal
from pathlib import Path

from support.processes import ANY_PORTS, ENDLESS, free_port, sets, wait_until
from support.shipped_folder import write_simulator

SHIP = ("--ship", "code/sim", "--env", "code/sim/game.py:Game", *sets(env__kwargs__level="maps/1"))


def test_a_stock_actor_runs_shipped_code_and_takes_newer_code_after_a_restart(start):
    sim = write_simulator()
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


def test_rollcast_train_takes_the_same_flags(start):
    write_simulator()
    flags = (*SHIP, "--env", "game:Game", "--updates", 2, "--actors", 2)
    assert "return 60 " in start("rollcast", "train", *ANY_PORTS, *flags).exits(0)
