"""Gives this machine's cores to the members in turn, until every population has ended."""

import random
import time
from collections import Counter
from pathlib import Path
from typing import Any

from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.population.history import Order, Population, Report
from rollcast.sweeps.population.member_process import MemberProcess
from rollcast.sweeps.population.store import PopulationStore
from rollcast.sweeps.processes import Resources
from rollcast.sweeps.trial_store import HEARTBEAT_SECONDS, MAX_KILLS, TrialKey
from rollcast_common.errors import UsageError
from rollcast_learner.core import memory

_REFRESH_SECONDS = 1.0
# The free memory that one more member needs, and that one needs to go on, in members' sizes.
_ROOM_TO_START, _ROOM_TO_GROW = 1.5, 0.5


class PopulationWorker:
    """A member that has ended its round stays in memory with its actors, and frees its cores."""

    def __init__(
        self, plan: SweepPlan, folder: Path, store: PopulationStore, slots: list[Resources]
    ) -> None:
        self.populations: list[Population] = store.populations()
        self._plan = plan
        self._folder = folder
        self._store = store
        self._slots = slots
        self._members: list[MemberProcess] = []
        self._kills = Counter[TrialKey]()
        self._share = self._member_bytes = 0
        self._next_refresh = self._next_heartbeat = 0.0

    def poll(self, stopping: bool) -> bool:
        """Returns True while there is more to do, or to wait for."""
        for member in list(self._members):
            has_exited = not member.run.running  # Its last report is in the pipe by then.
            if message := member.channel.receive():
                self._take_report(member, message)
            if has_exited:
                self._conclude(member)
            elif stopping:
                member.stop()
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._send_heartbeats()
        if now >= self._next_refresh and not stopping:
            # The delay is random, so that two workers who both withdrew do not meet again.
            self._next_refresh = now + random.uniform(0.5, 1.5) * _REFRESH_SECONDS
            self._schedule()
        return bool(self._members) or not (stopping or all(p.has_ended for p in self.populations))

    def _send_heartbeats(self) -> None:
        self._share = self._store.share_of_members(len(self._slots))
        for member in self._members:
            if not self._store.heartbeat(member.attempt.number):
                member.stop()
            elif member.is_waiting:
                member.channel.send({})

    def _schedule(self) -> None:
        """Lets one member train, or else sheds one that this worker should not hold."""
        # Attempts are read first, so that a member which is seen to be free has all its reports.
        attempts = self._store.attempts()
        self._store.release_lost(attempts)
        self.populations = self._store.populations()
        going = [population for population in self.populations if not population.has_ended]
        orders = {
            TrialKey(member, population.seed): order
            for population in going[:2]
            for member in population.members
            if (order := population.order_for(member))
        }
        busy = Counter(member.run.resources for member in self._members if member.order)
        free = list(Counter(self._slots) - busy)
        waiting = [member for member in self._members if member.is_waiting]
        ready = [m for m in waiting if m.key in orders and m.run.resources in free]
        held = {a.key for a in attempts if a.holds_trial} | {m.key for m in self._members}
        has_room = self._has_room(_ROOM_TO_START, more=1)
        wants_more = has_room and len(self._members) < self._share
        # The next seed's population only gets the room that this one leaves.
        unheld = [k for k in orders if k not in held and (wants_more or k.seed == going[0].seed)]
        if free and unheld and (wants_more or not ready):
            if has_room or not self._shed(waiting, orders):
                self._start(unheld[0], orders[unheld[0]], free[0])
        elif ready:
            others = [member for member in waiting if member is not ready[0]]
            if self._has_room(_ROOM_TO_GROW) or not self._shed(others, orders):
                ready[0].go_on(orders[ready[0].key])
                self._next_refresh = 0.0
        if len(self._members) > self._share:
            self._shed([member for member in waiting if member.is_waiting], orders)

    def _has_room(self, sizes: float, more: int = 0) -> bool:
        most = self._plan.sweep.resident
        fits = memory.available_bytes() >= sizes * self._member_bytes
        return fits and (not most or len(self._members) + more <= most)

    def _shed(self, waiting: list[MemberProcess], orders: dict[TrialKey, Order]) -> bool:
        """Stops the member that is needed last. Returns True if room is about to come free."""
        if any(member.is_stopping for member in self._members):
            return True
        if waiting:
            max(waiting, key=lambda m: (m.key.seed, m.key not in orders, m.key.sample)).stop()
            return True
        return any(member.order for member in self._members)

    def _start(self, key: TrialKey, order: Order, resources: Resources) -> None:
        population = self.populations[self._plan.seeds.index(key.seed)]
        if not (attempt := self._store.claim(key, population.orders_after(0)[key.sample].point)):
            return
        # Another worker may have trained the member and let it go since the reports were read.
        population = self._store.populations()[self._plan.seeds.index(key.seed)]
        if population.order_for(key.sample) != order:
            self._store.end(attempt.number, "void")
            return
        weights = self._store.weights_folder
        member = MemberProcess(self._plan, self._folder, weights, attempt, order, resources)
        self._members.append(member)
        self._next_refresh = 0.0
        print(f"Started {member.run.run_dir} in round {order.round}.", flush=True)

    def _take_report(self, member: MemberProcess, message: dict[str, Any]) -> None:
        metric, hint = self._plan.metric, message.pop("hint", None)
        # A metric with a label, such as one of the user's own, may yet appear.
        if hint is not None and "/" not in metric and not self._store.has_scores():
            raise UsageError(
                f"{member.run.run_dir} has no metric {metric}.{hint}\n"
                "Mend sweep.metric, and the same command goes on."
            )
        self._member_bytes = max(self._member_bytes, member.run.memory_bytes)
        if not self._record(member, **message):
            member.stop()
        elif message["final"]:
            member.is_stopping = True

    def _record(self, member: MemberProcess, **outcome: Any) -> bool:
        order, member.order, self._next_refresh = member.order, None, 0.0
        assert order
        report = Report(member.key.sample, order.round, order.point, order.donor, **outcome)
        self._kills[member.key] = 0
        return self._store.record(member.attempt, report)

    def _conclude(self, member: MemberProcess) -> None:
        """Frees a member whose process has ended, so that any worker can start it again."""
        self._members.remove(member)
        member.channel.close()
        failure, self._next_refresh = member.run.failure(), 0.0
        if failure and member.order and not member.is_stopping:
            self._kills[member.key] += 1
            outcome = f"ended early: {failure} It gets {MAX_KILLS} tries, each from its checkpoint"
            if not member.run.was_killed or self._kills[member.key] >= MAX_KILLS:
                outcome = f"failed in round {member.order.round}: {failure}"
                self._record(
                    member, error=failure, final=member.order.round == self._plan.sweep.rounds
                )
            print(f"{member.run.run_dir} {outcome.rstrip('.')}.", flush=True)
        self._store.end(member.attempt.number, "void")
