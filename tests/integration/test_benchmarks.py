"""The benchmark scripts, which no other test runs, do not fall behind the code."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from rollcast_learner.algorithms import BUILT_IN
from support.paths import ROOT, SUPPORT


def test_every_benchmark_script_loads_and_answers_help():
    scripts = sorted((ROOT / "benchmarks").glob("*.py"))
    scripts.remove(ROOT / "benchmarks/peer_sample_factory.py")  # It has an environment of its own.
    if not find_spec("stable_baselines3"):  # Only the `benchmarks` extra has it.
        scripts.remove(ROOT / "benchmarks/peer.py")
    words = [sys.executable, SUPPORT / "load_benchmarks.py", *scripts]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "usage: speed.py" in done.stdout


def test_the_check_of_every_algorithm_on_a_gpu_works_with_the_cpu_standing_in():
    pytest.importorskip("minari")
    names = [*BUILT_IN]
    words = [sys.executable, ROOT / "benchmarks/gpu_algorithms.py", "--device", "cpu", *names]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert {row["case"].partition(";")[0] for row in rows if row["error"] < 1e-6} == set(names)
