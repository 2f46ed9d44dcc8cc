"""A run's records and its log stay small, and stay whole across a resume."""

import csv
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rollcast_common.data.steps import Episodes
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting import records, terminal
from rollcast_learner.reporting.appender import Appender
from support.cases import cases


def numbers_in(path):
    with Path(path).open() as file:
        return [int(row["episode"]) for row in csv.DictReader(file)]


def recorded(after, count=200_000):
    """Which of `count` episodes are in each file, in a run that has had `after` before them."""
    Path("run").mkdir(exist_ok=True)
    stats = RunStats()
    stats.episodes.count = after
    writer = records.RecordWriter(Path("run"), stats, {}, 1)
    writer.write_episodes(Episodes([1.0] * count, [1] * count), 1, "default")
    for name in ("a", "b"):
        writer.write_episode_metric(name, [1.0] * count)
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


def test_a_log_that_grows_too_long_keeps_its_start_and_its_end(monkeypatch):
    monkeypatch.setattr(terminal, "_MAX_BYTES", 1000)
    lines, log = [f"{'é' * (number % 7)} {number}\n" for number in range(2000)], Path("log.txt")
    with closing(terminal.LogFile([])) as kept:
        kept.open(log)
        for line in lines:
            kept.add(line)
            assert log.stat().st_size <= 1000
    start, end = log.read_text("utf-8").split(terminal._GAP.decode())
    assert "".join(lines).startswith(start) and "".join(lines).endswith(end)
    assert min(len(start.encode()), len(end.encode())) >= 249


@cases(
    ("size", "kept"),
    {"cut back": (4, "one\n"), "torn last line": (99, "one\ntwo\n"), "emptied": (0, "")},
)
def test_a_resumed_record_goes_on_after_a_whole_line(size, kept):
    Path("record").write_text("one\ntwo\nthr")
    with closing(Appender(Path("record"), size)) as record:
        record.write(b"next\n")
    assert Path("record").read_text() == f"{kept}next\n"
