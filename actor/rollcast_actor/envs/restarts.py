"""Decides how often an env that raises is rebuilt."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import TypeVar

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.errors import RollcastError, UsageError, wrap_user_error, wrap_user_errors
from rollcast_common.process.retries import backoff

log = logging.getLogger("rollcast.actor")

T = TypeVar("T")

# Failures are also forgotten after this long, since some envs never end an episode.
_FORGET_SECONDS = 600


class EnvError(RollcastError):
    """The user's env raised, and a newly built one may work."""


def resetting(name: str) -> AbstractContextManager[None]:
    """Turns what a first reset raises into an `EnvError`, and a bad value into a usage error."""
    return wrap_user_errors(f"{name} could not be reset", EnvError, bad_value=UsageError)


class RestartPolicy:
    """Counts each env's failures until any env ends an episode, so a flaky env can run forever."""

    def __init__(self, limit: int) -> None:
        self.on_failure: Callable[[str], None] = log.warning
        self._limit = limit
        self._failures: Counter[Hashable] = Counter()
        self._last_failure = 0.0

    def clear(self) -> None:
        self._failures.clear()

    def retry(self, env: Hashable, name: str, error: Exception, restart: Callable[[], T]) -> T:
        """Calls `restart`, which builds and resets an env that has raised, until that works."""
        while True:
            self.record_failure(env, wrap_user_error(f"{name} failed", error, EnvError))
            try:
                return restart()
            except Exception as next_error:
                error = next_error

    def record_failure(self, env: Hashable, error: EnvError) -> None:
        """Waits until it is time to rebuild the env. Raises if it has failed too often."""
        if time.monotonic() - self._last_failure > _FORGET_SECONDS:
            self.clear()
        worst = max(self._failures.values(), default=0)
        self._failures[env] += 1
        HEARTBEAT.failures += 1
        failures, self._last_failure = self._failures[env], time.monotonic()
        if failures > self._limit:
            times = f"An env has failed {failures} times in a row. " * (failures > 1)
            raise RollcastError(f"{times}{error}")
        self.on_failure(str(error))
        # When all envs fail alike, they share one wait.
        if failures > max(worst, 1):
            with HEARTBEAT:
                time.sleep(backoff(failures - 1, first=0.05, most=10))
