"""The defaults for how long an actor tolerates a fault, and its pauses between retries."""

import random

GIVE_UP_SECONDS = 1800.0
HANG_SECONDS = 300.0
RESTARTS = 5


def backoff(failures: int, first: float, most: float) -> float:
    """Returns the seconds to wait: doubled for each failure, with jitter to spread a fleet."""
    return min(first * 2.0 ** min(failures - 1, 32), most) * random.uniform(0.5, 1.5)
