"""How several learners keep in step: between updates they meet, and each says how it stands.

All hear the same and so decide the same. A policy is updated when every rank has a batch of it or
expects none, or when one rank's batches pile up. A rank without one takes part all the same, with
a weight of 0. Unless the user has bounded the lag, a rank with slower actors is not waited for.
"""

import dataclasses
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_common.envs.code import EnvCode
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import additive_metrics
from rollcast_learner.serving.messages import (
    BatchReady,
    Channel,
    EpisodesEnded,
    PolicyRequested,
    RankLoad,
    RejectPolicy,
    SetEnvCode,
    SetRankLoads,
    Supply,
    mean_supply,
)
from rollcast_learner.training.jobs import Jobs, Orders, Work
from rollcast_learner.training.ranks.group import RankGroup

log = logging.getLogger("rollcast")

_MOST_LINES = 1000
# A rank is waited for if its actors can collect at least this share of what the fastest rank's can.
_AWAITED_SHARE = 0.8


@dataclass
class _Standing:
    """What one rank says."""

    orders: dict[str, Any]
    ready: list[str]
    """The policies of which it has a batch."""
    collecting: list[str]
    """Those for which its actors are at work."""
    load: tuple[str, int]
    seeds_used: int
    wanted: list[tuple[str, dict[str, Any], dict[str, Any]]]
    """Policies that an actor waits for, with their spaces and env."""
    supplies: dict[str, dict[str, Any]]
    backlog: list[str]
    """The policies of which it has two batches, so that its actors would now have to wait."""
    env_code: dict[str, Any] | None = None
    """That of its first batch, until the ranks have agreed on one."""
    counters: dict[str, float] = field(default_factory=dict)
    episodes: list[tuple[dict[str, Any], int, str]] = field(default_factory=list)
    lines: list[tuple[int, str]] = field(default_factory=list)


class Relay(logging.Handler):
    """Keeps a follower's log for the leader, so that the run has one."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.lines: deque[tuple[int, str]] = deque(maxlen=_MOST_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


class RankSync(Jobs):
    def __init__(
        self, work: Work, channel: Channel, ranks: RankGroup, stats: RunStats, max_lag: int | None
    ) -> None:
        super().__init__(work, channel)
        self._stats = stats
        self._max_lag = max_lag
        self._address = ""
        self._ranks = ranks
        self._batches: defaultdict[str, deque[list[Unroll]]] = defaultdict(deque)
        self._wanted: list[PolicyRequested] = []
        self._offered: set[str] = set()
        self._standings: list[_Standing] = []
        self._loads: list[tuple[str, int]] = []
        self._code_agreed = False
        self._relay = Relay()
        if not ranks.is_leader:
            log.addHandler(self._relay)

    def share_address(self, address: str) -> None:
        self._address = address
        self._channel.send(SetRankLoads([RankLoad(a, 0) for a in self._ranks.all_gather(address)]))

    def _on_batch(self, batch: BatchReady) -> None:
        self._batches[batch.policy].append(batch.unrolls)

    def _on_request(self, request: PolicyRequested) -> None:
        self._wanted.append(request)

    def supplies(self) -> dict[str, Supply]:
        said = [standing.supplies for standing in self._standings]
        return {
            name: mean_supply([Supply(**each[name]) for each in said if name in each])
            for name in self._offered
        }

    def agree(self, orders: Orders) -> Orders:
        while self.do_next(timeout=0):
            pass
        said = self._ranks.all_gather(vars(self._standing(orders)))
        self._standings = standings = [_Standing(**one) for one in said]
        if self._ranks.is_leader:
            self._take_news(standings[1:])
        if codes := [(s.env_code, rank) for rank, s in enumerate(standings) if s.env_code]:
            (code, rank), self._code_agreed = codes[0], True
            self._channel.send(SetEnvCode(EnvCode.from_json(code), rank))
        self._work.starts.reserve_beyond(max(standing.seeds_used for standing in standings))
        if (loads := [standing.load for standing in standings]) != self._loads:
            self._loads = loads
            self._channel.send(SetRankLoads([RankLoad(*load) for load in loads]))
        reason = next(filter(None, (standing.orders["reason"] for standing in standings)), None)
        return dataclasses.replace(Orders(**standings[0].orders), reason=reason)

    def take_turn(self, orders: Orders) -> None:
        standings = self._standings
        for rank, standing in enumerate(standings):
            for name, spaces, env in standing.wanted:
                self._offer_once(name, Spaces.from_json(spaces), EnvSpec(**env), rank)
        self._wanted.clear()
        own = standings[self._ranks.rank]
        awaited, urgent = [standing.collecting for standing in standings], set[str]()
        # Under a bound on the lag, updates without a slow rank would make all its steps too old.
        if self._max_lag is None:
            awaited = without_slow_ranks([_speeds(standing) for standing in standings])
            # Where the learner has time to spare, nothing is gained by waiting for a late rank.
            spare = {name for name, plan in orders.sizes.items() if plan["keeps_up"]}
            urgent = spare & {name for standing in standings for name in standing.backlog}
        expected = [(s.ready, names) for s, names in zip(standings, awaited, strict=True)]
        for name in choose_updates(expected, urgent):
            unrolls = self._batches[name].popleft() if name in own.ready else []
            self._work.update(name, unrolls, orders.progress)
        # Whoever lacks an awaited batch waits for it here. The others wait at the next meeting.
        idle = not any(standing.collecting or standing.ready for standing in standings)
        if not self._ready() and (idle or awaited[self._ranks.rank]):
            self.do_next()

    def close(self) -> None:
        log.removeHandler(self._relay)

    def _offer_once(self, name: str, spaces: Spaces, env: EnvSpec, rank: int) -> None:
        try:
            if name not in self._offered:
                self._work.offer(name, spaces, env)
                self._offered.add(name)
        except UsageError as refusal:
            if rank == self._ranks.rank:
                self._channel.send(RejectPolicy(name, refusal))

    def _ready(self) -> list[str]:
        return [name for name, batches in self._batches.items() if batches]

    def _standing(self, orders: Orders) -> _Standing:
        channel, stats = self._channel, self._stats
        standing = _Standing(
            vars(orders),
            self._ready(),
            [] if stats.fleet.invalid_streak else channel.collecting(),
            (self._address, stats.fleet.actors - stats.fleet.evaluators),
            self._work.starts.used,
            [(r.name, r.spaces.to_json(), dataclasses.asdict(r.env)) for r in self._wanted],
            {name: vars(supply) for name, supply in channel.supplies().items()},
            [name for name, batches in self._batches.items() if len(batches) > 1],
        )
        if standing.ready and stats.fleet.env_code and not self._code_agreed:
            standing.env_code = stats.fleet.env_code.to_json()
        if not self._ranks.is_leader:
            standing.counters = additive_metrics(stats)
            for ended in channel.take_episodes():
                standing.episodes.append((ended.episodes.to_json(), ended.actor, ended.policy))
            while self._relay.lines:
                standing.lines.append(self._relay.lines.popleft())
        return standing

    def _take_news(self, followers: list[_Standing]) -> None:
        counters = Counter[str]()
        for rank, standing in enumerate(followers, 1):
            counters.update(standing.counters)
            for episodes, actor, policy in standing.episodes:
                self._channel.add_episodes(EpisodesEnded(Episodes(**episodes), actor, policy))
            for level, line in standing.lines:
                log.log(level, "Rank %d: %s", rank, line)
        self._stats.training.other_ranks = dict(counters)


def _speeds(standing: _Standing) -> dict[str, float]:
    return {name: standing.supplies[name]["rows_per_second"] for name in standing.collecting}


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
    standings: list[tuple[list[str], list[str]]], urgent: Collection[str] = ()
) -> list[str]:
    """From what each rank has ready and is collecting, the policies to update now."""
    names = sorted({name for ready, _ in standings for name in ready})
    complete = [
        name
        for name in names
        if name in urgent
        or all(name in ready or name not in collecting for ready, collecting in standings)
    ]
    # Agents of two policies share envs, so a batch that waits may hold up the one that is awaited.
    stuck = all(ready or not collecting for ready, collecting in standings)
    return complete or names[:stuck]
