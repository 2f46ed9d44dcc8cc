"""Closes envs, so that one that is slow, fails or hangs does not leave the others open."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from rollcast_actor.envs.batch import EnvBatch
from rollcast_actor.runtime.heartbeat import HEARTBEAT

log = logging.getLogger("rollcast.actor")

CLOSE_SECONDS = 10.0
"""How long one env may take to close before it counts as hung."""
_SECONDS_PER_FURTHER_ENV = 2.0
_MAX_SECONDS = 120.0
_TICK_SECONDS = 0.1


def close_envs(envs: Iterable[Any], name: str, broken: bool = False) -> None:
    """Closes envs, or batches of them, one after another on this thread, as many simulators need.

    If one hangs, other threads close the rest, and the log names each env that hung. An env that
    is already known to be `broken` may fail to close without a warning.
    """
    if not (waiting := deque(enumerate(envs))):
        return
    HEARTBEAT.env = None
    closer = _Closer(waiting, name, logging.DEBUG if broken else logging.WARNING)
    guard = threading.Thread(target=closer.guard, name="closing", daemon=True)
    guard.start()
    try:
        while closer.close_next():
            HEARTBEAT.beats += 1
    finally:
        closer.returned.set()
    guard.join()


class _Closer:
    def __init__(self, waiting: deque[tuple[int, Any]], name: str, level: int) -> None:
        self.returned = threading.Event()
        self._waiting = waiting
        self._name = name
        self._level = level
        self._count = len(waiting)
        self._in_progress: set[int] = set()
        """The envs whose `close` has been called and has not returned."""
        largest = max(env.count if isinstance(env, EnvBatch) else 1 for _, env in waiting)
        self._seconds = min(CLOSE_SECONDS + _SECONDS_PER_FURTHER_ENV * (largest - 1), _MAX_SECONDS)

    def close_next(self) -> bool:
        """Closes the next env. Returns False if none was left."""
        try:
            index, env = self._waiting.popleft()
        except IndexError:
            return False
        self._in_progress.add(index)
        try:
            env.close()
        except Exception as error:
            log.log(self._level, "Env %d of %s failed to close: %r", index, self._name, error)
        finally:
            self._in_progress.discard(index)
        return True

    def guard(self) -> None:
        """Watches the calling thread, and closes the remaining envs if it gets stuck."""
        HEARTBEAT.closing += 1
        try:
            if self._wait_until(self.returned.is_set, self.returned.wait):
                return
            helpers = [
                threading.Thread(target=self.close_next, daemon=True)
                for _ in range(len(self._waiting))
            ]
            for helper in helpers:
                helper.start()
            self._wait_until(lambda: not any(t.is_alive() for t in helpers), time.sleep)
            if hung := sorted(self._in_progress.copy()):
                message = "%s did not close within %g s: env %s of %d. The others were closed."
                names = ", ".join(map(str, hung))
                log.warning(message, self._name, self._seconds, names, self._count)
        finally:
            HEARTBEAT.closing -= 1

    def _wait_until(self, done: Callable[[], bool], wait: Callable[[float], object]) -> bool:
        """Waits until `done`. Returns False if too long goes by without any env closing."""
        stuck, last = 0.0, None
        while not done():
            now = len(self._waiting), len(self._in_progress)
            stuck, last = stuck + _TICK_SECONDS if now == last else 0, now
            if stuck >= self._seconds:
                return False
            wait(_TICK_SECONDS)
        return True
