"""Keeps outliers out of a run's training, and out of the scores that steer it."""

import dataclasses
import math
import statistics

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import Episodes
from rollcast_common.data.unrolls import Unroll
from rollcast_common.logs import log
from rollcast_learner.core.screening import is_valid_number
from rollcast_learner.core.stats import RunStats
from rollcast_learner.training.config import PoliciesConfig
from rollcast_learner.training.outlier_clipping import REWARD_REACH, OutlierClipper, RewardRange

# A return is in doubt only if it is this many times the size of those that it is compared with.
_UNUSUAL = 2


class OutlierFilter:
    """Clips the outliers in each policy's batches, and finds the returns that hold one.

    Such an episode is recorded, but does not count towards the mean return, `stop_at`, a curriculum
    or the best checkpoint. `clip` runs on the serving thread, and the rest on the training thread.
    """

    def __init__(self, config: PoliciesConfig, stats: RunStats) -> None:
        self._config = config
        self._stats = stats
        self._clippers: dict[str, OutlierClipper] = {}
        self._returns: dict[str, _ReturnCheck] = {}
        self._wait_until = 0
        self._sharing_wait = 0
        """How many of the next reports of episodes had arrived when the latest wait began."""
        self._holding = self._training_is_over = False

    def add_policy(self, name: str, spaces: Spaces) -> None:
        if name not in self._clippers and not self._config.is_frozen(name):
            model, stats = self._config.for_policy(name).model, self._stats
            known = stats.traffic.reward_ranges.get(name)
            clipper = self._clippers[name] = OutlierClipper(spaces, model, known)
            earlier = stats.training.policy(name).episodes.recent_returns
            self._returns[name] = _ReturnCheck(clipper.rewards, [*earlier])

    def clip(self, name: str, unrolls: list[Unroll]) -> None:
        clipper, stats = self._clippers[name], self._stats
        clipper.clip(unrolls)
        if known := clipper.rewards.known:
            stats.traffic.reward_ranges = stats.traffic.reward_ranges | {name: known}

    def for_scores(
        self, episodes: Episodes, actor: int, policy: str, queued: int = 1
    ) -> Episodes | None:
        """Returns the same training episodes, with NaN for each return that holds an outlier.

        Episodes arrive ahead of their rewards. While a return is in doubt and its rewards may be
        yet to come, the result is None, and the caller asks again with the same episodes.
        `queued` counts these episodes' report and those behind it, which all share one wait.
        """
        returns, over = self._returns.get(policy), self._training_is_over
        self._holding = False
        if returns and returns.accept_if_usual(episodes.returns):
            returns = None
        ended = list(zip(episodes.returns, episodes.lengths, strict=True))
        if returns and not (self._config.sync or over) and any(returns.in_doubt(*e) for e in ended):
            if not self._sharing_wait:
                self._sharing_wait = queued
                self._wait_until = self._stats.training.updates + self._updates_to_wait()
            if self._stats.training.updates < self._wait_until:
                self._holding = True
                return None
        self._sharing_wait = max(0, self._sharing_wait - 1)
        if not returns:
            return episodes
        judged = [returns.judge(*each, actor, rewards_lost=over) for each in ended]
        return dataclasses.replace(episodes, returns=judged)

    def stop_waiting(self) -> bool:
        """Notes that no more rewards will come. Returns True if episodes were being held back."""
        self._training_is_over = True
        return self._holding

    def for_evaluation(self, returns: list[float], lengths: list[int]) -> list[int]:
        """Returns the indices of the returns that are unlike both training's and the others."""
        if not self._returns:
            return []
        sizes = [abs(earned) for earned in returns if is_valid_number(earned)]
        usual = statistics.median_low(sizes) if len(sizes) > 1 else 0
        return [
            index
            for index, (earned, length) in enumerate(zip(returns, lengths, strict=True))
            if abs(earned) > _UNUSUAL * usual
            and all(known.in_doubt(earned, length) for known in self._returns.values())
        ]

    def _updates_to_wait(self) -> int:
        lags = (
            self._stats.training.policy(name).sizes.get("max_lag", 0) for name in self._clippers
        )
        return sum(int(lag) + 2 for lag in lags)


class _ReturnCheck:
    """Judges one policy's returns by its rewards.

    Returns are the env's own, while wrappers may have scaled or clipped the rewards. So a return
    that the rewards cannot add up to is only in doubt, and not yet an outlier.
    """

    def __init__(self, rewards: RewardRange, earlier: list[float]) -> None:
        self._rewards = rewards
        self._largest = max(map(abs, earlier), default=0.0)
        self._explained = 0
        """How many of the clipped rewards have been matched with a return."""
        self._rescaled = False
        """True once a return has counted although the rewards could not add up to it."""
        self._actors: set[int] = set()
        """The actors that have sent an outlier that no clipped reward explains."""

    def accept_if_usual(self, returns: list[float]) -> bool:
        """Counts the returns at once, and returns True, if none is large enough to be in doubt."""
        largest = max(map(abs, returns), default=0.0)
        if usual := largest <= _UNUSUAL * self._largest and is_valid_number(largest):
            self._largest = max(self._largest, largest)
        return usual

    def in_doubt(self, earned: float, length: int) -> bool:
        if not is_valid_number(earned) or abs(earned) <= _UNUSUAL * self._largest:
            return False
        low, high = self._rewards.limits(length)
        return not low <= earned <= high

    def judge(self, earned: float, length: int, actor: int, rewards_lost: bool) -> float:
        """Returns `earned`, or NaN for an outlier. `rewards_lost` means that no more will come."""
        if self.in_doubt(earned, length):
            if rewards_lost and self._largest and not self._rescaled:
                return math.nan
            if self._explained < self._rewards.clipped:
                self._explained += 1
                return math.nan
            if 0 < REWARD_REACH * self._largest < abs(earned) and actor not in self._actors:
                if not self._actors:
                    log.warning(
                        f"Actor {actor} sent an outlier in an episode's return: {earned:.4g}, "
                        f"where none was beyond {self._largest:.4g} before. It is left out of the "
                        "mean return."
                    )
                self._actors.add(actor)
                return math.nan
            self._rescaled = True
        if is_valid_number(earned):
            self._largest = max(self._largest, abs(earned))
        return earned
