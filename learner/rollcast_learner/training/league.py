"""Keeps self-play's results, rates the players, and says who stays in the pool and plays how often.

The run is a timeline: snapshot 0, period 0, snapshot 1, period 1 and so on. In a period, the policy
learns and plays the pool. Snapshots and periods are all rated as players of their own.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollcast_common.data.games import Results
from rollcast_common.data.limits import MAX_SEATS
from rollcast_common.data.spaces import Array
from rollcast_learner.core.config.self_play import SelfPlayConfig
from rollcast_learner.core.ratings import Ratings, Tally, fit_ratings
from rollcast_learner.core.return_trend import SURE_ERRORS

_RECENT_GAMES = 500
# Even an opponent that always loses keeps this weight. One that is level has 0.25 more.
_LEAST_WEIGHT = 0.02
_LEAST_ANCHOR_SHARE = 0.05


def snapshot_name(number: int) -> str:
    return f"snapshot {number}"


def _period_name(number: int) -> str:
    return f"period {number}"


class RecentResults:
    """Holds the numbers of `Results` for about the last 500 games, for each key."""

    def __init__(self, state: dict[str, list[float]] | None = None) -> None:
        self.counts = {key: np.array(counts) for key, counts in (state or {}).items()}

    def add(self, key: str, counts: Array) -> None:
        old = self.counts.get(key, np.zeros(5))
        kept = min(1, max(0, _RECENT_GAMES - counts[:3].sum()) / max(1, old[:3].sum()))
        self.counts[key] = old * kept + counts

    def score(self, key: str) -> float:
        """Returns the share of the points, as if two more games had been drawn."""
        wins, draws, losses = self.counts.get(key, np.zeros(3))[:3]
        return float((wins + draws / 2 + 1) / (wins + draws + losses + 2))

    def shares(self, key: str) -> tuple[float, float, float]:
        """Returns the shares won and drawn, and the number of games."""
        wins, draws, losses = self.counts[key][:3].tolist()
        games = wins + draws + losses
        return wins / games, draws / games, games

    def trails(self, key: str) -> bool:
        """True if the return has been below the other side's, by more than chance."""
        *outcomes, leads, squares = self.counts.get(key, np.zeros(5))
        deviation = math.sqrt(max(0, squares - leads**2 / max(1, sum(outcomes))))
        return bool(-leads > SURE_ERRORS * deviation)

    def get_state(self) -> dict[str, list[float]]:
        return {key: counts.tolist() for key, counts in self.counts.items()}


@dataclass
class League:
    config: SelfPlayConfig
    steps: list[int] = field(default_factory=list)
    """The step of the run at which each snapshot was taken."""
    pool: list[int] = field(default_factory=list)
    """The numbers of the snapshots that are opponents, oldest first."""
    best: int | None = None
    games: int = 0
    period_games: int = 0
    by_opponent: RecentResults = field(default_factory=RecentResults)
    by_seat: RecentResults = field(default_factory=RecentResults)
    _tallies: dict[tuple[int, str, str], Array] = field(default_factory=dict)
    """The wins, draws and losses of each period, against each opponent, from each seat."""

    @property
    def opponents(self) -> list[str]:
        return [*self.config.fixed_players, *map(snapshot_name, self.pool)]

    @property
    def current(self) -> str:
        """The name under which the present period is rated."""
        return _period_name(len(self.steps) - 1)

    def add(self, reported: Iterable[Results]) -> None:
        """Counts results. A game against a snapshot may end after that has left the pool."""
        known = {*self.config.fixed_players, *map(snapshot_name, range(len(self.steps)))}
        for opponent, seat, *numbers in reported:
            seats, counts = self.by_seat.counts, np.array(numbers, float)
            if opponent in known and counts[:3].any() and (seat in seats or len(seats) < MAX_SEATS):
                key = len(self.steps) - 1, opponent, seat
                self._tallies[key] = self._tallies.get(key, 0) + counts[:3]
                self.by_opponent.add(opponent, counts)
                self.by_seat.add(seat, counts)
                self.games += int(counts[:3].sum())
                self.period_games += int(counts[:3].sum())

    def rate(self) -> Ratings:
        numbers = range(len(self.steps))
        timeline = [name(n) for n in numbers for name in (snapshot_name, _period_name)]
        tallies = [
            Tally(_period_name(period), opponent, seat, *counts)
            for (period, opponent, seat), counts in self._tallies.items()
        ]
        return fit_ratings(tallies, self.config.anchor, timeline)

    def add_snapshot(self, steps: int) -> None:
        """Begins a period. The pool drops the snapshot whose neighbours are closest together."""
        self.pool.append(len(self.steps))
        self.steps.append(steps)
        self.period_games = 0
        while len(pool := self.pool) > self.config.pool:
            at = [0, *(self.steps[number] for number in pool)]
            gaps = {n: at[i + 2] - at[i] for i, n in enumerate(pool[:-1]) if n != self.best}
            pool.remove(min(gaps, key=gaps.__getitem__, default=pool[0]))
        recent, present = self.by_opponent, self.opponents
        recent.counts = {name: recent.counts[name] for name in present if name in recent.counts}

    def shares(self) -> dict[str, float]:
        """Returns each opponent's share of the games.

        As in prioritised fictitious self-play (Vinyals et al., 2019), it grows with the square of
        the points that the opponent has lately taken.
        """
        weights = {n: (1 - self.by_opponent.score(n)) ** 2 + _LEAST_WEIGHT for n in self.opponents}
        room = max(0, 1 - self.config.current - _LEAST_ANCHOR_SHARE) / sum(weights.values())
        shares = {name: weight * room for name, weight in weights.items()}
        shares[self.config.anchor] += _LEAST_ANCHOR_SHARE
        return shares

    def get_state(self) -> tuple[dict[str, Any], Array]:
        """Returns its entry for a checkpoint's manifest, and the table of all results."""
        names = {n: i for i, n in enumerate(dict.fromkeys(n for k in self._tallies for n in k[1:]))}
        rows = [(p, names[o], names[s], *counts) for (p, o, s), counts in self._tallies.items()]
        state = {
            **{key: getattr(self, key) for key in ("best", "games", "period_games")},
            "steps": list(self.steps),
            "pool": list(self.pool),
            "by_opponent": self.by_opponent.get_state(),
            "by_seat": self.by_seat.get_state(),
            "names": list(names),
        }
        return state, np.array(rows, np.int64).reshape(-1, 6)

    def set_state(self, state: dict[str, Any], table: Array | None) -> None:
        """Without the `table`, the snapshots stay, and the results begin anew."""
        self.steps, self.pool, self.games = state["steps"], state["pool"], state["games"]
        if table is None:
            return
        self.best, self.period_games, names = state["best"], state["period_games"], state["names"]
        self.by_opponent = RecentResults(state["by_opponent"])
        self.by_seat = RecentResults(state["by_seat"])
        self._tallies = {
            (period, names[opponent], names[seat]): np.array(counts, float)
            for period, opponent, seat, *counts in table.tolist()
        }
