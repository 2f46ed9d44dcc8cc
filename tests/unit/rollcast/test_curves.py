"""Learning curves are read from long or edited records."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from rollcast.records import curves
from support.cases import cases
from support.processes import in_process


def store_episodes(numbers, saved_as="{}\n"):
    """A run in which each episode takes ten steps, and earns its own number."""
    Path("run").mkdir(exist_ok=True)
    Path("run/config.yaml").write_text(json.dumps({"env": {"id": "Mine-v0"}}))
    with Path("run/episodes.csv").open("w", newline="", encoding="utf-8") as file:
        file.write(saved_as.format("episode,steps,seconds,return,length,actor,policy"))
        ending = saved_as.partition("}")[2]
        file.writelines(f"{n},{10 * n},0.5,{n}.0,10,1,default{ending}" for n in numbers)
        file.write("999999999,9")  # The learner is in the middle of a line.


def test_reading_a_curve_takes_no_more_memory_for_ten_times_the_episodes(monkeypatch):
    monkeypatch.setattr(curves, "_CHUNK_ROWS", 1000)
    monkeypatch.setattr(curves, "_FINE_SLICES", 2000)
    peaks = []
    for count in (10_000, 100_000):
        store_episodes(range(1, count + 1))
        tracemalloc.start()
        (band,) = curves.read_bands(["run"], "steps", "return")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        means = np.arange(1, count + 1).reshape(100, -1).mean(axis=1)
        assert band.runs[0] == pytest.approx(means, abs=count / 2000)
        assert band.x == pytest.approx(10 * band.runs[0])
    assert peaks[1] < 2 * peaks[0]


@cases("saved_as", {"plain": "{}\n", "bom and crlf": "\ufeff{}\r\n", "blank lines": "{}\n\n"})
def test_a_thinned_record_is_plotted_as_the_whole_would_be(saved_as, monkeypatch):
    monkeypatch.setattr(curves.run_files, "ROWS_IN_FULL", 500)
    store_episodes([*range(1, 501), *range(510, 100_001, 10)], saved_as)
    (band,) = curves.read_bands(["run"], "steps", "return")
    assert band.runs[0] == pytest.approx(np.arange(100) * 1000 + 500, abs=5)


def test_a_record_that_was_sorted_otherwise_gives_the_same_curve():
    store_episodes(np.random.default_rng(0).permutation(1000) + 1)
    (band,) = curves.read_bands(["run"], "steps", "return")
    assert band.runs[0] == pytest.approx(np.arange(100) * 10 + 5.5)


def test_a_record_that_a_spreadsheet_has_changed_is_named():
    store_episodes(range(1, 10))
    Path("run/episodes.csv").write_text(Path("run/episodes.csv").read_text().replace(",", ";"))
    refused = in_process("plot", "run")
    assert refused.exit_code == 2 and "episodes.csv is not as Rollcast wrote it" in refused.output
