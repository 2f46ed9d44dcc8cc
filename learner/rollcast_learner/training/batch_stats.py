"""Counts the fresh transitions of an update, and their lag."""

from dataclasses import dataclass

import numpy as np

from rollcast_common.data.unrolls import Unroll


@dataclass(frozen=True)
class BatchStats:
    """Describes the fresh transitions of one update, and how far their weights were behind."""

    steps: int
    total_lag: int
    max_lag: int


def count_batch(unrolls: list[Unroll], version: int) -> BatchStats:
    versions = [unroll.version[unroll.transitions()] for unroll in unrolls]
    lags = version - np.concatenate([np.zeros(0, np.int64), *versions])
    return BatchStats(len(lags), int(lags.sum()), int(lags.max(initial=0)))
