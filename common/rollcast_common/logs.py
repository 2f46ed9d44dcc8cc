"""The logger of all packages, and a throttle that keeps a repeated fault from flooding it."""

import logging
import time
from collections.abc import Hashable

log = logging.getLogger("rollcast")

_QUIET_SECONDS = 60
_MAX_KINDS = 100


class LogThrottle:
    """Logs each kind of event once a minute, and then says how many it left out."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, tuple[float, int]] = {}

    def warn(self, kind: Hashable, message: str) -> None:
        now = time.monotonic()
        if kind not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            self._kinds = {k: seen for k, seen in self._kinds.items() if now < seen[0]}
            kind = kind if len(self._kinds) < _MAX_KINDS else None
        quiet_until, skipped = self._kinds.get(kind, (now, 0))
        if now < quiet_until:
            self._kinds[kind] = quiet_until, skipped + 1
            return
        self._kinds[kind] = now + _QUIET_SECONDS, 0
        log.warning("%s%s", message, f" (And {skipped:,} more like it.)" * bool(skipped))
