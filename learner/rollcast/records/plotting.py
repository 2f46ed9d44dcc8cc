"""Draws the mean curve of each config's runs, in a band that shows how sure that mean is."""

import csv as csv_files
import io
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.records.curves import Band, read_bands
from rollcast.records.finding import Runs, find_runs
from rollcast_common.errors import UsageError, missing_extra
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_learner.core import run_files
from rollcast_learner.reporting.records import escape_formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_OUT = Path("curves.png")
_INCHES = (7, 3.6)
_DOTS_PER_INCH = 120
_TITLES = {"return": "training return", "length": "episode length", "eval": "evaluation return"}
_BANDS = ("ci", "range", "none")
# Publishers refuse Matplotlib's usual fonts in a PDF.
_TRUE_TYPE = 42


def plot(
    runs: Runs,
    out: str | os.PathLike[str] | None = None,
    x: str = "steps",
    y: str = "return",
    *,
    band: str = "ci",
    smooth: int = 1,
    labels: Sequence[str] = (),
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    csv: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws runs as `rollcast plot` does, and returns the figure, which a notebook shows.

    Args:
        runs: A run, a folder of runs such as a sweep's, or a list of those. Runs that differ only
            in their seeds share a line.
        out: A `.png`, `.svg` or `.pdf` file to write.
        x: `steps` or `seconds`.
        y: `return`, `length`, `eval`, or any key of `metrics.jsonl`.
        band: `ci` for the mean's 95% bootstrap interval over the seeds, `range` for the worst and
            the best seed, or `none`.
        smooth: How many of a curve's 100 points each one is averaged over.
        labels: One for each line, in the order of the runs. Default: the settings that differ.
        csv: A file for the plotted numbers.
    """
    figure = _new_figure()
    if x not in ("steps", "seconds"):
        raise UsageError(f"--x should be steps or seconds, not {x!r}.")
    if band not in _BANDS or smooth < 1:
        raise UsageError(f"--band should be one of {', '.join(_BANDS)}, and --smooth at least 1.")
    kind = Path(out).suffix[1:].lower() if out else "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise UsageError(f"--out should end in .png, .svg or .pdf, unlike {out}.")
    if csv and (y == "rewards" or Path(csv).name in run_files.RECORDS):
        raise UsageError("--csv needs curves, and a name that no record of a run has.")
    if y == "rewards":
        _draw_rewards(figure, [*map(str, find_runs(runs))])
    else:
        bands = [each.smoothed(smooth) for each in _labelled(read_bands(runs, x, y), labels)]
        _draw_curves(
            figure, bands, band, x, [title or "", xlabel or x, ylabel or _TITLES.get(y, y)]
        )
    if out:  # It is drawn first, so that a failure leaves an earlier picture whole.
        _write(Path(out), _picture(figure, kind))
    if csv:
        _write(Path(csv), _numbers(bands, band, x))
    return figure


def default_file() -> Path:
    """Returns where the command writes without `--out`, which overwrites only an earlier plot."""
    if _DEFAULT_OUT.is_file() and not _is_own_plot(_DEFAULT_OUT):
        raise UsageError(f"{_DEFAULT_OUT} is not an earlier plot of Rollcast's. Give --out.")
    return _DEFAULT_OUT


def _is_own_plot(path: Path) -> bool:
    """True if the PNG file's header has Matplotlib's name, and the size that `plot` draws."""
    size = struct.pack(">II", *(round(side * _DOTS_PER_INCH) for side in _INCHES))
    with wrap_os_errors(f"Cannot read {path}"), path.open("rb") as file:
        header = file.read(256)
    return b"IHDR" + size in header and b"Matplotlib" in header


def _new_figure() -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("rollcast plot", "matplotlib", "plot") from None

    class ShownFigure(Figure):
        """A notebook shows it even if pyplot has never been used."""

        def _repr_png_(self) -> bytes:
            return _picture(self, "png")

    return ShownFigure(_INCHES, layout="constrained")


def _picture(figure: "Figure", kind: str) -> bytes:
    import matplotlib

    with matplotlib.rc_context({"pdf.fonttype": _TRUE_TYPE, "ps.fonttype": _TRUE_TYPE}):
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=_DOTS_PER_INCH)
    return picture.getvalue()


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None


def _labelled(bands: list[Band], labels: Sequence[str]) -> list[Band]:
    if not (labels := [labels] if isinstance(labels, str) else labels):
        return bands
    if len(labels) != len(bands):
        lines = "".join(f"\n  {band.label}" for band in bands)
        raise UsageError(f"Give one --label for each of these lines, in this order:{lines}")
    return [Band(label, band.x, band.runs) for label, band in zip(labels, bands, strict=True)]


def _numbers(bands: list[Band], kind: str, x: str) -> bytes:
    table = csv_files.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(["label", x, "mean", "low", "high", "runs"])
    for band in bands:
        label, count = escape_formula(band.label), len(band.runs)
        for at, mean, *ends in zip(band.x, band.runs.mean(0), *band.spread(kind), strict=True):
            table.writerow([label, at, mean, *(["", ""] if kind == "none" else ends), count])
    return text.getvalue().encode()


def _draw_curves(figure: "Figure", bands: list[Band], kind: str, x: str, texts: list[str]) -> None:
    from matplotlib.ticker import EngFormatter

    title, xlabel, ylabel = map(escape_label, texts)
    axes = figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel)
    for number, band in enumerate(bands):
        marker, dashes = "o" if len(set(band.x)) < 10 else None, ("-", "--", ":")[number // 10 % 3]
        label = escape_label(band.label)
        (line,) = axes.plot(band.x, band.runs.mean(0), dashes, label=label, marker=marker)
        if kind != "none":
            low, high = band.spread(kind)
            axes.fill_between(band.x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="medium" if len(bands) <= 6 else "xx-small")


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
