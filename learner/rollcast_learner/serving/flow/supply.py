"""How much a policy's groups could collect, if none of them ever waited for credit."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Supply:
    slots: int = 0
    """All that are connected."""
    envs: float = 0
    """How many envs of the typical speed they are worth. One that is far slower counts little."""
    rows_per_second: float = 0
    """0 until an unroll has been timed."""
    fixed_length: bool = False
    """Whether some actor cannot change the length of its unrolls."""


def typical_speed(groups: Sequence[tuple[float, float]]) -> float:
    """Returns the steps per second of the env that a step comes from, on average over all steps.

    Args:
        groups: For each, its envs and the steps per second of one of them.
    """
    total = sum(envs * speed for envs, speed in groups)
    return sum(envs * speed**2 for envs, speed in groups) / total if total else 0


def mean_supply(ranks: Sequence[Supply]) -> Supply:
    """Returns the supply of an average rank. Each counts by the rows that it can collect."""
    ranks = [supply for supply in ranks if supply.slots] or [Supply()]
    timed = any(supply.rows_per_second for supply in ranks)
    weights = [supply.rows_per_second if timed else 1 for supply in ranks]
    return Supply(
        sum(supply.slots for supply in ranks),
        fmean([supply.envs for supply in ranks], weights),
        max(supply.rows_per_second for supply in ranks),
        any(supply.fixed_length for supply in ranks),
    )
