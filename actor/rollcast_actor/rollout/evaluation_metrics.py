"""Records the user's own metrics for the episodes of an evaluation."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from statistics import fmean

from rollcast_actor.envs.batch import EnvBatch, Steps
from rollcast_actor.envs.metrics import MetricsRecorder
from rollcast_actor.envs.multi_agent.batch import MultiAgentEnvBatch
from rollcast_common.user_code.callbacks import CallbackRunner


class EvaluationMetrics:
    """An episode with several agents gets the mean of their values."""

    def __init__(self, envs: EnvBatch, keys: Mapping[str, str], callbacks: CallbackRunner) -> None:
        self._envs, self._keys, self._callbacks = envs, keys, callbacks
        # A multi-agent env may report metrics without being asked.
        self._is_wanted = bool(keys or callbacks.entries or envs.multi_agent)
        self._recorders: list[MetricsRecorder] = []
        self._values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))

    def observe(self, steps: Steps, first_episode: int, counted: Container[int]) -> None:
        """Takes a step, before its episodes are taken. Env i plays episode `first_episode + i`."""
        envs = self._envs
        for index, group in enumerate(envs.groups if self._is_wanted else ()):
            if index == len(self._recorders):
                self._recorders.append(MetricsRecorder(group, self._keys, self._callbacks))
            if index in steps:
                self._recorders[index].observe(steps[index])
            for slot, values in self._recorders[index].take_by_slot():
                env = envs.env_of(index, slot) if isinstance(envs, MultiAgentEnvBatch) else slot
                for name, value in values.items() if env in counted else ():
                    self._values[name][first_episode + env] += [value] * (not math.isnan(value))

    def columns(self, episodes: int) -> dict[str, list[float]]:
        """Returns each metric's value in each episode, or NaN."""
        return {
            name: [fmean(by_episode.get(number) or [math.nan]) for number in range(episodes)]
            for name, by_episode in self._values.items()
        }
