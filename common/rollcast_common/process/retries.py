"""How long an actor puts up with a fault, unless it is told otherwise."""

import random

GIVE_UP_SECONDS = 1800.0
HANG_SECONDS = 300.0
RESTARTS = 5


def backoff(failures: int, first: float, most: float) -> float:
    """Seconds to wait: doubled by each failure, and spread so that a fleet does not act at once."""
    return min(first * 2.0 ** min(failures - 1, 32), most) * random.uniform(0.5, 1.5)
