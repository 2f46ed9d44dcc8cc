"""The rule by which a replay's ratio and batch follow the fleet. docs/scale.md describes it."""

import math
from typing import NamedTuple

from rollcast_learner.buffers.replay_config import ReplayConfig

# Up to this many envs, actors wait rather than let the ratio fall below its default.
_SMALL_FLEET = 32
_MOST_RATIO_GROWTH = 2
# With more, the envs would hardly move before the critic has fitted all that they have shown.
_MOST_STEPS_PER_ROUND = 64
# A run that is limited to few steps keeps this many steps' worth of the default ratio.
_LEAST_BUDGET = 100_000
# The batch doubles wherever a step would otherwise be drawn less often than this.
_LEAST_DRAWS = 4
_MOST_BATCH_GROWTH = 16


class ReplaySizes(NamedTuple):
    ratio: float
    batch_size: int


def replay_choices(
    replay: ReplayConfig,
    open_keys: frozenset[str],
    envs: float,
    step_limit: float,
    most_rows: float,
) -> list[ReplaySizes]:
    """Returns sizes from the most work for the learner to the least. Counts are over all ranks."""
    usual, ratios = replay.ratio, [replay.ratio]
    if "ratio" in open_keys:
        most = min(_MOST_RATIO_GROWTH * usual, _MOST_STEPS_PER_ROUND / envs)
        least = min(
            most, usual * min(1, max((_SMALL_FLEET / envs) ** 2, _LEAST_BUDGET / step_limit))
        )
        # The rungs are the same for every fleet, so a small change in it changes nothing.
        top, bottom = (round(2 * math.log2(ratio / usual)) for ratio in (most, least))
        ratios = [usual * 2 ** (rung / 2) for rung in range(top, bottom - 1, -1)]

    def batch_size(ratio: float) -> int:
        rows, draws = replay.batch_size, min(_LEAST_DRAWS, usual * replay.batch_size)
        largest = min(_MOST_BATCH_GROWTH * rows, most_rows) if "batch_size" in open_keys else 0
        while ratio * rows < draws and 2 * rows <= largest:
            rows *= 2
        return rows

    # A rung at which the batch doubles may be more work than the one above it, and is left out.
    choices: list[ReplaySizes] = []
    for sizes in (ReplaySizes(ratio, batch_size(ratio)) for ratio in ratios):
        if not choices or replay_work(*sizes) < replay_work(*choices[-1]):
            choices.append(sizes)
    return choices


def replay_work(ratio: float, batch_size: int) -> float:
    """A rough measure of the learner's time for each step. A gradient step costs 256 rows more."""
    return ratio * (batch_size + 256)
