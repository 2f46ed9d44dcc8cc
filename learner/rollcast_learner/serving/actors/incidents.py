"""Counts and logs what goes wrong with actors, without letting any of them flood the log."""

import logging
import re

from rollcast_common.data.limits import MAX_REPORT
from rollcast_common.errors import printable
from rollcast_common.errors.throttle import LogThrottle
from rollcast_learner.core.stats import FleetStats

log = logging.getLogger("rollcast")


class Incidents:
    def __init__(self, stats: FleetStats) -> None:
        self._stats = stats
        self._throttle = LogThrottle(log)

    def refused(self, who: object, reason: str, summary: str = "was refused.") -> None:
        self._stats.actor_refusals += 1
        self._stats.last_failure = reason
        self._warn(f"{who} {summary}", reason)

    def failed(self, who: object, message: str, recovered: bool) -> None:
        self._stats.actor_errors += 1
        self._stats.last_failure = _clean(message)
        self._warn(f"{who} {'rebuilds an env' if recovered else 'failed'}:", message)

    def died(self, name: str, cause: str, restarted: bool) -> None:
        self._stats.actor_restarts += restarted
        if not cause.startswith("It exited with status") or not self._stats.last_failure:
            self._stats.last_failure = _clean(cause)
        who = f"The actor {printable(name, 80)}"
        if restarted:
            self._warn(f"{who} is restarted.", cause)
        else:
            self._throttle.warn(who, f"{who} has ended for good. {_clean(cause)}")

    def _warn(self, headline: str, text: str) -> None:
        """Logs an incident. Those whose last lines differ only in numbers count as repeats."""
        text = _clean(text)
        kind = re.sub(r"\d+", "", headline + text.rpartition("\n")[2][:200])
        self._throttle.warn(kind, f"{headline} {text}")


def _clean(text: str) -> str:
    """Makes text printable, and indents later lines so that none can pass for the learner's."""
    lines = [printable(line, MAX_REPORT) for line in text[:MAX_REPORT].splitlines()]
    return "\n  ".join(lines)
