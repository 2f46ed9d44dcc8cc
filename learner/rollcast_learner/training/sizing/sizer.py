"""Follows the fleet and the learner's speed during a run, and picks sizes from the rule."""

import statistics
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from rollcast_learner.serving.messages import Supply
from rollcast_learner.training.sizing.replay import replay_work
from rollcast_learner.training.sizing.sizes import SizeRule, Sizes

# The learner's load is the share of its time that updates would take if no actor ever waited.
HIGH_LOAD = 0.85
_CLEAR_OVERLOAD = 1.5
# A fleet that shrinks may be about to come back, as after a restart.
_SHRINK_SECONDS = 2.0
_NOISE_IN_ENVS = 1.3
_RETRY_LOAD = 0.75
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 300
_SURE_UPDATES, _TIMED_UPDATES = 3, 7
# A gradient step of a small model costs about as much as this many rows in it.
_STEP_ROWS = 256


class BatchSizer:
    """Chooses one policy's sizes. `get_state` is all that a resumed run needs to choose alike."""

    def __init__(
        self, rule: SizeRule, state: dict[str, Any], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.rule = rule
        self.envs: float = state.get("envs", 0)
        """The size of the fleet that the sizes are for."""
        self._cuts: int = state.get("cuts", 0)
        """How many of the rule's choices are too much work for the learner."""
        self._steps: int = state.get("steps", 0)
        self._fixed_length = False
        self._choices = rule.choices(self.envs, self._steps)
        self._clock = clock
        self._supply = Supply()
        self._slots = 0
        self._smaller_since: float | None = None
        self._seconds: deque[float] = deque(maxlen=_TIMED_UPDATES)
        self._changed_at = clock()
        self._retry_seconds = _FIRST_RETRY_SECONDS

    @property
    def sizes(self) -> Sizes:
        return self._choices[min(self._cuts, len(self._choices) - 1)]

    @property
    def load(self) -> float | None:
        """This policy's part of the learner's load. None until it has been measured."""
        if not (self._seconds and self._supply.rows_per_second):
            return None
        seconds = statistics.median_low(self._seconds)
        load = seconds * self._supply.rows_per_second / self.sizes.batch_size
        # One update may have been slow by chance, as the first of a size often is.
        return load if len(self._seconds) >= _SURE_UPDATES or load > _CLEAR_OVERLOAD else None

    @property
    def headroom(self) -> float:
        """About how many times more rows the learner could take, with the least work on each."""
        return _work(self.sizes) / _work(self._choices[-1])

    def get_state(self) -> dict[str, Any]:
        return {"envs": self.envs, "cuts": self._cuts, "steps": self._steps}

    def record_update(self, rows: int, seconds: float) -> None:
        """Batches that were cut for earlier sizes say nothing about the cost of these."""
        if 0.5 < rows / self.sizes.batch_size < 1.5:
            self._seconds.append(seconds)

    def follow(self, supply: Supply, steps: int, other_load: float = 0) -> Sizes:
        """Returns the sizes for this fleet. `other_load` is that of the run's other policies."""
        before, now, self._supply = self.sizes, self._clock(), supply
        resized = self._take_fleet(supply, now)
        if resized or steps > self._steps * 1.05 or supply.fixed_length != self._fixed_length:
            self._steps, self._fixed_length = steps, supply.fixed_length
            self._choices = self.rule.choices(self.envs, steps, supply.fixed_length)
        if self.sizes == before and (load := self.load) is not None:
            self._fit_work(load + other_load, now)
        if self.sizes != before:
            self._seconds.clear()
            self._changed_at = now
        return self.sizes

    def _take_fleet(self, supply: Supply, now: float) -> bool:
        """Returns whether the fleet has really changed, and not only the measure of its speed."""
        ratio = supply.envs / max(self.envs, 1e-9)
        alike = supply.slots == self._slots and 1 / _NOISE_IN_ENVS < ratio < _NOISE_IN_ENVS
        if alike or not supply.envs:
            self._smaller_since = None
            return False
        if ratio < 1:
            self._smaller_since = self._smaller_since or now
            if now - self._smaller_since < _SHRINK_SECONDS:
                return False
        if ratio < 1 / _NOISE_IN_ENVS:
            self._cuts, self._retry_seconds = 0, _FIRST_RETRY_SECONDS
        self.envs, self._slots, self._smaller_since = supply.envs, supply.slots, None
        return True

    def _fit_work(self, load: float, now: float) -> None:
        """Takes the most work that would fit. On the way up it leaves a margin, and goes slowly."""
        choices = self._choices
        cuts = choices.index(self.sizes)
        loads = [load * _work(sizes) / _work(self.sizes) for sizes in choices]
        if load > HIGH_LOAD:
            fitting = (index for index, each in enumerate(loads) if each <= HIGH_LOAD)
            self._cuts = next(fitting, len(choices) - 1)
        elif (
            cuts and loads[cuts - 1] < _RETRY_LOAD and now > self._changed_at + self._retry_seconds
        ):
            self._cuts = next(index for index, each in enumerate(loads) if each < _RETRY_LOAD)
            # On a machine whose speed wavers, ever longer waits keep the sizes from wavering too.
            self._retry_seconds = min(_LAST_RETRY_SECONDS, 4 * self._retry_seconds)


def _work(sizes: Sizes) -> float:
    """A rough measure of the learner's time for each row: its passes, and each step's overhead."""
    if sizes.replay_ratio and sizes.replay_batch_size:
        return replay_work(sizes.replay_ratio, sizes.replay_batch_size)
    return sizes.epochs * (1 + _STEP_ROWS * sizes.minibatches / sizes.batch_size)
