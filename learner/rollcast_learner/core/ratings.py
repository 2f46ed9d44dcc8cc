"""Fits Elo ratings to all results at once, by the Bradley-Terry model.

    P(a beats b from seat s) = σ(r_a - r_b + h_s)

A draw counts as half a win, and the seats' advantages h add up to 0. A player that changes is a
timeline of players, whose ratings take a random walk, as in Whole-History Rating (Coulom, 2008).
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollcast_common.data.spaces import Array

ELO = 400 / math.log(10)
"""Rating points for each unit of log odds. A lead of 400 means odds of 10 to 1."""
Z_95 = 1.96
# These priors keep a player finite that has won every game, and yield to a few dozen results.
_PRIOR_DEVIATION, _STEP_DEVIATION = 1000 / ELO, 50 / ELO
_MAX_ITERATIONS, _MAX_STEP, _TOLERANCE = 100, 2.0, 1e-4


class Tally(NamedTuple):
    player: str
    opponent: str
    seat: str
    wins: float
    draws: float
    losses: float


@dataclass(frozen=True)
class Ratings:
    """The most probable ratings. Their errors come from the curvature of the posterior there."""

    index: dict[str, int]
    values: Array
    covariance: Array

    def of(self, player: str) -> float:
        return float(self.values[self.index[player]])

    def error(self, player: str, other: str | None = None) -> float:
        """Returns the standard error of the player's lead over another, or over the anchor."""
        pair = [self.index[player], self.index[other] if other else 0]
        return math.sqrt(max(0.0, float([1, -1] @ self.covariance[np.ix_(pair, pair)] @ [1, -1])))


def fit_ratings(tallies: Sequence[Tally], anchor: str, timeline: Sequence[str] = ()) -> Ratings:
    """Returns the ratings of all players, with the anchor's at 0."""
    names = [anchor, *timeline, *(name for tally in tallies for name in tally[:2])]
    index = {name: number for number, name in enumerate(dict.fromkeys(names))}
    seats = list(dict.fromkeys(tally.seat for tally in tallies))
    size = len(index) + len(seats)

    # A tally's log odds are the sum of the parameters at `columns`, each times its `signs`.
    columns = np.zeros((len(tallies), 2 + len(seats)), np.int64)
    signs = np.zeros(columns.shape)
    for row, tally in enumerate(tallies):
        columns[row, :2] = index[tally.player], index[tally.opponent]
        signs[row, 2 + seats.index(tally.seat)] = 1
    columns[:, 2:] = np.arange(len(index), size)
    signs[:, 2:] -= 1 / max(1, len(seats))
    signs[:, :2] = 1, -1
    wins, draws, losses = np.array([tally[3:] for tally in tallies], float).reshape(-1, 3).T
    points, games = wins + draws / 2, wins + draws + losses
    cells = (columns[:, :, None] * size + columns[:, None, :]).ravel()
    products = signs[:, :, None] * signs[:, None, :]

    prior = _prior_precision(size, [index[name] for name in timeline])
    values, covariance = np.zeros(size), np.zeros((size, size))
    for _ in range(_MAX_ITERATIONS):  # Newton's method. The anchor, at index 0, stays out of it.
        chance = (1 + np.tanh((values[columns] * signs).sum(1) / 2)) / 2
        pulls = (points - games * chance)[:, None] * signs
        gradient = np.bincount(columns.ravel(), pulls.ravel(), size) - prior @ values
        weights = (games * chance * (1 - chance))[:, None, None] * products
        curvature = np.bincount(cells, weights.ravel(), size**2).reshape(size, size) + prior
        step = np.linalg.solve(curvature[1:, 1:], gradient[1:])
        longest = np.abs(step).max(initial=0)
        values[1:] += step * _MAX_STEP / max(_MAX_STEP, longest)
        if longest < _TOLERANCE:
            break
    covariance[1:, 1:] = np.linalg.inv(curvature[1:, 1:])
    return Ratings(index, values * ELO, covariance * ELO**2)


def _prior_precision(size: int, timeline: list[int]) -> Array:
    """Ties each point of the timeline to the one before, and all other parameters to 0."""
    precision = np.eye(size) / _PRIOR_DEVIATION**2
    precision[timeline[1:], timeline[1:]] = 0
    for pair in itertools.pairwise(timeline):
        precision[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]]) / _STEP_DEVIATION**2
    return precision


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval for the share of `count` in `total`."""
    if not total:
        return 0.0, 1.0
    middle = (count + Z_95**2 / 2) / (total + Z_95**2)
    half = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4) / (total + Z_95**2)
    return max(0.0, middle - half), min(1.0, middle + half)
