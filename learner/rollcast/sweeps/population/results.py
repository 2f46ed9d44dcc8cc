"""Writes a population's results: its lineage, its ranking, and the schedule of its winner."""

import io
import itertools
import shlex
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rollcast.records.plotting import escape_label
from rollcast.sweeps.config import Range
from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.population.history import Population, Report
from rollcast.sweeps.population.member_process import member_folder, settings_of
from rollcast.sweeps.results import show_table, write_best, write_csv
from rollcast.sweeps.schedule import FollowSchedule
from rollcast.sweeps.trial_store import TrialKey
from rollcast_learner.storage.files import write_atomically

_RANGES_DRAWN = 5


def describe_round(plan: SweepPlan, population: Population, number: int) -> str:
    best, orders = population.ranking(number)[0], population.orders_after(number)
    seed = f" of seed {population.seed}" * (plan.sweep.seeds > 1)
    lead = f"no member has a value of {plan.metric}"
    if best.score is not None:
        lead = f"member {best.member} leads with {plan.metric} {best.score:.5g}"
    copies = [f"{m} from {o.donor}" for m, o in sorted(orders.items()) if o.donor is not None]
    taken = f" Members that take weights: {', '.join(copies)}." * bool(copies)
    return f"Round {number}/{plan.sweep.rounds}{seed}: {lead}.{taken}"


def write_lineage(plan: SweepPlan, folder: Path, populations: list[Population]) -> None:
    keys = list(plan.sweep.parameters)
    titles = ["seed", "member", "round", "weights_from", *keys, "steps", plan.metric, "error"]
    rows = [
        [each.seed, r.member, r.round, r.donor, *_values(plan, r), r.steps, r.score, r.error]
        for each in populations
        for own in each.reports
        for r in own.values()
    ]
    write_csv(folder / "lineage.csv", titles, rows, plan.is_private)


def write_results(plan: SweepPlan, folder: Path, populations: list[Population]) -> bool:
    """Writes and prints the results, and returns whether there is a winner."""
    write_lineage(plan, folder, populations)
    ends = [(each, report) for each in populations for report in each.ranking(each.rounds_ended)]
    ends.sort(key=lambda end: (end[1].score is None, -end[0].merit(end[1].score)))
    population, winner = ends[0]
    if winner.score is None:
        return False
    keys, private = list(plan.sweep.parameters), plan.is_private
    titles = ["rank", "folder", *keys, plan.metric]
    rows = [
        [rank, member_folder(TrialKey(r.member, each.seed)), *_values(plan, r), r.score]
        for rank, (each, r) in enumerate(ends, 1)
    ]
    write_csv(folder / "results.csv", titles, rows, private)
    print()
    show_table(titles, rows)

    line = population.ancestry(winner)
    titles = ["round", "from_progress", "member", *keys, "steps", plan.metric]
    rows = [[r.round, _start(plan, r), r.member, *_values(plan, r), r.steps, r.score] for r in line]
    write_csv(folder / "schedule.csv", titles, rows, private)
    _plot(plan, population, line, folder / "results.png")
    write_best(_config_with_schedule(plan, line), folder, private)
    run_dir = folder / member_folder(TrialKey(winner.member, population.seed))
    print(f"To play the winner: rollcast eval {shlex.quote(str(run_dir))}")
    return True


def _values(plan: SweepPlan, report: Report) -> list[Any]:
    return [report.point[key] for key in plan.sweep.parameters]


def _start(plan: SweepPlan, report: Report) -> float:
    return round((report.round - 1) / plan.sweep.rounds, 6)


def _config_with_schedule(plan: SweepPlan, line: list[Report]) -> dict[str, Any]:
    values = plan.values(line[0].point)
    changes = [
        {"progress": _start(plan, report)} | settings_of(plan, report.point)
        for before, report in itertools.pairwise(line)
        if report.point != before.point
    ]
    follow = {f"{FollowSchedule.__module__}:{FollowSchedule.__name__}": {"changes": changes}}
    callbacks = [*(values.get("callbacks") or []), follow]
    return values | {"callbacks": callbacks} if changes else values


def _plot(plan: SweepPlan, population: Population, line: list[Report], path: Path) -> None:
    """Draws every member's scores and values by round, with the winner's ancestry on top."""
    ranges = {k: v for k, v in plan.sweep.parameters.items() if isinstance(v, Range)}
    panels = [plan.metric, *ranges][: 1 + _RANGES_DRAWN]
    figure = Figure((8, 1 + 1.8 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    everyone = [report for own in population.reports for report in own.values()]
    for axes, key in zip(column, panels, strict=True):
        for reports, style in ((everyone, "C0."), (line, "C3o-")):
            found = [(r.round, r.point[key] if key in ranges else r.score) for r in reports]
            axes.plot(*zip(*(pair for pair in found if pair[1] is not None), strict=True), style)
        axes.set_ylabel(escape_label(key))
        if key in ranges and ranges[key].log:
            axes.set_yscale("log")
        axes.spines[["top", "right"]].set_visible(False)
    column[-1].set_xlabel("round: each member, and the line that leads to the winner")
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    write_atomically(path, picture.getvalue())
