"""`rollcast plot` draws the mean of each config's runs, in a band from the worst to the best."""

import io
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.curves import read_bands
from rollcast_common.errors import UsageError, missing_extra
from rollcast_common.storage.locations import wrap_os_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_OUT = Path("curves.png")
_INCHES = (7, 3.6)
_DOTS_PER_INCH = 120
_TITLES = {"return": "training return", "length": "episode length", "eval": "evaluation return"}


def plot(runs: Sequence[str], out: Path | None, x: str, y: str) -> Path:
    """Returns the file that it wrote. Without `out`, it overwrites only an earlier plot."""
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
    policies = find_checkpoint(runs[0], with_data=True).policies.values()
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
