"""Measures what an env costs: before training, under random actions, and while it trains."""

import contextlib
import functools
import mmap
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np

from rollcast_actor.envs.batch import EnvBatch, Steps
from rollcast_actor.envs.faults import EnvError, resetting
from rollcast_actor.runtime.heartbeat import HEARTBEAT
from rollcast_common.data.spaces import Arrays, LeafKind, Spaces
from rollcast_common.data.steps import FIRST, Step
from rollcast_common.errors import FinalError, wrap_user_errors

_ENOUGH_STEPS = 128
_ENOUGH_SECONDS = 0.1
_MIN_STEPS = 4
_MAX_SECONDS = 1.0
_SLOW_RESET_SECONDS = 0.02
_WINDOW_SECONDS = 0.5
_HISTORY_SECONDS = 3.0
_STALL_SECONDS = 0.2


@dataclass(frozen=True)
class EnvCost:
    """The cost of one env. Times are in seconds, and a step's include its share of resets."""

    compute: float
    """The processor time of a step."""
    wait: float = 0.0
    """The rest of a step's time, in which it waits for a socket, a timer or another process."""
    stall: float = 0.0
    """Further processor time for each step, which is spent in rare and very long calls."""
    observation_bytes: int = 0
    memory_bytes: int = 0
    build_seconds: float = 0.0
    import_bytes: int = 0
    """The memory of the env's code, which is needed once in each process."""
    start_seconds: float = 0.0
    """The processor time that a new process takes to import and build the env."""


class StepTime(NamedTuple):
    """The seconds that `steps` env steps spent computing, waiting, and in rare long calls."""

    compute: float = 0.0
    wait: float = 0.0
    stall: float = 0.0
    steps: int = 0

    @property
    def seconds(self) -> float:
        return self.compute + self.wait + self.stall


class Stopwatch:
    """Splits time into computing and waiting, and leaves out time spent waiting for a core."""

    def __init__(self) -> None:
        self._queued = _queued_seconds()
        self._compute, self._wall = process_time(), perf_counter()

    def read(self) -> StepTime:
        wall, compute = perf_counter() - self._wall, process_time() - self._compute
        wall = max(0.0, wall - (_queued_seconds() - self._queued))
        # A coarse clock charges one call with the processor time of many, so the wait may be
        # negative. It evens out in a sum.
        return StepTime(compute, wall - compute, steps=1)


def measure_cost(envs: EnvBatch, seed: int) -> EnvCost:
    """Plays random actions for about a tenth of a second, and returns the cost of one env.

    The envs must be reset before they are used again. `build_seconds` is the time of a reset.
    """
    stopwatch = Stopwatch()
    with resetting(envs.name):
        steps = envs.reset_groups(seed)
    reset = stopwatch.read()
    size = sum(rows.nbytes for step in steps.values() for rows in step.observation.values())
    with wrap_user_errors(f"{envs.name} failed", EnvError, bad_value=FinalError):
        times, resets = _play(envs, steps, seed, reset.seconds)
    length = len(times) / max(1, len(resets))
    # The first step may compile or connect, and the slowest may have been disturbed.
    compute, wait, *_ = _mean(sorted(times[1:], key=lambda t: t.seconds)[:-1] or times[-1:])
    # The first reset may load what later ones reuse, so only those count.
    slow = reset.seconds > max(_SLOW_RESET_SECONDS, 10 * (compute + wait))
    if slow and not resets and wait < _SLOW_RESET_SECONDS / 10:
        stopwatch = Stopwatch()
        with resetting(envs.name):
            envs.reset_groups(seed + envs.count)
        resets = [stopwatch.read()]
    if resets and (reset := _mean(resets)).seconds > _SLOW_RESET_SECONDS:
        compute, wait = compute + reset.compute / length, wait + reset.wait / length
    return EnvCost(
        compute / envs.count,
        wait / envs.count,
        observation_bytes=size // envs.count,
        build_seconds=reset.seconds / envs.count,
    )


def _play(
    envs: EnvBatch, steps: Steps, seed: int, reset_seconds: float
) -> tuple[list[StepTime], list[StepTime]]:
    """Returns the times of the steps, and of the resets between them."""
    rng, began = np.random.default_rng(seed), perf_counter()
    times: list[StepTime] = []
    resets: list[StepTime] = []
    taken = 0
    while True:
        actions = {i: random_actions(envs.groups[i].spaces, s, rng) for i, s in steps.items()}
        failures, stopwatch = HEARTBEAT.failures, Stopwatch()
        steps = envs.step_groups(actions)
        step_time, taken, elapsed = stopwatch.read(), taken + 1, perf_counter() - began
        HEARTBEAT.beats += 1
        if failures == HEARTBEAT.failures:  # Otherwise, the env failed and was rebuilt.
            was_reset = steps and all((step.kind == FIRST).all() for step in steps.values())
            (resets if was_reset else times).append(step_time)
        enough = taken >= _ENOUGH_STEPS or (elapsed > _ENOUGH_SECONDS and taken >= _MIN_STEPS)
        # What a slow reset costs depends on how long an episode lasts.
        awaits_reset = not resets and reset_seconds > max(_SLOW_RESET_SECONDS, elapsed)
        # A slow first step says little about the rest, unless it is very slow.
        over = elapsed > _MAX_SECONDS and (taken > 1 or elapsed > 30 * _MAX_SECONDS)
        if over or (enough and not awaits_reset):
            return times or [StepTime(steps=1)], resets


def _seconds(times: list[StepTime]) -> float:
    return sum(step_time.seconds for step_time in times)


def _mean(times: list[StepTime]) -> StepTime:
    compute, wait, stall, steps = map(sum, zip(*times, strict=True))
    # Several threads may compute at once, and then the step still takes only its own time.
    busy, count = max(0.0, compute + min(0.0, wait)), max(1, steps)
    return StepTime(busy / count, max(0.0, wait) / count, stall / count, 1)


def random_actions(spaces: Spaces, step: Step, rng: np.random.Generator) -> Arrays:
    """Returns an action for each row that is within its bounds, and that its mask allows."""
    rows, actions, flag = len(step.kind), {}, 0
    for leaf in spaces.action:
        low, high = leaf.bounds()
        if leaf.kind is LeafKind.BOX:
            values = rng.normal(np.clip(0, low, high), size=(rows, leaf.size)).clip(low, high)
        else:
            columns = []
            for count in leaf.choices():
                scores = rng.random((rows, count))
                if step.mask is not None:
                    scores += step.mask[:, flag : flag + count]
                columns.append(scores.argmax(axis=1))
                flag += count
            values = low + np.stack(columns, axis=1)
        actions[leaf.name] = values.astype(leaf.dtype).reshape(rows, *leaf.shape)
    return actions


class CostMonitor:
    """Times training's steps, and asks `is_too_costly` about them, as a trial may miss waits."""

    def __init__(self, usual_seconds: float, is_too_costly: Callable[[StepTime], bool]) -> None:
        self.triggered = False
        """True if the envs should be stepped in another way."""
        self._is_too_costly = is_too_costly
        self._usual_seconds = usual_seconds
        self._windows: deque[StepTime] = deque()
        self._restart()

    def start(self) -> None:
        self._failures, self._compute_before = HEARTBEAT.failures, process_time()

    def stop(self, seconds: float, steps: int) -> None:
        """Adds the call since `start`, which took this long and stepped this many envs."""
        compute = process_time() - self._compute_before
        if self._failures != HEARTBEAT.failures:  # The pause before a rebuild is not the env's own.
            return
        self._seconds += seconds
        self._steps += steps
        if compute > _STALL_SECONDS and compute > 20 * self._usual_seconds * steps:
            self._stall += min(compute, seconds)
        else:
            self._compute += min(compute, seconds) if compute > _STALL_SECONDS else compute
        if self._seconds < _WINDOW_SECONDS:
            return
        queued = _queued_seconds() - self._queued
        wait = max(0.0, self._seconds - self._compute - self._stall - queued)
        self._windows.append(StepTime(self._compute, wait, self._stall, self._steps))
        self._restart()
        while len(self._windows) > 2 and _seconds([*self._windows][1:]) > _HISTORY_SECONDS:
            self._windows.popleft()
        # One bad moment, as when the process was suspended, says nothing of the env.
        windows = sorted(self._windows, key=lambda step_time: step_time.wait + step_time.stall)[:-1]
        if _seconds(windows) > 2 * _WINDOW_SECONDS and not self.triggered:
            self.triggered = self._is_too_costly(_mean(windows))

    def _restart(self) -> None:
        self._seconds = self._compute = self._stall = 0.0
        self._steps, self._queued = 0, _queued_seconds()


def memory_in_use(pid: int | str = "self") -> int:
    """Returns the bytes that a process and all that it has started hold, or 0 off Linux.

    Files are left out, since processes share the libraries that they load.
    """
    total = 0
    with contextlib.suppress(OSError):
        resident, files = Path(f"/proc/{pid}/statm").read_bytes().split()[1:3]
        total += (int(resident) - int(files)) * mmap.PAGESIZE
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(memory_in_use(int(child)) for child in children.read_bytes().split())
    return total


def _queued_seconds() -> float:
    """Returns how long this thread has waited for a core in all, or 0 off Linux."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return int(os.pread(_open_schedstat(threading.get_native_id()), 80, 0).split()[1]) / 1e9
    return 0.0


@functools.cache
def _open_schedstat(thread: int) -> int:
    """Keeps the file open, since an env process reads it at every step."""
    return os.open(f"/proc/self/task/{thread}/schedstat", os.O_RDONLY)
