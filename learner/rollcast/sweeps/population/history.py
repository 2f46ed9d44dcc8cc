"""What a population's members have reported so far, and what each of them does next.

Members train in rounds, and are ranked once all have ended the same one. The decisions follow from
the reports alone, so every machine reaches the same ones, also after a restart.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass

from rollcast.sweeps.config import Point, SweepConfig
from rollcast.sweeps.population.settings import first_points, perturb


@dataclass(frozen=True)
class Report:
    """How one round of one member ended. Rounds count from 1."""

    member: int
    round: int
    point: Point
    donor: int | None = None
    """The member whose weights it took when this round began."""
    steps: int | None = None
    score: float | None = None
    """None if the metric does not describe the member's present weights yet."""
    weights: str | None = None
    """The name of the file that holds them. A member that has failed has none."""
    final: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Order:
    """How a member begins a round: with these values, and with the weights in this file."""

    round: int
    point: Point
    weights: str | None = None
    donor: int | None = None


class Population:
    def __init__(self, sweep: SweepConfig, seed: int, reports: Iterable[Report]) -> None:
        self.seed = seed
        self.members = range(sweep.population)
        self.reports: list[dict[int, Report]] = [{} for _ in self.members]
        """For each member, its reports by round."""
        for report in sorted(reports, key=lambda each: each.round):
            self.reports[report.member].setdefault(report.round, report)
        self._sweep = sweep
        self._orders: dict[int, dict[int, Order]] = {}
        self.rounds_ended = 0
        last = max(max(own, default=0) for own in self.reports)
        while self.rounds_ended < last and all(
            self.report_at(member, self.rounds_ended + 1) for member in self.members
        ):
            self.rounds_ended += 1

    @property
    def has_ended(self) -> bool:
        """True once no member has anything left to do, if only because all have failed."""
        return not any(self.order_for(member) or self.waits(member) for member in self.members)

    def latest(self, member: int) -> Report | None:
        return next(reversed(self.reports[member].values()), None)

    def report_at(self, member: int, number: int) -> Report | None:
        """Returns a member's report of a round. A final report stands for all later rounds."""
        latest = self.latest(member)
        ended_before = latest and latest.final and latest.round < number
        return latest if ended_before else self.reports[member].get(number)

    def ranking(self, number: int) -> list[Report]:
        """Returns the reports of a round that has ended, best first and failures last."""
        reports = filter(None, (self.report_at(member, number) for member in self.members))
        return sorted(reports, key=lambda r: (r.score is None, not r.weights, -self.merit(r.score)))

    def merit(self, score: float | None) -> float:
        """Returns a score with the sign that makes higher better."""
        return (score or 0) * (1 if self._sweep.goal == "max" else -1)

    def waits(self, member: int) -> bool:
        latest = self.latest(member)
        return bool(latest and not latest.final and latest.round > self.rounds_ended)

    def order_for(self, member: int) -> Order | None:
        """Returns how the member goes on, or None if it has to wait or has ended."""
        latest = self.latest(member)
        if latest and (latest.final or self.waits(member)):
            return None
        return self.orders_after(latest.round if latest else 0).get(member)

    def orders_after(self, number: int) -> dict[int, Order]:
        """Returns, by member, the orders for the round after one that has ended."""
        if number not in self._orders:
            self._orders[number] = self._select(number) if number else self._begin()
        return self._orders[number]

    def ancestry(self, report: Report) -> list[Report]:
        """Returns the rounds that led to a report's weights, oldest first, and then the report."""
        line = [report]
        while parent := self.report_at(_source_of(line[-1]), line[-1].round - 1):
            line.append(parent)
        return line[::-1]

    def _begin(self) -> dict[int, Order]:
        return {m: Order(1, point) for m, point in enumerate(first_points(self._sweep, self.seed))}

    def _select(self, number: int) -> dict[int, Order]:
        """Truncation selection: the weakest members and the failed ones copy the strongest."""
        ranking = self.ranking(number)
        alive = [report for report in ranking if report.weights]
        judged = [report for report in alive if report.score is not None]
        # A member without a score yet keeps the place of the weights that it took. Otherwise the
        # few that can be judged, which are the strong ones, would be made to replace each other.
        standings = sorted(s for report in alive if (s := self._standing(report)) is not None)
        count = max(1, round(self._sweep.replace * len(standings)))
        middle = standings[len(standings) // 2] if standings else 0
        strong = [r for r in judged if self.merit(r.score) >= middle][:count]
        # Many members may tie for last place, so the middle itself may be weak.
        weak = [
            r
            for r in reversed(judged)
            if not r.final and strong and self.merit(r.score) <= middle and r not in strong
        ][:count]
        failed = [report for report in ranking if not (report.weights or report.final)]
        orders = {r.member: Order(number + 1, r.point, r.weights) for r in alive if not r.final}
        for place, report in enumerate([*weak, *failed] if alive else []):
            better = [r for r in strong if self.merit(r.score) > self.merit(report.score)]
            if donors := better if report.weights else strong or alive[:1]:
                donor = donors[place % len(donors)]
                rng = random.Random(f"{self.seed} {number} {report.member}")
                point = perturb(self._sweep, donor.point, rng)
                orders[report.member] = Order(number + 1, point, donor.weights, donor.member)
        return orders

    def _standing(self, report: Report) -> float | None:
        scores = [each.score for each in self.ancestry(report) if each.score is not None]
        return self.merit(scores[-1]) if scores else None


def _source_of(report: Report) -> int:
    return report.member if report.donor is None else report.donor
