"""Watches the actors: what limits the run, what goes wrong, and what `rollcast status` shows."""

import math
import re
import time
from collections import deque
from dataclasses import astuple

from rollcast_common.data.limits import MAX_REPORT
from rollcast_common.errors import printable
from rollcast_common.logs import LogThrottle
from rollcast_learner.core import bottleneck
from rollcast_learner.core.stats import FleetStats, RunStats
from rollcast_learner.serving.actors.registry import ActorRegistry
from rollcast_learner.serving.groups.actor import WINDOW_SECONDS

_REFRESH_SECONDS = 1
_MIN_MEASURED_SECONDS = 2.0


class FleetMonitor:
    """Keeps the verdict up to date. It measures the CPU time of the thread that calls it."""

    def __init__(self, actors: ActorRegistry, stats: RunStats) -> None:
        self._actors = actors
        self._stats = stats.fleet
        self._training = stats.training
        self._next_refresh = 0.0
        self._clocks: deque[tuple[float, float, float]] = deque()
        """Recent readings of the wall clock, the time in updates and this thread's CPU time."""

    @property
    def crowded(self) -> bool:
        """True if a second group would cost the learner a message, and gain the actor nothing."""
        room = min((outlook.room for outlook in self._outlooks()), default=math.inf)
        return self._stats.envs > 2 * room or self._stats.verdict.serving_is_full

    def tick(self, central: bool) -> None:
        if (now := time.monotonic()) >= self._next_refresh:
            self._next_refresh = now + _REFRESH_SECONDS
            streaks = (actor.usage.invalid_streak for actor in self._actors.trainers)
            self._stats.invalid_streak = min(streaks, default=0)
            self._stats.verdict = self._judge(central)

    def _judge(self, central: bool) -> bottleneck.Verdict:
        if shortage := self._actors.shortage().strip():
            self._clocks.clear()
            return bottleneck.Verdict("actors", shortage)
        actors = [actor for actor in self._actors.trainers if actor.accounts]
        if not actors:
            return bottleneck.Verdict(sentence="Actors are building their envs.")
        seconds, training, serving = self._read_clocks()
        if seconds < _MIN_MEASURED_SECONDS:
            return bottleneck.Verdict()
        known = [astuple(actor.usage.shares) for actor in actors if actor.usage.shares]
        mean = [sum(column) / len(known) for column in zip(*known, strict=True)]
        load = bottleneck.MeasuredLoad(
            # Rank 0's verdict is the run's, and takes the other ranks' actors to be like its own.
            len(actors) + int(self._training.other_ranks.get("actors", 0)),
            self._outlooks(),
            bottleneck.TimeShares(*mean) if known else None,
            training=min(1, max(0, training / seconds)),
            serving=min(1, serving / seconds),
            central=central,
            sync=not self._actors.free_running,
            remote=any(actor.hello.remote for actor in actors),
        )
        return bottleneck.find_bottleneck(
            load, int(self._actors.wants_evaluator), self._stats.verdict
        )

    def _read_clocks(self) -> list[float]:
        """Returns how far each clock has moved in the latest window."""
        now, clocks = time.monotonic(), self._clocks
        clocks.append((now, self._training.training_seconds, time.thread_time()))
        while len(clocks) > 2 and now - clocks[1][0] >= WINDOW_SECONDS:
            clocks.popleft()
        return [new - old for new, old in zip(clocks[-1], clocks[0], strict=True)]

    def _outlooks(self) -> list[bottleneck.Outlook]:
        return [policy.outlook for policy in self._training.policies.values() if policy.outlook]


class Incidents:
    def __init__(self, stats: FleetStats) -> None:
        self._stats = stats
        self._throttle = LogThrottle()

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
