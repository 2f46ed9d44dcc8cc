"""Statistics of finished episodes: mean returns and lengths, and the user's own metrics."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from rollcast_common.data.limits import MAX_METRIC_NAME, MAX_METRICS
from rollcast_common.data.steps import Episodes
from rollcast_common.errors import printable
from rollcast_common.logs import log
from rollcast_learner.core.return_trend import MIN_EPISODES, ReturnTrend
from rollcast_learner.core.screening import is_valid_number

RECENT_EPISODES = 100

# A sample is fair once this share of all steps is in episodes that have ended. Some episodes may
# never end, so this many for each env are also enough.
_ENDED_SHARE = 0.75
_ENOUGH_EPISODES = 20
# A window of the trend spans at least this share of the steps so far.
_WINDOW_SHARE = 0.01


class Coverage:
    """Tells whether the episodes that have ended are a fair sample of all that were begun.

    The first episodes to end are the shortest, and in a large fleet they can fill a whole window.
    """

    def __init__(self, steps: int = 0) -> None:
        """Counting begins at this step of the run."""
        self.start = steps
        self._episodes = self._steps = 0

    def count(self, episodes: int, steps: int) -> None:
        self._episodes += episodes
        self._steps += steps

    def is_fair(self, steps: int, envs: int) -> bool:
        mostly_ended = self._steps >= _ENDED_SHARE * (steps - self.start)
        return self._episodes >= envs * (1 if mostly_ended else _ENOUGH_EPISODES)


class EpisodeTracker:
    """Counts episodes, and averages the recent ones. The training thread writes it."""

    def __init__(self) -> None:
        self.count = 0
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.recent_lengths: deque[int] = deque(maxlen=RECENT_EPISODES)
        self.mean_return: float | None = None
        self.mean_length: float | None = None
        self.coverage = Coverage()
        self._added_since_average = 0
        self.restart_trend(0)

    def add(self, episodes: Episodes, envs: int = 0, steps: int = 0) -> None:
        """Adds episodes to the means, which cover at least one episode for each of `envs`.

        Long episodes end together at a time limit, and would otherwise drop out of them in between.
        `steps` is how many have been trained on.
        """
        self.count += len(episodes.returns)
        self.coverage.count(len(episodes.lengths), sum(episodes.lengths))
        window = self._resize_window(envs)
        # An env that pays NaN or 1e30 is reported where its steps are dropped. Such a return must
        # neither blank the mean nor reach `stop_at`.
        returns = [*filter(is_valid_number, episodes.returns[-window:])]
        self.recent_returns.extend(returns)
        self.recent_lengths.extend(episodes.lengths[-window:])
        # A large window is averaged less often, so that the cost of an episode stays the same.
        self._added_since_average += len(episodes.returns)
        if self._added_since_average >= len(self.recent_returns) // RECENT_EPISODES:
            self._average()
        for earned in returns:
            self.trend.add(earned)
        self._complete_window_if_fair(episodes, envs, steps)

    def restart_trend(self, steps: int, state: dict[str, Any] | None = None) -> None:
        self.trend, self._window_coverage = ReturnTrend(steps, state), Coverage(steps)

    def forget_returns(self, steps: int) -> None:
        """Starts the means afresh at this step of the run. The count goes on."""
        self.recent_returns.clear()
        self.recent_lengths.clear()
        self.coverage = Coverage(steps)
        self.mean_return = self.mean_length = None
        self.restart_trend(steps)

    def get_state(self) -> dict[str, Any]:
        return {
            "episodes": self.count,
            "recent_returns": list(self.recent_returns),
            "recent_lengths": list(self.recent_lengths),
            "trend": self.trend.get_state(),
        }

    def set_state(self, state: dict[str, Any], steps: int) -> None:
        self.count = state["episodes"]
        self.coverage = Coverage(steps)
        self._resize_window(len(state["recent_returns"]))
        self.recent_returns.extend(state["recent_returns"])
        self.recent_lengths.extend(state["recent_lengths"])
        self._average()
        self.restart_trend(steps, state.get("trend"))

    def _complete_window_if_fair(self, episodes: Episodes, envs: int, steps: int) -> None:
        trend, coverage = self.trend, self._window_coverage
        coverage.count(len(episodes.lengths), sum(episodes.lengths))
        long_enough = steps - coverage.start > _WINDOW_SHARE * steps
        if long_enough and trend.filling.count >= MIN_EPISODES and coverage.is_fair(steps, envs):
            trend.complete_window()
            self._window_coverage = Coverage(steps)

    def _resize_window(self, at_least: int) -> int:
        window = max(RECENT_EPISODES, at_least)
        if window != self.recent_returns.maxlen:
            self.recent_returns = deque(self.recent_returns, window)
            self.recent_lengths = deque(self.recent_lengths, window)
        return window

    def _average(self) -> None:
        self._added_since_average = 0
        returns, lengths = self.recent_returns, self.recent_lengths
        self.mean_return = sum(returns) / len(returns) if returns else None
        self.mean_length = sum(lengths) / len(lengths) if lengths else None


class CustomMetrics:
    """Averages the newest values of each of the user's metrics. The training thread writes it.

    The number of names is limited, since each becomes a time series.
    """

    def __init__(self) -> None:
        self.means: dict[str, float] = {}
        self._recent: dict[str, deque[float]] = {}
        self._warned = False

    def add(self, name: str, values: Iterable[float], window: int = RECENT_EPISODES) -> str | None:
        """Returns the name under which the values are kept, or None if there is no room for it."""
        name = printable(name, MAX_METRIC_NAME)
        if name not in self._recent and len(self._recent) == MAX_METRICS:
            if not self._warned:
                self._warned = True
                log.warning("Only %d metrics of your own are kept; %r is not.", MAX_METRICS, name)
            return None
        recent = self._recent.setdefault(name, deque(maxlen=window))
        recent.extend(filter(math.isfinite, values))
        if recent:
            self.means = self.means | {name: sum(recent) / len(recent)}
        return name
