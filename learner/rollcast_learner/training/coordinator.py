"""Decides what the training loop handles next, on one learner or on several that keep in step."""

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
from rollcast_learner.serving import messages
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.ranks import RankGroup
from rollcast_learner.training.watcher import TurnPlan

# The loop sleeps at most this long before it looks at its limits and signals again.
_WAKE_SECONDS = 0.1
# A rank is waited for if its actors can collect at least this share of what the fastest rank's can.
_AWAITED_SHARE = 0.8


@dataclass
class Coordinator:
    """Passes on the serving thread's events as they come. `RankSync` does it for several ranks."""

    channel: messages.Channel

    def agree(self, plan: TurnPlan) -> TurnPlan:
        """Returns the plan that holds on all ranks, given this rank's."""
        return plan

    def receive(self, plan: TurnPlan) -> Iterator[messages.Event]:
        """Yields the events of one turn."""
        return self.receive_after_training()

    def receive_after_training(self) -> Iterator[messages.Event]:
        """Yields only events that this rank can handle without the others."""
        if event := self.channel.receive(_WAKE_SECONDS):
            yield event

    def reject(self, request: messages.PolicyRequested, error: UsageError) -> None:
        self.channel.send(messages.RejectPolicy(request.name, error))

    def supplies(self) -> dict[str, messages.Supply]:
        """Returns what each policy's actors could collect, on an average rank."""
        return self.channel.supplies()


@dataclass
class _RankStatus:
    plan: dict[str, Any]
    batches: dict[str, int]
    """How many batches the rank has of each policy. At two, the policy's actors have to wait."""
    collecting: list[str]
    """The policies for which its actors are at work."""
    supplies: dict[str, dict[str, Any]]
    requests: list[tuple[str, dict[str, Any], dict[str, Any]]]
    """The name, spaces and env of each policy that one of its actors waits for."""
    load: tuple[str, int]
    seeds_used: int
    env_code: dict[str, Any] | None
    """The env code behind its first batch, until the ranks have agreed on one."""


@dataclass
class RankSync(Coordinator):
    """Has every rank send its status to all the others before each turn.

    All ranks see the same statuses, and so make the same updates. A policy is updated when every
    rank has a batch of it or expects none, or when one rank's batches pile up. A rank without a
    batch takes part with a weight of 0. Unless the user has bounded the lag, nobody waits for a
    rank whose actors are slower.
    """

    ranks: RankGroup
    seeds: SeedAllocator
    stats: FleetStats
    max_lag: int | None
    address: str
    """Where this rank listens. All ranks exchange theirs at once, before any actor is let in."""

    def __post_init__(self) -> None:
        self._batches: defaultdict[str, deque[messages.BatchReady]] = defaultdict(deque)
        self._requests: list[messages.PolicyRequested] = []
        self._local_events: deque[messages.Event] = deque()
        self._statuses: list[_RankStatus] = []
        self._loads: list[messages.RankLoad] = []
        self._env_code_agreed = False
        self._set_loads(
            [messages.RankLoad(each, 0) for each in self.ranks.all_gather(self.address)]
        )

    def agree(self, plan: TurnPlan) -> TurnPlan:
        while self._take_event(timeout=0):
            pass
        gathered = self.ranks.all_gather(vars(self._own_status(plan)))
        self._statuses = statuses = [_RankStatus(**each) for each in gathered]
        if codes := [(s.env_code, rank) for rank, s in enumerate(statuses) if s.env_code]:
            (code, rank), self._env_code_agreed = codes[0], True
            self.channel.send(messages.SetEnvCode(EnvCode.from_json(code), rank))
        self.seeds.reserve_beyond(max(status.seeds_used for status in statuses))
        self._set_loads([messages.RankLoad(*status.load) for status in statuses])
        plans = [TurnPlan(**status.plan) for status in statuses]
        return dataclasses.replace(
            plans[0],
            stop_reason=next(filter(None, (each.stop_reason for each in plans)), None),
            reports=[report for each in plans for report in each.reports],
        )

    def receive(self, plan: TurnPlan) -> Iterator[messages.Event]:
        statuses, own = self._statuses, self._statuses[self.ranks.rank]
        while self._local_events:
            yield self._local_events.popleft()
        for status in statuses:
            forwarded = (
                messages.PolicyRequested(name, Spaces.from_json(spaces), EnvSpec(**env))
                for name, spaces, env in status.requests
            )
            yield from self._requests if status is own else forwarded
        self._requests = []
        awaited, urgent = [status.collecting for status in statuses], set[str]()
        # Under a bound on the lag, updates without a slow rank would make all its steps too old.
        if self.max_lag is None:
            awaited = without_slow_ranks([_speeds(status) for status in statuses])
            # Where the learner has time to spare, nothing is gained by waiting for a late rank.
            spare = {name for name, sizes in plan.sizes.items() if sizes["keeps_up"]}
            urgent = {name for name in spare if any(s.batches.get(name, 0) > 1 for s in statuses)}
        expected = [([*s.batches], names) for s, names in zip(statuses, awaited, strict=True)]
        for name in choose_updates(expected, urgent):
            yield (
                self._batches[name].popleft()
                if name in own.batches
                else messages.BatchReady(name, [])
            )
        # A rank that lacks an awaited batch waits for it here, and the others wait in `agree`.
        idle = not any(status.collecting or status.batches for status in statuses)
        if not any(self._batches.values()) and (idle or awaited[self.ranks.rank]):
            self._take_event(_WAKE_SECONDS)

    def receive_after_training(self) -> Iterator[messages.Event]:
        if not self._local_events:
            self._take_event(_WAKE_SECONDS)
        while self._local_events:
            yield self._local_events.popleft()

    def reject(self, request: messages.PolicyRequested, error: UsageError) -> None:
        # An actor of this rank may be waiting for the same policy, with spaces that do fit.
        if any(request is own for own in self._requests):
            super().reject(request, error)

    def supplies(self) -> dict[str, messages.Supply]:
        by_rank = [status.supplies for status in self._statuses]
        return {
            name: messages.mean_supply(
                [messages.Supply(**each[name]) for each in by_rank if name in each]
            )
            for name in {name for each in by_rank for name in each}
        }

    def _take_event(self, timeout: float) -> bool:
        """Queues the serving thread's next event. Returns False if none came in time."""
        if isinstance(event := self.channel.receive(timeout), messages.BatchReady):
            self._batches[event.policy].append(event)
        elif isinstance(event, messages.PolicyRequested):
            self._requests.append(event)
        elif event:
            self._local_events.append(event)
        return event is not None

    def _set_loads(self, loads: list[messages.RankLoad]) -> None:
        if loads != self._loads:
            self._loads = loads
            self.channel.send(messages.SetRankLoads(loads))

    def _own_status(self, plan: TurnPlan) -> _RankStatus:
        channel, stats, batches = self.channel, self.stats, self._batches
        has_code = any(batches.values()) and stats.env_code and not self._env_code_agreed
        return _RankStatus(
            plan=vars(plan),
            batches={name: len(waiting) for name, waiting in batches.items() if waiting},
            collecting=[] if stats.invalid_streak else channel.collecting(),
            supplies={name: vars(supply) for name, supply in channel.supplies().items()},
            requests=[
                (r.name, r.spaces.to_json(), dataclasses.asdict(r.env)) for r in self._requests
            ],
            load=(self.address, stats.actors - stats.evaluators),
            seeds_used=self.seeds.used,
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
