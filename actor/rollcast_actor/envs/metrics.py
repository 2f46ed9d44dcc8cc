"""Records the user's own metrics of episodes, from keys of `info` and from callbacks."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollcast_actor.envs.batch import NO_SLOT, AgentGroup
from rollcast_common.data.steps import FIRST, MID, Episodes, Step
from rollcast_common.logs import log
from rollcast_common.user_code.callbacks import CallbackRunner, Episode, as_number

_EPISODES_BEFORE_WARNING = 20
_REDUCERS: dict[str, Callable[[float, float], float]] = {
    "sum": lambda so_far, value: so_far + value,
    "mean": lambda so_far, value: so_far + value,
    "min": min,
    "max": max,
}


class MetricsRecorder:
    """Records one group's metrics. `keys` maps each key of `info` to how it is reduced."""

    def __init__(
        self, group: AgentGroup, keys: Mapping[str, str], callbacks: CallbackRunner
    ) -> None:
        self._group = group
        self._keys = keys
        self._callbacks = callbacks
        self._unseen = set(keys)
        self._episode_count = 0
        self._reducers = {key: _REDUCERS[how] for key, how in keys.items() if how in _REDUCERS}
        self._open: dict[int, tuple[Episode, dict[str, float], dict[str, int]]] = {}
        self._measured: list[dict[str, float]] = []

    def observe(self, step: Step) -> None:
        """Must be called with every step of the group."""
        group = self._group
        slots = np.arange(group.slots) if step.slots is None else step.slots
        for row in np.flatnonzero(step.kind > FIRST) if self._reducers else ():
            self._reduce(int(slots[row]), group.info(int(slots[row]), last=step.kind[row] > MID))
        self._observe_endings()
        for slot in slots[step.kind == FIRST].tolist():
            # A lost life in Atari is a first row too, but of a game that goes on.
            if not group.episodes.length(slot):
                episode = Episode(group.env(slot), group.info(slot, last=False))
                self._open[slot] = episode, self._callbacks.call("on_episode_start", episode), {}

    def take(self) -> Episodes:
        """Returns the episodes that have ended since the last call, with their metrics."""
        self._observe_endings()
        episodes, measured, self._measured = self._group.episodes.take(), self._measured, []
        names = dict.fromkeys(name for values in measured for name in values)
        episodes.metrics |= {name: [m.get(name, math.nan) for m in measured] for name in names}
        return episodes

    def take_by_slot(self) -> list[tuple[int, dict[str, float]]]:
        """Returns each ended episode's slot and metrics. The caller must then take the episodes."""
        self._observe_endings()
        ended, measured, self._measured = self._group.episodes.ended, self._measured, []
        return [
            (slot, values | {name: own[row] for name, own in ended.metrics.items()})
            for row, (slot, values) in enumerate(zip(ended.slots, measured, strict=True))
            if slot != NO_SLOT
        ]

    def _observe_endings(self) -> None:
        ended = self._group.episodes.ended
        for index in range(len(self._measured), len(ended.slots)):
            if ended.slots[index] == NO_SLOT:
                self._measured.append({})
            else:
                self._end(ended.slots[index], ended.returns[index], ended.lengths[index])

    def _reduce(self, slot: int, info: dict[str, Any]) -> None:
        _, values, counts = self._open[slot]
        for key, reduce in self._reducers.items():
            if not math.isnan(value := _look_up(info, key)):
                values[key] = reduce(values[key], value) if key in counts else value
                counts[key] = counts.get(key, 0) + 1

    def _end(self, slot: int, total: float, length: int) -> None:
        episode, values, counts = self._open[slot]
        info = self._group.info(slot, last=True)
        vars(episode).update(info=info, total_reward=total, length=length)
        for key, how in self._keys.items():
            if how == "last":
                values[key] = _look_up(episode.info, key)
            elif how == "mean" and key in counts:
                values[key] /= counts[key]
        self._unseen -= {key for key, value in values.items() if not math.isnan(value)}
        self._episode_count += 1
        if self._episode_count == _EPISODES_BEFORE_WARNING and self._unseen:
            log.warning(
                "env.metrics names %s, which `info` has not had yet. Its last step has: %s.",
                ", ".join(sorted(self._unseen)),
                ", ".join(map(str, episode.info)) or "nothing",
            )
        self._measured.append(values | self._callbacks.call("on_episode_end", episode))


def _look_up(info: dict[str, Any], key: str) -> float:
    """Returns a number from `info`. A dot leads into a nested mapping, unless it is in a key."""
    value: Any = info
    for part in [key] if key in info else key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return as_number(key, value)
