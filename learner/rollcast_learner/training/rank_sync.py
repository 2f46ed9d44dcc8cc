"""Keeps several learners in step. Before each turn, every rank sends its status to all the others.

All ranks see the same statuses, and so make the same updates. A policy is updated when every rank
has a batch of it or expects none, or when one rank's batches pile up. A rank without a batch takes
part with a weight of 0. Unless the user has bounded the lag, nobody waits for a rank whose actors
are slower.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from rollcast_common.data.spaces import Spaces
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_learner.core.stats import FleetStats
from rollcast_learner.serving.messages import (
    BatchReady,
    Channel,
    Event,
    PolicyRequested,
    RankLoad,
    SetEnvCode,
    SetRankLoads,
    Supply,
    mean_supply,
)
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.coordinator import WAKE_SECONDS, Coordinator
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.watcher import TurnPlan

# A rank is waited for if its actors can collect at least this share of what the fastest rank's can.
_AWAITED_SHARE = 0.8


@dataclass
class _RankStatus:
    plan: dict[str, Any]
    ready: list[str]
    """The policies of which the rank has a batch."""
    backlog: list[str]
    """The policies of which it has two batches, so that its actors now have to wait."""
    collecting: list[str]
    """The policies for which its actors are at work."""
    supplies: dict[str, dict[str, Any]]
    requests: list[tuple[str, dict[str, Any], dict[str, Any]]]
    """The name, spaces and env of each policy that one of its actors waits for."""
    load: tuple[str, int]
    seeds_used: int
    env_code: dict[str, Any] | None
    """The env code behind its first batch, until the ranks have agreed on one."""


class RankSync(Coordinator):
    def __init__(
        self,
        channel: Channel,
        ranks: RankGroup,
        seeds: SeedAllocator,
        stats: FleetStats,
        max_lag: int | None,
    ) -> None:
        super().__init__(channel)
        self._ranks = ranks
        self._seeds = seeds
        self._stats = stats
        self._max_lag = max_lag
        self._address = ""
        self._batches: defaultdict[str, deque[BatchReady]] = defaultdict(deque)
        self._requests: list[PolicyRequested] = []
        self._local_events: deque[Event] = deque()
        self._statuses: list[_RankStatus] = []
        self._loads: list[RankLoad] = []
        self._env_code_agreed = False

    def share_address(self, address: str) -> None:
        self._address = address
        self._set_loads([RankLoad(each, 0) for each in self._ranks.all_gather(address)])

    def agree(self, plan: TurnPlan) -> TurnPlan:
        while self._take_event(timeout=0):
            pass
        gathered = self._ranks.all_gather(vars(self._own_status(plan)))
        self._statuses = statuses = [_RankStatus(**each) for each in gathered]
        if codes := [(s.env_code, rank) for rank, s in enumerate(statuses) if s.env_code]:
            (code, rank), self._env_code_agreed = codes[0], True
            self._channel.send(SetEnvCode(EnvCode.from_json(code), rank))
        self._seeds.reserve_beyond(max(status.seeds_used for status in statuses))
        self._set_loads([RankLoad(*status.load) for status in statuses])
        plans = [TurnPlan(**status.plan) for status in statuses]
        return dataclasses.replace(
            plans[0],
            stop_reason=next(filter(None, (each.stop_reason for each in plans)), None),
            reports=[report for each in plans for report in each.reports],
        )

    def receive(self, plan: TurnPlan) -> Iterator[Event]:
        statuses, own = self._statuses, self._statuses[self._ranks.rank]
        while self._local_events:
            yield self._local_events.popleft()
        for status in statuses:
            forwarded = (
                PolicyRequested(name, Spaces.from_json(spaces), EnvSpec(**env))
                for name, spaces, env in status.requests
            )
            yield from self._requests if status is own else forwarded
        self._requests = []
        awaited, urgent = [status.collecting for status in statuses], set[str]()
        # Under a bound on the lag, updates without a slow rank would make all its steps too old.
        if self._max_lag is None:
            awaited = without_slow_ranks([_speeds(status) for status in statuses])
            # Where the learner has time to spare, nothing is gained by waiting for a late rank.
            spare = {name for name, sizes in plan.sizes.items() if sizes["keeps_up"]}
            urgent = spare & {name for status in statuses for name in status.backlog}
        expected = [(s.ready, names) for s, names in zip(statuses, awaited, strict=True)]
        for name in choose_updates(expected, urgent):
            yield self._batches[name].popleft() if name in own.ready else BatchReady(name, [])
        # A rank that lacks an awaited batch waits for it here, and the others wait in `agree`.
        idle = not any(status.collecting or status.ready for status in statuses)
        if not any(self._batches.values()) and (idle or awaited[self._ranks.rank]):
            self._take_event(WAKE_SECONDS)

    def receive_after_training(self) -> Iterator[Event]:
        if not self._local_events:
            self._take_event(WAKE_SECONDS)
        while self._local_events:
            yield self._local_events.popleft()

    def reject(self, request: PolicyRequested, error: UsageError) -> None:
        # An actor of this rank may be waiting for the same policy, with spaces that do fit.
        if any(request is own for own in self._requests):
            super().reject(request, error)

    def supplies(self) -> dict[str, Supply]:
        by_rank = [status.supplies for status in self._statuses]
        return {
            name: mean_supply([Supply(**each[name]) for each in by_rank if name in each])
            for name in {name for each in by_rank for name in each}
        }

    def _take_event(self, timeout: float) -> bool:
        """Queues the serving thread's next event. Returns False if none came in time."""
        if isinstance(event := self._channel.receive(timeout), BatchReady):
            self._batches[event.policy].append(event)
        elif isinstance(event, PolicyRequested):
            self._requests.append(event)
        elif event:
            self._local_events.append(event)
        return event is not None

    def _set_loads(self, loads: list[RankLoad]) -> None:
        if loads != self._loads:
            self._loads = loads
            self._channel.send(SetRankLoads(loads))

    def _own_status(self, plan: TurnPlan) -> _RankStatus:
        channel, stats, batches = self._channel, self._stats, self._batches
        has_code = any(batches.values()) and stats.env_code and not self._env_code_agreed
        return _RankStatus(
            plan=vars(plan),
            ready=[name for name in batches if batches[name]],
            backlog=[name for name in batches if len(batches[name]) > 1],
            collecting=[] if stats.invalid_streak else channel.collecting(),
            supplies={name: vars(supply) for name, supply in channel.supplies().items()},
            requests=[
                (r.name, r.spaces.to_json(), dataclasses.asdict(r.env)) for r in self._requests
            ],
            load=(self._address, stats.actors - stats.evaluators),
            seeds_used=self._seeds.used,
            env_code=stats.env_code.to_json() if has_code else None,
        )


def _speeds(status: _RankStatus) -> dict[str, float]:
    return {name: status.supplies[name]["rows_per_second"] for name in status.collecting}


def without_slow_ranks(speeds: list[dict[str, float]]) -> list[list[str]]:
    """Returns for each rank the policies of which its batch is worth waiting for.

    Args:
        speeds: For each rank, the rows per second of each policy that its actors are at work for.
    """
    return [
        [
            name
            for name, speed in own.items()
            if speed >= _AWAITED_SHARE * max(other.get(name, 0) for other in speeds)
        ]
        for own in speeds
    ]


def choose_updates(
    ranks: list[tuple[list[str], list[str]]], urgent: Collection[str] = ()
) -> list[str]:
    """Returns the policies to update now, given those that each rank has ready and collects."""
    names = sorted({name for ready, _ in ranks for name in ready})
    complete = [
        name
        for name in names
        if name in urgent
        or all(name in ready or name not in collecting for ready, collecting in ranks)
    ]
    # Agents of two policies share envs, so a batch that waits may hold up the one that is awaited.
    stuck = all(ready or not collecting for ready, collecting in ranks)
    return complete or names[:stuck]
