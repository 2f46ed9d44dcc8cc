"""Reads a curve from each run, and groups the runs that differ only in their seeds."""

import csv
import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollcast_common import secrecy
from rollcast_common.errors import UsageError, suggest
from rollcast_common.spaces import Array
from rollcast_common.store import Location, explaining, locate
from rollcast_learner.checkpoints import directory
from rollcast_learner.config import yaml_text
from rollcast_learner.experience.screening import LARGEST

_POINTS = 100
# The files and columns of the curves that are not in `metrics.jsonl`.
_TABLES = {
    "return": (directory.EPISODES_FILE, "return"),
    "length": (directory.EPISODES_FILE, "length"),
    "eval": (directory.EVALUATIONS_FILE, "mean_return"),
}
# Settings that make no difference to what is learned.
_INCIDENTAL = (
    *("seed", "run_dir", "host", "port", "advertise", "metrics_port", "report_seconds", "debug"),
    *("checkpoint", "storage", "supervision", "tls"),
)


@dataclass(frozen=True)
class Band:
    """One setting's runs on a common axis, as far as all of them reach."""

    label: str
    x: Array
    runs: Array  # [runs, points]


def read_bands(runs: Sequence[str], x: str, y: str) -> list[Band]:
    groups: dict[str, list[Array]] = {}
    empty = []
    for run in (run for given in runs for run in _runs_in(locate(given))):
        with explaining(f"Cannot read {run}"):
            if not (run / directory.CONFIG_FILE).is_file():
                raise UsageError(f"{run} is not a run directory.")
            settings = dict(_flatten(yaml_text.read_file(run / directory.CONFIG_FILE)[0]))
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


def _runs_in(place: Location) -> list[Location]:
    """A local folder of runs, such as `--runs` makes, stands for them all."""
    if not isinstance(place, Path) or (place / directory.CONFIG_FILE).is_file():
        return [place]
    return [file.parent for file in sorted(place.glob(f"*/{directory.CONFIG_FILE}"))] or [place]


def _curve(run: Location, x: str, y: str) -> Array:
    """[2, points]: the means of equal slices of the run."""
    name, column = _TABLES.get(y, (directory.METRICS_FILE, y))
    text = (run / name).read_bytes().decode(errors="replace")
    text = text[: text.rfind("\n") + 1]  # A running learner may be in the middle of a line.
    rows: Iterator[Mapping[str, Any]] = (
        csv.DictReader(io.StringIO(text)) if y in _TABLES else map(json.loads, text.splitlines())
    )
    known = set(_TABLES)
    pairs: list[tuple[float, float]] = []
    for row in rows:
        known.update(() if y in _TABLES else row)
        # An evaluation of several policies has a row for the run, and one for each policy.
        if y == "eval" and pairs and pairs[-1][0] == float(row[x]) and row["policy"]:
            continue
        if row.get(column) not in (None, ""):
            pairs.append((float(row[x]), float(row[column])))
    points = np.array(pairs).reshape(-1, 2)
    xs, ys = points[(np.abs(points) <= LARGEST).all(axis=1)].T
    if not len(xs):
        meant = f"custom/{y}" if f"custom/{y}" in known else y
        raise UsageError(f"{run} has no values of {y!r}.{suggest(meant, known) * (y not in known)}")
    slices = np.unique(np.ceil(xs * _POINTS / (xs.max() or 1)), return_inverse=True)[1]
    return np.array([np.bincount(slices, values) for values in (xs, ys)]) / np.bincount(slices)


def _band(label: str, curves: list[Array]) -> Band:
    if len(curves) == 1:
        return Band(label, curves[0][0], curves[0][1:])
    start, end = max(xs[0] for xs, _ in curves), min(xs[-1] for xs, _ in curves)
    x = np.linspace(start, max(start, end), _POINTS)
    return Band(f"{label} ({len(curves)} seeds)", x, np.array([np.interp(x, *c) for c in curves]))


def _label(settings: dict[str, Any], among: list[dict[str, Any]]) -> str:
    """What sets it apart. Another env or algorithm says enough by itself."""
    settings = {key: None for other in among for key in other} | settings
    differing = [k for k, value in settings.items() if any(o.get(k) != value for o in among)]
    main = [key for key in ("env.id", "algo.name") if key in differing or len(among) == 1]
    peers = [other for other in among if all(other.get(k) == settings.get(k) for k in main)]
    rest = [key for key in differing if any(peer.get(key) != settings[key] for peer in peers)]
    secrecy.remember(secrecy.find_secrets(settings))
    parts = [*(str(settings.get(k)) for k in main), *(f"{k}={settings[k]}" for k in rest)]
    return secrecy.hide(", ".join(parts))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in _INCIDENTAL:
            yield from _flatten(value, f"{prefix}{key}.")
        elif f"{prefix}{key}" not in _INCIDENTAL:
            yield f"{prefix}{key}", value
