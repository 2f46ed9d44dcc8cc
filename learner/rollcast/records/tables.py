"""`rollcast.history` gives the records of runs as tables."""

import csv
import json
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rollcast.records.finding import Runs, find_runs, read_settings, whole_lines
from rollcast_common.errors import UsageError, redaction
from rollcast_common.storage.locations import Location, locate, wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.reporting.records import unescape_formula

Table: TypeAlias = dict[str, Any]
"""Columns of equal length: numpy arrays of numbers, with NaN for none, and lists of text."""

_TEXT = ("policy", "name")
_COUNTS = ("episode", "episodes", "steps", "updates", "length", "actor")


@dataclass(frozen=True, repr=False)
class History:
    """Each table is a dict of columns, as `pandas.DataFrame` and `polars.DataFrame` take it.

    Of several runs, each also has the columns `run` and `seed`, and one for each setting that
    differs among them.
    """

    updates: Table
    """The metrics after each of the first 256 updates, and then after ever fewer."""
    episodes: Table
    """The training episodes, with your own metrics as `custom/<name>`."""
    evaluations: Table

    def __repr__(self) -> str:
        sizes = (f"{_length(table):,} {name}" for name, table in vars(self).items())
        return f"<History of {', '.join(sizes)}>"


def history(runs: Runs) -> History:
    """Returns the records of a run, of a folder of runs such as a sweep's, or of a list of those.

    A run may still be going.
    """
    found = find_runs(runs)
    labels = _labels(found) if len(found) > 1 or not _is_named(found[0], runs) else [{}]
    readers = _read_updates, _read_episodes, _read_evaluations
    return History(*(_stack([_read(run, read) for run in found], labels) for read in readers))


def _is_named(run: Location, runs: Runs) -> bool:
    return isinstance(runs, str | os.PathLike) and str(run) == str(locate(runs))


def _labels(runs: list[Location]) -> list[dict[str, Any]]:
    """Returns for each run the columns that set it apart, each of numbers alone or of text."""
    settings = [read_settings(run) for run in runs]
    labels: list[dict[str, Any]] = [{"run": redaction.hide(str(run))} for run in runs]
    for key in dict.fromkeys(["seed", *(key for own in settings for key in own)]):
        values = [own.get(key) for own in settings]
        if key != "seed" and all(value == values[0] for value in values):
            continue
        if any(type(value) not in (int, float, type(None)) for value in values):
            values = [redaction.hide(v if isinstance(v, str) else json.dumps(v)) for v in values]
        # A limit such as `steps` has the name of a column.
        name = f"config.{key}" if key in (*_COUNTS, "envs", "actors", "lesson") else key
        for own, value in zip(labels, values, strict=True):
            own[name] = math.nan if value is None else value
    return labels


def _read(run: Location, read: Callable[[Location], Table]) -> Table:
    try:
        with wrap_os_errors(f"Cannot read {run}"):
            return read(run)
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise UsageError(f"A record of {run} is not as Rollcast wrote it ({error}).") from None


def _read_updates(run: Location) -> Table:
    """Of several reports after one update, the later ones add to the first."""
    rows: dict[int, dict[str, Any]] = {}
    for line in map(json.loads, _lines(run / run_files.METRICS_FILE)):
        if line["updates"]:
            rows.setdefault(line["updates"], {}).update(line)
    names = dict.fromkeys(["steps", "updates", *(name for row in rows.values() for name in row)])
    return {name: _numbers(name, [row.get(name) for row in rows.values()]) for name in names}


def _read_episodes(run: Location) -> Table:
    table = _read_csv(run / run_files.EPISODES_FILE)
    own = _read_csv(run / run_files.EPISODE_METRICS_FILE)
    rows: Any = np.searchsorted(table["episode"], own["episode"])
    names, known = np.array(own["name"], object), np.isin(own["episode"], table["episode"])
    for name in dict.fromkeys(own["name"]):
        column = table[f"custom/{name}"] = np.full(_length(table), math.nan)
        column[rows[known & (names == name)]] = own["value"][known & (names == name)]
    return table


def _read_evaluations(run: Location) -> Table:
    return _read_csv(run / run_files.EVALUATIONS_FILE)


def _read_csv(file: Location) -> Table:
    titles, *rows = [*csv.reader(_lines(file))] or [run_files.COLUMNS[file.name]]
    columns = zip(*rows, strict=True) if rows else [()] * len(titles)
    return {
        name: [*map(unescape_formula, cells)] if name in _TEXT else _numbers(name, cells)
        for name, cells in zip(titles, columns, strict=True)
    }


def _lines(file: Location) -> Iterable[str]:
    return whole_lines(file) if file.is_file() else ()


def _numbers(name: str, values: Any) -> Any:
    column = np.array([math.nan if value in (None, "") else value for value in values], float)
    return column.astype(np.int64) if name in _COUNTS and np.isfinite(column).all() else column


def _stack(tables: list[Table], labels: list[dict[str, Any]]) -> Table:
    lengths = [*map(_length, tables)]
    stacked: Table = {}
    for name, first in labels[0].items():
        cells = [
            own[name] for own, count in zip(labels, lengths, strict=True) for _ in range(count)
        ]
        stacked[name] = cells if isinstance(first, str) else np.array(cells)
    for name in dict.fromkeys(name for table in tables for name in table):
        parts = [t.get(name, np.full(n, math.nan)) for t, n in zip(tables, lengths, strict=True)]
        stacked[name] = [x for p in parts for x in p] if name in _TEXT else np.concatenate(parts)
    return stacked


def _length(table: Table) -> int:
    return len(next(iter(table.values()), ()))
