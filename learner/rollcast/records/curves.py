"""Reads a curve from each run, and lays the curves of each config's seeds over one axis."""

import csv
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from rollcast.records.finding import Runs, find_runs, read_settings, whole_lines
from rollcast_common.data.spaces import Array
from rollcast_common.errors import UsageError, redaction, suggest
from rollcast_common.storage.locations import Location, wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.core.screening import MAX_MAGNITUDE

_POINTS = 100
# A long record is read this many rows at a time, and kept as the sums of this many slices.
_CHUNK_ROWS = 100_000
_FINE_SLICES = 20_000
# The files and columns of the curves that are not in `metrics.jsonl`.
_TABLES = {
    "return": (run_files.EPISODES_FILE, "return"),
    "length": (run_files.EPISODES_FILE, "length"),
    "eval": (run_files.EVALUATIONS_FILE, "mean_return"),
}
_RESAMPLES = 2000

_Point: TypeAlias = tuple[float, float, float]
"""An x, a y, and its weight in a mean."""


@dataclass(frozen=True)
class Band:
    """The runs of one config on a common axis, as far as all of them reach."""

    label: str
    x: Array
    runs: Array  # [runs, points]

    def smoothed(self, points: int) -> "Band":
        """Averages each point with its neighbours, of which it has fewer near the ends."""
        index, last = np.arange(len(self.x)), len(self.x) - 1
        reach = np.minimum(points // 2, np.minimum(index, last - index))
        window = abs(index - index[:, None]) <= reach
        return replace(self, runs=self.runs @ (window / window.sum(0)))

    def spread(self, kind: str) -> tuple[Array, Array]:
        """Returns the worst and the best run for `range`, and else the mean's 95% interval."""
        if kind == "range":
            return self.runs.min(0), self.runs.max(0)
        count = len(self.runs)
        draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
        low, high = np.percentile(draws @ self.runs / count, [2.5, 97.5], axis=0)
        return low, high


def read_bands(runs: Runs, x: str, y: str) -> list[Band]:
    """Reads a curve from each run, and groups the runs that differ only in their seeds."""
    groups: dict[str, list[Array]] = {}
    empty = []
    for run in find_runs(runs):
        settings = {key: value for key, value in read_settings(run).items() if key != "seed"}
        with wrap_os_errors(f"Cannot read {run}"):
            try:
                curve = _curve(run, x, y)
            except UsageError as error:
                empty.append(str(error))
            else:
                groups.setdefault(json.dumps(settings, sort_keys=True), []).append(curve)
    if not groups:
        raise UsageError(empty[0])
    for problem in empty:
        print(f"Left out: {problem}", file=sys.stderr)
    all_settings = [json.loads(key) for key in groups]
    return [
        _band(_label(settings, all_settings), curves)
        for settings, curves in zip(all_settings, groups.values(), strict=True)
    ]


def _curve(run: Location, x: str, y: str) -> Array:
    """Returns the mean x and y of equal slices of the run, with the shape [2, points]."""
    name, column = _TABLES.get(y, (run_files.METRICS_FILE, y))
    known = set(_TABLES)
    lines = whole_lines(run / name)
    points = _table_points(lines, x, column) if y in _TABLES else _metric_points(lines, x, y, known)
    sums = np.zeros((3, 0))
    try:
        while chunk := list(itertools.islice(points, _CHUNK_ROWS)):
            rows = np.array(chunk)
            xs, ys, weights = rows[(np.abs(rows) <= MAX_MAGNITUDE).all(axis=1)].T
            earlier = _sum_slices(sums, _FINE_SLICES)
            sums = np.hstack([earlier, [xs * weights, ys * weights, weights]])
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise UsageError(f"{run / name} is not as Rollcast wrote it ({error}).") from None
    if not sums.size:
        meant = f"custom/{y}" if f"custom/{y}" in known else y
        hint = suggest(meant, known) * (y not in known)
        other = " A run of bc has --y held_out_loss." * (y == "return")
        raise UsageError(f"{run} has no values of {y!r}.{hint or other}")
    sums = _sum_slices(sums, _POINTS)
    means: Array = sums[:2] / sums[2]
    return means


def _sum_slices(sums: Array, count: int) -> Array:
    """Adds up columns of weighted x, weighted y and weight, within `count` equal slices of x."""
    if not sums.size:
        return sums
    xs = sums[0] / sums[2]
    slices = np.unique(np.ceil(xs * count / (xs.max() or 1)), return_inverse=True)[1]
    return np.array([np.bincount(slices, row) for row in sums])


def _table_points(lines: Iterator[str], x: str, column: str) -> Iterator[_Point]:
    """Yields a CSV file's points. In a thinned record, a row counts for those left out too."""
    rows = csv.reader(lines)
    if not (titles := next(rows, None)):
        return
    at_x, at_y = titles.index(x), titles.index(column)
    if "episode" in titles:
        at_number, last = titles.index("episode"), 0
        for row in rows:
            before, last = last, int(row[at_number])
            weight = max(1, last - before) if last > run_files.ROWS_IN_FULL else 1
            yield float(row[at_x]), float(row[at_y]), weight
        return
    at_policy, last_x = titles.index("policy"), None
    for row in rows:
        # An evaluation of several policies has a row for the run, and one for each policy.
        if row[at_y] and not (row[at_x] == last_x and row[at_policy]):
            last_x = row[at_x]
            yield float(last_x), float(row[at_y]), 1


def _metric_points(lines: Iterator[str], x: str, y: str, known: set[str]) -> Iterator[_Point]:
    """Yields the points of `metrics.jsonl`, and adds the names of all its metrics to `known`."""
    for row in map(json.loads, lines):
        known.update(row)
        if row.get(y) is not None:
            yield float(row[x]), float(row[y]), 1


def _band(label: str, curves: list[Array]) -> Band:
    if len(curves) == 1:
        return Band(label, curves[0][0], curves[0][1:])
    start, end = max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
    x = np.linspace(start, max(start, end), _POINTS)
    return Band(f"{label} ({len(curves)} seeds)", x, np.array([np.interp(x, *c) for c in curves]))


def _label(settings: dict[str, Any], among: list[dict[str, Any]]) -> str:
    """Names the settings that set a run apart. Another env or algorithm is enough by itself."""
    settings = {key: None for other in among for key in other} | settings
    differing = [k for k, value in settings.items() if any(o.get(k) != value for o in among)]
    main = [key for key in ("env.id", "algo.name") if key in differing or len(among) == 1]
    peers = [other for other in among if all(other.get(k) == settings.get(k) for k in main)]
    rest = [key for key in differing if any(peer.get(key) != settings[key] for peer in peers)]
    parts = [*(str(settings.get(k)) for k in main), *(f"{k}={settings[k]}" for k in rest)]
    return redaction.hide(", ".join(parts))
