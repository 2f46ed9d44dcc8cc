"""Keeps a number of actors running, as child processes that never outlive their parent."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from rollcast_actor.process.child import WorkerProcess
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.errors import UsageError
from rollcast_common.process.retries import backoff

_TICK_SECONDS = 0.1
_EXIT_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class WorkerFailure:
    name: str
    cause: str
    restarted: bool
    address: str | None
    """Of the learner that it last worked for."""


@dataclass
class _Place:
    child: WorkerProcess | None = None
    start_at: float = 0.0
    failures: int = 0
    proven: bool = False
    """Whether any worker in this place has done real work."""
    status: int | None = None
    """Set when no other worker will take this place."""


def pickle_provided(provided: Mapping[str, Any]) -> bytes:
    """Objects for the children's `references.provided`."""
    try:
        return bytes(cloudpickle.dumps(dict(provided)))
    except Exception as error:
        raise UsageError(
            f"{', '.join(provided)} cannot be handed to the actors ({error}). Move it to a file "
            "of its own, and name it as path/to/file.py:name."
        ) from None


class Supervisor:
    """Restarts a worker that dies or hangs, up to `options.restarts` times in a row."""

    def __init__(
        self,
        options: ActorOptions,
        count: int,
        on_death: Callable[[WorkerFailure], None],
        provided: bytes | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        """`on_death` is called from the supervisor's thread. `provided` is from `pickle_provided`."""
        self._options = options
        self._provided = provided or pickle_provided({})
        self._on_death = on_death
        self._on_output = on_output
        self._places = [_Place() for _ in range(count)]
        self._restarting = True
        self._closing = threading.Event()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="supervisor", daemon=True)
        self._thread.start()

    def exit_status(self, spare: int = 0) -> int | None:
        """None while more than `spare` places are filled or will be; then the worst status."""
        statuses = [place.status for place in self._places]
        if statuses.count(None) > spare and not self._ended.is_set():
            return None
        return max(status or 0 for status in statuses)

    def wait(self, seconds: float | None = None) -> int:
        """Wait for the workers to exit. With a limit, the run is over and none is restarted."""
        self._restarting = seconds is None
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        # On Windows, a Ctrl-C is noticed only between waits.
        while (left := deadline - time.monotonic()) > 0 and not self._ended.is_set():
            self._ended.wait(min(left, _TICK_SECONDS))
        return self.exit_status() or 0

    def close(self) -> None:
        """Ask the workers to close their envs and exit. Each limits its own time for that."""
        self._closing.set()
        self._thread.join()
        children = [place.child for place in self._places if place.child]
        for child in children:
            child.ask_to_exit()
        try:
            exiting = children
            while exiting := [child for child in exiting if child.is_exiting(_EXIT_TICK_SECONDS)]:
                time.sleep(_EXIT_TICK_SECONDS)
        finally:
            for child in children:
                child.close()

    def _watch(self) -> None:
        try:
            while open_places := [place for place in self._places if place.status is None]:
                for place in open_places:
                    self._tend(place)
                if self._closing.wait(_TICK_SECONDS):
                    return
        except Exception:
            for place in self._places:
                place.status = place.status or 1
            raise
        finally:
            self._ended.set()

    def _tend(self, place: _Place) -> None:
        if child := place.child:
            if (status := child.check(_TICK_SECONDS)) is not None:
                self._bury(place, child, status)
        elif not self._restarting:
            place.status = 0
        elif time.monotonic() >= place.start_at:
            try:
                place.child = WorkerProcess(self._options, self._provided, self._on_output)
            except OSError as error:
                self._count_failure(place, 1, "new", f"It could not be started: {error}.", None)

    def _bury(self, place: _Place, child: WorkerProcess, status: int) -> None:
        vitals, cause = child.vitals, child.cause_of_death()
        child.close()
        place.child = None
        if vitals.proven:
            place.proven, place.failures = True, 0
        if status == 2 and not place.proven:
            place.status = 2
        elif vitals.final or not self._restarting:
            place.status = int(vitals.final and status == 1)
        else:
            self._count_failure(place, 2 if status == 2 else 1, child.name, cause, vitals.address)

    def _count_failure(
        self, place: _Place, status: int, name: str, cause: str, address: str | None
    ) -> None:
        place.failures += 1
        restarted = place.failures <= self._options.restarts
        place.start_at = time.monotonic() + backoff(place.failures, first=0.25, most=30)
        self._on_death(WorkerFailure(name, cause, restarted, address))
        place.status = None if restarted else status
