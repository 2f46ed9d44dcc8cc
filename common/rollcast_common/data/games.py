"""The opponents that a learner gives its actors in self-play, and the results that come back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rollcast_common.data.contract import Contract, OnnxGraph
from rollcast_common.data.spaces import Arrays

RANDOM = "random"
"""The name of the player that picks uniformly among the allowed actions."""


@dataclass(frozen=True)
class OpponentPolicy:
    contract: Contract
    graph: OnnxGraph
    weights: Arrays
    exploration: float


@dataclass(frozen=True)
class Opponent:
    """A player that never changes. Without policies, it is `RANDOM` or one of the env's scripts."""

    name: str
    policies: dict[str, OpponentPolicy] = field(default_factory=dict)
    past_self: bool = False
    """True for a snapshot of the run, which may be older than some of the run's policies."""


class Results(NamedTuple):
    """How the learning side has done against one opponent, from one seat."""

    opponent: str
    seat: str
    wins: int
    draws: int
    losses: int
    leads: float = 0.0
    """The sum of its leads in mean return."""
    squared_leads: float = 0.0
