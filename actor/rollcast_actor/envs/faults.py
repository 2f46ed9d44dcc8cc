"""Copes with faulty envs: rebuilds those that raise, and closes the others when one hangs."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.errors import RollcastError, UsageError, wrap_user_error, wrap_user_errors
from rollcast_common.logs import log
from rollcast_common.process.retries import backoff

T = TypeVar("T")

# Failures are also forgotten after this long, since some envs never end an episode.
_FORGET_SECONDS = 600

CLOSE_SECONDS = 10.0
"""How long one env may take to close before it counts as hung."""
_SECONDS_PER_FURTHER_ENV = 2.0
_MAX_CLOSE_SECONDS = 120.0
_TICK_SECONDS = 0.1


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


def close_envs(envs: Iterable[Any], name: str, broken: bool = False) -> None:
    """Closes envs, or batches of them, one after another on this thread, as many simulators need.

    If one hangs, other threads close the rest, and the log names each env that hung. An env that
    is already known to be `broken` may fail to close without a warning.
    """
    if not (waiting := deque(enumerate(envs))):
        return
    count = len(waiting)
    largest = max(env.count if isinstance(env, EnvBatch) else 1 for _, env in waiting)
    seconds = min(CLOSE_SECONDS + _SECONDS_PER_FURTHER_ENV * (largest - 1), _MAX_CLOSE_SECONDS)
    in_progress: set[int] = set()
    returned = threading.Event()

    def close_next() -> bool:
        try:
            index, env = waiting.popleft()
        except IndexError:
            return False
        in_progress.add(index)
        try:
            env.close()
        except Exception as error:
            level = logging.DEBUG if broken else logging.WARNING
            log.log(level, "Env %d of %s failed to close: %r", index, name, error)
        finally:
            in_progress.discard(index)
        return True

    def wait_until(done: Callable[[], bool], wait: Callable[[float], object]) -> bool:
        """Returns False if too long goes by without any env closing."""
        stuck, last = 0.0, None
        while not done():
            now = len(waiting), len(in_progress)
            stuck, last = stuck + _TICK_SECONDS if now == last else 0, now
            if stuck >= seconds:
                return False
            wait(_TICK_SECONDS)
        return True

    def close_the_rest_if_stuck() -> None:
        HEARTBEAT.closing += 1
        try:
            if wait_until(returned.is_set, returned.wait):
                return
            helpers = [threading.Thread(target=close_next, daemon=True) for _ in waiting.copy()]
            for helper in helpers:
                helper.start()
            wait_until(lambda: not any(helper.is_alive() for helper in helpers), time.sleep)
            if hung := sorted(in_progress.copy()):
                message = "%s did not close within %g s: env %s of %d. The others were closed."
                log.warning(message, name, seconds, ", ".join(map(str, hung)), count)
        finally:
            HEARTBEAT.closing -= 1

    HEARTBEAT.env = None
    guard = threading.Thread(target=close_the_rest_if_stuck, name="closing", daemon=True)
    guard.start()
    try:
        while close_next():
            HEARTBEAT.beats += 1
    finally:
        returned.set()
    guard.join()
