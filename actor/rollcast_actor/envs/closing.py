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
    count = len(waiting)
    largest = max(env.count if isinstance(env, EnvBatch) else 1 for _, env in waiting)
    seconds = min(CLOSE_SECONDS + _SECONDS_PER_FURTHER_ENV * (largest - 1), _MAX_SECONDS)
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
