"""The user's own metrics."""

import logging
import math
from collections import deque
from collections.abc import Iterable

from rollcast_common.data.limits import MAX_METRIC_NAME, MAX_METRICS
from rollcast_common.errors import printable

log = logging.getLogger("rollcast")


class CustomMetrics:
    """Each is the mean of its newest values. Names are bounded, since each becomes a series."""

    def __init__(self) -> None:
        self.means: dict[str, float] = {}
        """Replaced whole, so that any thread may read it."""
        self._recent: dict[str, deque[float]] = {}
        self._warned = False

    def add(self, name: str, values: Iterable[float], window: int) -> str | None:
        """Returns the name under which they are kept, if they are."""
        name = printable(name, MAX_METRIC_NAME)
        if name not in self._recent and len(self._recent) == MAX_METRICS:
            if not self._warned:
                self._warned = True
                log.warning("Only %d metrics of your own are kept; %r is not.", MAX_METRICS, name)
            return None
        recent = self._recent.setdefault(name, deque(maxlen=window))
        recent.extend(filter(math.isfinite, values))
        if recent:
            self.means = self.means | {name: sum(recent) / len(recent)}
        return name
