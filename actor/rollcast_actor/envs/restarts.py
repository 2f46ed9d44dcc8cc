"""How often an env that raises is rebuilt, and who hears of it."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.errors import RollcastError, wrap_user_error
from rollcast_common.process.retries import backoff

log = logging.getLogger("rollcast.actor")

T = TypeVar("T")

# For envs whose episodes never end.
_FORGIVEN_SECONDS = 600


class EnvError(RollcastError):
    """The user's env raised. A new one may do better."""


class RestartPolicy:
    """Failures count for each env until an episode ends in any, so a flaky env can run forever."""

    def __init__(self, limit: int) -> None:
        self.on_failure: Callable[[str], None] = log.warning
        self._limit = limit
        self._failures: Counter[Hashable] = Counter()
        self._last = 0.0

    def clear(self) -> None:
        self._failures.clear()

    def retry(self, env: Hashable, name: str, error: Exception, again: Callable[[], T]) -> T:
        """After an env has raised: build and reset it `again`, until that works."""
        while True:
            self.count(env, wrap_user_error(f"{name} failed", error, EnvError))
            try:
                return again()
            except Exception as next_error:
                error = next_error

    def count(self, env: Hashable, error: EnvError) -> None:
        """Return when it is time to rebuild the env, or raise if it has had its chances."""
        if time.monotonic() - self._last > _FORGIVEN_SECONDS:
            self.clear()
        worst = max(self._failures.values(), default=0)
        self._failures[env] += 1
        HEARTBEAT.setbacks += 1
        failures, self._last = self._failures[env], time.monotonic()
        if failures > self._limit:
            times = f"An env has failed {failures} times in a row. " * (failures > 1)
            raise RollcastError(f"{times}{error}")
        self.on_failure(str(error))
        # When all envs fail alike, they share one wait.
        if failures > max(worst, 1):
            with HEARTBEAT:
                time.sleep(backoff(failures - 1, first=0.05, most=10))
