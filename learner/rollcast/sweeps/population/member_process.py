"""The sweep's handle on the process of one member."""

import operator
from dataclasses import asdict
from functools import reduce
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from rollcast.sweeps.config import Point
from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.population.channel import MemberPipe
from rollcast.sweeps.population.checks import setting_of
from rollcast.sweeps.population.history import Order
from rollcast.sweeps.processes import Resources, RunProcess, in_group
from rollcast.sweeps.trial_store import LEASE_SECONDS, Attempt, TrialKey


def member_folder(key: TrialKey) -> str:
    return f"member-{key.sample}/seed-{key.seed}"


def settings_of(plan: SweepPlan, point: Point) -> dict[str, Any]:
    """Returns whole settings, such as all of `algo.lr` where `algo.lr.start` is swept."""
    values = plan.values(point)
    keys = filter(None, map(setting_of, point))
    return {key: reduce(operator.getitem, key.split("."), values) for key in keys}


class MemberProcess:
    """It is training while it has an `order`, and otherwise waits for one."""

    def __init__(
        self,
        plan: SweepPlan,
        folder: Path,
        weights_folder: Path,
        attempt: Attempt,
        order: Order,
        resources: Resources,
    ) -> None:
        self.attempt, self.key = attempt, attempt.key
        self.order: Order | None = order
        self.is_stopping = False
        self._plan = plan
        ours, theirs = Pipe()
        self.channel = MemberPipe(ours)
        brief = {
            "metric": plan.metric,
            "rounds": plan.sweep.rounds,
            "weights_folder": str(weights_folder),
            "name": f"{self.key.seed}-{self.key.sample}-{attempt.number}",
            "patience_seconds": LEASE_SECONDS,
            "order": self._as_message(order),
        }
        # The config keeps the member's first values, and the policy store holds the later ones.
        values = plan.values(attempt.point) | {"seed": self.key.seed}
        run_dir, member = folder / member_folder(self.key), {"channel": theirs.fileno()}
        with theirs:
            self.run = RunProcess(
                in_group(values, folder),
                str(run_dir),
                resources,
                member=member | {"brief": brief},
                resume=True,
            )

    @property
    def is_waiting(self) -> bool:
        return not (self.order or self.is_stopping)

    def go_on(self, order: Order) -> None:
        self.order = order
        self.channel.send(self._as_message(order))

    def stop(self) -> None:
        """Has it save and exit."""
        self.is_stopping = True
        self.run.stop()
        self.channel.close()

    def _as_message(self, order: Order) -> dict[str, Any]:
        return asdict(order) | {"settings": settings_of(self._plan, order.point)}
