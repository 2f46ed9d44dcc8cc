"""The benchmark scripts, which no other test runs, do not fall behind the code."""

import subprocess
import sys
from importlib.util import find_spec

from support.paths import ROOT, SUPPORT


def test_every_benchmark_script_loads_and_answers_help():
    scripts = sorted((ROOT / "benchmarks").glob("*.py"))
    if not find_spec("stable_baselines3"):  # Only the `benchmarks` extra has it.
        scripts.remove(ROOT / "benchmarks/peer.py")
    words = [sys.executable, SUPPORT / "load_benchmarks.py", *scripts]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "usage: speed.py" in done.stdout
