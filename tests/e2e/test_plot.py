"""`rollcast plot`, on copies of a stored run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from rollcast.records.curves import read_bands
from support.paths import STORED_RUNS
from support.processes import free_port


def test_plot_puts_seeds_in_one_band(start):
    stored = STORED_RUNS / "format-1"
    for name, seed, gamma, factor in (("a", 0, 0.99, 1), ("b", 1, 0.99, 3), ("c", 0, 0.5, 1)):
        config = Path(shutil.copytree(stored, name), "config.yaml")
        text = config.read_text().replace("seed: 0", f"seed: {seed}")
        config.write_text(text.replace("gamma: 0.99", f"gamma: {gamma}"))
        rows = "".join(f"{i},{100 * i},{i},{factor * i},1,1,default\n" for i in range(1, 51))
        header = "episode,steps,seconds,return,length,actor,policy\n"
        Path(name, "episodes.csv").write_text(f"{header}{rows}51,51")
    both, alone = read_bands(["a", "b", "c"], "steps", "return")
    assert (both.label, alone.label) == ("algo.gamma=0.99 (2 seeds)", "algo.gamma=0.5")
    assert both.runs == pytest.approx(np.array([both.x / 100, 3 * both.x / 100]))
    assert read_bands(["c"], "seconds", "eval")[0].runs[0, -1] == 500
    assert [band.label for band in read_bands(["."], "steps", "return")] == [
        both.label,
        alone.label,
    ]
    start("rollcast", "plot", "a", "b", "c", "--x", "seconds", "--out", "out/c.svg").exits(0)
    assert "algo.gamma=0.5" in Path("out/c.svg").read_text()
    assert "Did you mean 'entropy'" in start("rollcast", "plot", "a", "--y", "entropi").exits(2)
    assert "not a run directory" in start("rollcast", "plot", "nowhere").exits(2)
    assert "is finished" in start("rollcast", "status", "./a").exits(1)
    assert "No learner answers" in start("rollcast", "status", f"127.0.0.1:{free_port()}").exits(1)
    assert "as host:port" in start("actor", "--learner", f"http://127.0.0.1:{free_port()}").exits(2)
