"""A run's records and its log stay small, and stay whole across a resume."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import rollcast
from rollcast import curves
from rollcast_common.data.steps import Episodes
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting import records
from support.cases import cases
from support.processes import in_process, metrics_of


def numbers_in(path):
    with Path(path).open() as file:
        return [int(row["episode"]) for row in csv.DictReader(file)]


def recorded(after, count=200_000):
    """Which of `count` episodes are in each file, in a run that has had `after` before them."""
    Path("run").mkdir(exist_ok=True)
    stats = RunStats()
    stats.episodes.count = after
    writer = records.Records(Path("run"), stats, {}, 1)
    writer.write_episodes(Episodes([1.0] * count, [1] * count), 1, "default")
    for name in ("a", "b"):
        writer.write_measure(name, [1.0] * count)
    writer.close()
    return numbers_in("run/episodes.csv"), numbers_in("run/episode_metrics.csv")


def test_past_a_million_episodes_each_doubling_of_the_run_adds_as_many_rows():
    episodes, measures = recorded(after=0)
    assert episodes == [*range(1, 200_001)] and measures == 2 * episodes
    for after in (10**7, 10**8):
        episodes, measures = recorded(after)
        assert len(episodes) == pytest.approx(100_000 * np.log2(1 + 200_000 / after), rel=0.02)
        assert measures and set(measures) <= set(episodes)
        # Policies that take turns must be sampled alike.
        assert np.mean(np.array(episodes) % 2) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("thin", [True, False])
def test_a_run_thins_its_records_unless_told_not_to_and_counts_everything(monkeypatch, thin):
    limits = {"ROWS_IN_FULL": 100, "_ROWS_PER_DOUBLING": 10}
    limits |= {"_REPORT_BYTES_IN_FULL": 0, "_REPORTS_PER_DOUBLING": 1}
    for name, value in limits.items():
        monkeypatch.setattr(records, name, value)
    settings = {"env": "toy_envs:Match", "actors": 1, "storage": {"thin_records": thin}}
    summary = rollcast.train(settings, updates=20, report_seconds=1e-6, run_dir="run")
    numbers, reports = numbers_in("run/episodes.csv"), metrics_of("run")
    assert numbers[:100] == [*range(1, 101)] and summary.episodes > 1800
    assert len(numbers) < 160 if thin else len(numbers) == summary.episodes
    assert (len(reports) < 20) == thin
    assert (reports[-1]["updates"], reports[-1]["episodes"]) == (20, summary.episodes)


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
    monkeypatch.setattr(curves.directory, "ROWS_IN_FULL", 500)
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
