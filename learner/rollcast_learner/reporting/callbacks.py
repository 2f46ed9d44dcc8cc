"""Calls the user's callbacks on the learner."""

from collections.abc import Callable
from typing import Any

from rollcast_common.user_code.callbacks import LEARNER_HOOKS, CallbackRunner
from rollcast_learner.core.config.arguments import read_variables
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import flat_metrics


class Callbacks:
    """It is also the `RunState` that they are given."""

    def __init__(self, entries: list[Any], stats: RunStats, refresh: Callable[[], None]) -> None:
        """`refresh` brings the diagnostics up to date, which is only worth it if they are read."""
        self._refresh = refresh
        self._hooks = CallbackRunner(read_variables(entries), LEARNER_HOOKS)
        self._stats = stats

    @property
    def metrics(self) -> dict[str, float | None]:
        self._refresh()
        return flat_metrics(self._stats)

    def stop(self) -> None:
        self._stats.training.stop_requested = True

    def call(self, hook: str) -> None:
        for name, value in self._hooks.call(hook, self).items():
            self._stats.custom.add(name, [value], window=1)
