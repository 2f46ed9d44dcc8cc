"""`rollcast plot` draws the mean of each config's runs, in a band from the worst to the best."""

import csv
import io
import itertools
import json
import struct
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rollcast_common.data.spaces import Array
from rollcast_common.errors import UsageError, missing_extra, redaction, suggest
from rollcast_common.storage.locations import Location, locate, wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.core.config import yaml_text
from rollcast_learner.core.screening import MAX_MAGNITUDE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_OUT = Path("curves.png")
_INCHES = (7, 3.6)
_DOTS_PER_INCH = 120
_TITLES = {"return": "training return", "length": "episode length", "eval": "evaluation return"}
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
# These settings make no difference to what is learned.
_IRRELEVANT_KEYS = (
    *("seed", "run_dir", "host", "port", "advertise", "metrics_port", "report_seconds", "debug"),
    *("checkpoint", "storage", "supervision", "tls"),
)

_Point: TypeAlias = tuple[float, float, float]
"""An x, a y, and its weight in a mean."""


def plot(runs: Sequence[str], out: Path | None, x: str, y: str) -> Path:
    """Draws the runs, and returns the file. Without `out`, it overwrites only an earlier plot."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("rollcast plot", "matplotlib", "plot") from None
    if x not in ("steps", "seconds"):
        raise UsageError(f"--x should be steps or seconds, not {x!r}.")
    if out is None:
        out = _DEFAULT_OUT
        if out.is_file() and not _is_own_plot(out):
            raise UsageError(f"{out} is not an earlier plot of Rollcast's. Give --out.")
    figure = Figure(_INCHES, layout="constrained")
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise UsageError(f"--out should end in .png, .svg or .pdf, unlike {out}.")
    if y == "rewards":
        _draw_rewards(figure, runs)
    else:
        _draw_curves(figure, runs, x, y)
    # It is drawn first, so that a failure leaves an earlier picture whole.
    figure.savefig(picture := io.BytesIO(), format=out.suffix[1:].lower(), dpi=_DOTS_PER_INCH)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(picture.getvalue())
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}.") from None
    return out


def _is_own_plot(path: Path) -> bool:
    """True if the PNG file's header has Matplotlib's name, and the size that `plot` draws."""
    size = struct.pack(">II", *(round(side * _DOTS_PER_INCH) for side in _INCHES))
    with wrap_os_errors(f"Cannot read {path}"), path.open("rb") as file:
        header = file.read(256)
    return b"IHDR" + size in header and b"Matplotlib" in header


def _draw_curves(figure: "Figure", runs: Sequence[str], x: str, y: str) -> None:
    from matplotlib.ticker import EngFormatter

    axes = figure.add_subplot(xlabel=x, ylabel=escape_label(_TITLES.get(y, y)))
    for band in read_bands(runs, x, y):
        marker = "o" if len(set(band.x)) < 10 else None
        (line,) = axes.plot(
            band.x, band.runs.mean(0), label=escape_label(band.label), marker=marker
        )
        low, high = band.runs.min(0), band.runs.max(0)
        axes.fill_between(band.x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def _draw_rewards(figure: "Figure", runs: Sequence[str]) -> None:
    """Draws the real and the redistributed rewards of the last episode that RUDDER saved."""
    from rollcast_learner.storage.finding import find_checkpoint
    from rollcast_learner.transforms.rudder.transform import REAL, REDISTRIBUTED

    if len(runs) > 1:
        raise UsageError("--y rewards draws one episode, so give one run.")
    policies = find_checkpoint(runs[0], best=False, with_data=True).policies.values()
    episode = next((shard for policy in policies for shard in policy.data if REAL in shard), None)
    if episode is None:
        raise UsageError(
            f"{runs[0]} has no redistributed episode. That takes --set algo.rudder=true, and an "
            "episode that has ended."
        )
    above, below = figure.subplots(2, sharex=True)
    for axes, key, label in ((above, REAL, "real"), (below, REDISTRIBUTED, "redistributed")):
        axes.bar(range(len(episode[key])), episode[key], width=1)
        axes.set_ylabel(label)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
    above.set_title(f"Rewards of one episode, whose return is {episode[REAL].sum():.3g}", size=10)
    below.set_xlabel("step")


def escape_label(label: str) -> str:
    """Keeps Matplotlib from reading `$...$` as mathematics, and from hiding a `_label`."""
    return label.replace("$", r"\$").lstrip("_")


@dataclass(frozen=True)
class Band:
    """The runs of one config on a common axis, as far as all of them reach."""

    label: str
    x: Array
    runs: Array  # [runs, points]


def read_bands(runs: Sequence[str], x: str, y: str) -> list[Band]:
    """Reads a curve from each run, and groups the runs that differ only in their seeds."""
    groups: dict[str, list[Array]] = {}
    empty = []
    for run in (run for given in runs for run in _runs_in(locate(given))):
        with wrap_os_errors(f"Cannot read {run}"):
            if not (run / run_files.CONFIG_FILE).is_file():
                raise UsageError(f"{run} is not a run directory.")
            settings = dict(_flatten(yaml_text.read_file(run / run_files.CONFIG_FILE)[0]))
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
    """Returns the run at this place, or all the runs in a local folder such as `--runs` makes."""
    if not isinstance(place, Path) or (place / run_files.CONFIG_FILE).is_file():
        return [place]
    return [file.parent for file in sorted(place.glob(f"*/{run_files.CONFIG_FILE}"))] or [place]


def _curve(run: Location, x: str, y: str) -> Array:
    """Returns the mean x and y of equal slices of the run, with the shape [2, points]."""
    name, column = _TABLES.get(y, (run_files.METRICS_FILE, y))
    known = set(_TABLES)
    lines = _whole_lines(run / name)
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


def _whole_lines(path: Location) -> Iterator[str]:
    with path.open("rb") if isinstance(path, Path) else tempfile.TemporaryFile() as file:
        if not isinstance(path, Path):
            path.download(file)
            file.seek(0)
        for line in file:
            # A running learner may be in the middle of a line.
            if line.endswith(b"\n") and not line.isspace():
                yield line.decode(errors="replace").lstrip("\ufeff")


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
    redaction.remember(redaction.find_secrets(settings))
    parts = [*(str(settings.get(k)) for k in main), *(f"{k}={settings[k]}" for k in rest)]
    return redaction.hide(", ".join(parts))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if (name := f"{prefix}{key}") not in _IRRELEVANT_KEYS:
            nested = isinstance(value, Mapping)
            yield from _flatten(value, f"{name}.") if nested else [(name, value)]
