"""Writes a sweep's results: a ranked table, two CSV files, a plot and the best config."""

import csv
import io
import shlex
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rollcast.records.plotting import escape_label
from rollcast.sweeps.config import Point, format_value
from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.trial_store import Attempt
from rollcast_learner.core.config import yaml_text
from rollcast_learner.reporting.records import escape_formula
from rollcast_learner.storage.files import write_atomically

_ROWS_SHOWN = 20


@dataclass(frozen=True)
class _Result:
    """The values that one combination reached, one for each seed."""

    name: str
    point: Point
    values: list[float]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    def figures(self) -> list[float | None]:
        values = self.values
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return [self.mean, deviation, min(values), max(values), len(values)]


def trial_folder(plan: SweepPlan, attempt: Attempt) -> str:
    number = f"{attempt.key.sample:03d}-" * (plan.sweep.search != "grid")
    name = plan.sweep.folder_name(plan.sweep.without_secrets(attempt.point))
    return f"{number}{name}/seed-{attempt.key.seed}"


def hide_secrets_in_folders(plan: SweepPlan, folder: Path, attempts: list[Attempt]) -> None:
    """Renames the trials' folders that release 0.1.0 named after a secret."""
    for attempt in attempts:
        name = trial_folder(plan, attempt).partition("/")[0]
        number = name[: name.index("-") + 1] if plan.sweep.search != "grid" else ""
        before = folder / f"{number}{plan.sweep.folder_name(attempt.point)}"
        if before.is_dir() and not (folder / name).exists():
            before.rename(folder / name)


def write_results(plan: SweepPlan, folder: Path, attempts: list[Attempt]) -> bool:
    """Writes and prints the results, and returns whether any trial has finished."""
    killed = {a.key: a for a in attempts if a.state == "killed"}
    # Of two that hold a trial, the later is a rival's claim that is about to be withdrawn.
    held = {a.key: a for a in reversed(attempts) if a.holds_trial}
    trials = sorted((killed | held).values(), key=lambda attempt: attempt.key)
    hide, private, keys = plan.sweep.without_secrets, plan.is_private, list(plan.sweep.parameters)
    titles = ["folder", *keys, "seed", "state", plan.metric, "error"]
    rows = [
        [trial_folder(plan, t), *hide(t.point).values(), t.key.seed, t.state, t.value, t.error]
        for t in trials
    ]
    write_csv(folder / "trials.csv", titles, rows, private)
    states = ", ".join(f"{n} {state}" for state, n in Counter(t.state for t in trials).items())
    print(f"\nTrials: {states}.")
    if not (results := _rank(plan, trials)):
        return False
    rows = [[rank, *hide(r.point).values(), *r.figures()] for rank, r in enumerate(results, 1)]
    titles = ["rank", *keys, "mean", "deviation", "min", "max", "seeds"]
    write_csv(folder / "results.csv", titles, rows, private)
    show_table(titles, rows)
    _plot(results[:_ROWS_SHOWN], plan.metric, folder / "results.png")
    write_best(plan.values(results[0].point), folder, private)
    return True


def write_best(values: dict[str, Any], folder: Path, private: bool) -> None:
    best = {key: value for key, value in values.items() if key not in ("seed", "run_dir")}
    write_atomically(folder / "best.yaml", yaml_text.write(best).encode(), private)
    print(f"\nTo train the best again: rollcast train {shlex.quote(str(folder / 'best.yaml'))}")


def _rank(plan: SweepPlan, trials: list[Attempt]) -> list[_Result]:
    """Sorts the combinations, best first. One that failed on a seed comes after the rest."""
    results: dict[int, _Result] = {}
    for trial in trials:
        if trial.state == "finished" and trial.value is not None:
            name = trial_folder(plan, trial).partition("/")[0]
            result = results.setdefault(trial.key.sample, _Result(name, trial.point, []))
            result.values.append(trial.value)
    sign = -1 if plan.sweep.goal == "max" else 1
    return sorted(
        results.values(), key=lambda r: (-min(len(r.values), plan.sweep.seeds), sign * r.mean)
    )


def write_csv(path: Path, titles: list[str], rows: list[list[Any]], private: bool) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return escape_formula(value)
        return format_value(value) if isinstance(value, list | dict | bool) else value

    csv.writer(text := io.StringIO()).writerows([titles, *([*map(cell, row)] for row in rows)])
    write_atomically(path, text.getvalue().encode(), private)


def show_table(titles: list[str], rows: list[list[Any]]) -> None:
    columns = (Column(Text(title), justify="right") for title in titles)
    table = Table(*columns, box=None, header_style="dim", pad_edge=False)
    for row in rows[:_ROWS_SHOWN]:
        table.add_row(*(Text("" if value is None else format_value(value)) for value in row))
    console = Console(highlight=False)
    console.width = max(console.width, 160)
    console.print(table)


def _plot(results: list[_Result], metric: str, path: Path) -> None:
    figure = Figure((8, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.add_subplot(xlabel=f"{escape_label(metric)}: each seed, and their mean")
    for row, result in enumerate(results):
        axes.plot(result.values, [row] * len(result.values), "o-", color="C0", alpha=0.4)
        axes.plot(result.mean, row, "|", color="C3", markersize=14, markeredgewidth=2)
    axes.set_yticks(range(len(results)), [escape_label(result.name[:60]) for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    write_atomically(path, picture.getvalue())
