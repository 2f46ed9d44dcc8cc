"""The user's own metrics of training episodes: chosen `info` keys, and callbacks."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollcast_actor.envs.batch import NO_SLOT, AgentGroup
from rollcast_common.data.steps import FIRST, MID, Episodes, Step
from rollcast_common.user_code.callbacks import CallbackRunner, Episode, as_number

log = logging.getLogger("rollcast.actor")

_EPISODES_TO_SEE_A_KEY = 20
_FOLDS: dict[str, Callable[[float, float], float]] = {
    "sum": lambda so_far, value: so_far + value,
    "mean": lambda so_far, value: so_far + value,
    "min": min,
    "max": max,
}


class MetricsRecorder:
    """Only a key that is folded over the whole episode costs a look at every step's `info`."""

    def __init__(self, envs: AgentGroup, keys: Mapping[str, str], hooks: CallbackRunner) -> None:
        self._envs = envs
        self._keys = keys
        self._hooks = hooks
        self._unseen = set(keys)
        self._episodes = 0
        self._folded = {key: _FOLDS[how] for key, how in keys.items() if how in _FOLDS}
        self._open: dict[int, tuple[Episode, dict[str, float], dict[str, int]]] = {}
        self._measured: list[dict[str, float]] = []

    def see(self, step: Step) -> None:
        """Call it with every step of the group."""
        envs = self._envs
        slots = np.arange(envs.slots) if step.slots is None else step.slots
        for row in np.flatnonzero(step.kind > FIRST) if self._folded else ():
            self._fold(int(slots[row]), envs.info(int(slots[row]), last=step.kind[row] > MID))
        self._see_endings()
        for slot in slots[step.kind == FIRST].tolist():
            # A lost life in Atari is a first row too, but of a game that goes on.
            if not envs.episodes.length(slot):
                episode = Episode(envs.env(slot), envs.info(slot, last=False))
                self._open[slot] = episode, self._hooks.call("on_episode_start", episode), {}

    def take(self) -> Episodes:
        """The tally's episodes, with their metrics."""
        self._see_endings()
        episodes, measured, self._measured = self._envs.episodes.take(), self._measured, []
        names = dict.fromkeys(name for values in measured for name in values)
        episodes.metrics |= {name: [m.get(name, math.nan) for m in measured] for name in names}
        return episodes

    def _see_endings(self) -> None:
        ended = self._envs.episodes.ended
        for index in range(len(self._measured), len(ended.slots)):
            if ended.slots[index] == NO_SLOT:
                self._measured.append({})
            else:
                self._end(ended.slots[index], ended.returns[index], ended.lengths[index])

    def _fold(self, slot: int, info: dict[str, Any]) -> None:
        _, values, counts = self._open[slot]
        for key, fold in self._folded.items():
            if not math.isnan(value := _look_up(info, key)):
                values[key] = fold(values[key], value) if key in counts else value
                counts[key] = counts.get(key, 0) + 1

    def _end(self, slot: int, earned: float, length: int) -> None:
        episode, values, counts = self._open[slot]
        episode.info = self._envs.info(slot, last=True)
        episode.total_reward, episode.length = earned, length
        for key, how in self._keys.items():
            if how == "last":
                values[key] = _look_up(episode.info, key)
            elif how == "mean" and key in counts:
                values[key] /= counts[key]
        self._unseen -= {key for key, value in values.items() if not math.isnan(value)}
        self._episodes += 1
        if self._episodes == _EPISODES_TO_SEE_A_KEY and self._unseen:
            log.warning(
                "env.metrics names %s, which `info` has not had yet. Its last step has: %s.",
                ", ".join(sorted(self._unseen)),
                ", ".join(map(str, episode.info)) or "nothing",
            )
        self._measured.append(values | self._hooks.call("on_episode_end", episode))


def _look_up(info: dict[str, Any], key: str) -> float:
    """A dot leads into a nested mapping, unless the key is there as it is written."""
    value: Any = info
    for part in [key] if key in info else key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return as_number(key, value)
