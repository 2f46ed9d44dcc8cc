"""`rollcast.train` takes config objects, and classes from a script or a notebook."""

import subprocess
import sys
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage.format import read_checkpoint


def test_config_objects_merge_key_by_key():
    config = rollcast.Config(algo=rollcast.ImpalaConfig(gamma=0.5), updates=9, actors=1)
    summary = rollcast.train(
        config, env=rollcast.EnvConfig(id="Acrobot-v1"), algo={"lr": 0.25}, updates=1
    )
    algo = read_checkpoint(min(summary.run_dir.glob("checkpoints/*"))).config["algo"]
    assert (summary.updates, algo["name"], algo["gamma"], algo["lr"]) == (1, "impala", 0.5, 0.25)


SCRIPT = """
import gymnasium, rollcast, toy_envs
print("the script ran")

class Mine(toy_envs.Match):
    def score(self, action):
        return 3.0

gymnasium.register("Mine-v0", Mine)
for env in (Mine, lambda: Mine(reward=2.0), {"id": "Mine-v0", "vectorize": "subprocess"}):
    print("got", rollcast.train(env=env, updates=2, actors=1, envs=2).mean_return)
"""


@pytest.mark.parametrize("notebook", [False, True])
def test_envs_from_a_script_or_notebook_need_no_main_guard(notebook):
    Path("script.py").write_text(SCRIPT)
    # A notebook's cells have no file, and run inside an event loop.
    cell = f"import asyncio\nasync def cell(): exec({SCRIPT!r}, globals())\nasyncio.run(cell())"
    words = ["-c", cell] if notebook else ["script.py"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    said = [line for line in done.stdout.splitlines() if not line[0].isdigit()]
    assert said == ["the script ran", "got 30.0", "got 60.0", "got 30.0"]
