"""Scores a member by what its present weights have earned, and not those that it has given up."""

import statistics
from typing import Any

from rollcast_learner.core.episode_tracker import CustomMetrics, EpisodeTracker
from rollcast_learner.core.stats import RunStats
from rollcast_learner.reporting.metrics import flat_metrics

_MIN_EPISODES = 10
# The first rating after a copy is of games by both weights, and the next still leans on that one.
_RATINGS_TO_SETTLE = 3
_EPISODE_MEANS = ("mean_return", "mean_length", "policy_mean_return", "policy_mean_length")


def begin_round(metric: str, stats: RunStats, copied: bool) -> dict[str, int]:
    """Returns marks for `score`, to be merged over those of earlier rounds."""
    episodes = _tracker(metric, stats).count
    if not copied:
        return {"round_episode": episodes}
    stats.custom = CustomMetrics()
    return {
        "round_episode": episodes,
        # The episodes that are under way were begun by the old weights.
        "own_episode": episodes + stats.all_envs,
        "copy_update": stats.training.updates,
        "stale_ratings": _RATINGS_TO_SETTLE,
    }


def count_rating(marks: dict[str, Any]) -> None:
    """Notes that self-play has rated the member again."""
    if marks.get("stale_ratings"):
        marks["stale_ratings"] -= 1


def score(metric: str, stats: RunStats, marks: dict[str, Any], final: bool) -> float | None:
    """Returns the metric, or None if it does not describe the present weights yet."""
    name = metric.partition("/")[0]
    if name in _EPISODE_MEANS:
        return _mean_of_round(metric, stats, marks, final)
    if name == "rating" and marks.get("stale_ratings"):
        return None
    if name == "steps_per_second" and not stats.training.steps_per_second:
        return None  # A start that has trained too little to time it has none.
    updates = stats.evaluation.updates if "eval_" in name else stats.training.updates
    return flat_metrics(stats).get(metric) if updates > marks.get("copy_update", 0) else None


def _mean_of_round(
    metric: str, stats: RunStats, marks: dict[str, Any], final: bool
) -> float | None:
    """Averages the round's episodes. The run's own mean may reach back many rounds."""
    tracker = _tracker(metric, stats)
    recent = tracker.recent_lengths if "_length" in metric.split("/")[0] else tracker.recent_returns
    own = min(len(recent), tracker.count - marks.get("own_episode", 0))
    # The first episodes to end are the shortest, so a fair sample has one for each env.
    needed = max(_MIN_EPISODES, stats.all_envs)
    # Even a run with too few episodes for that has a winner, among the members that never copied.
    if own < (1 if final and "own_episode" not in marks else needed):
        return None
    count = min(own, max(needed, tracker.count - marks.get("round_episode", 0)))
    return statistics.fmean(list(recent)[-count:])


def _tracker(metric: str, stats: RunStats) -> EpisodeTracker:
    name, _, policy = metric.partition("/")
    if not name.startswith("policy_"):
        return stats.episodes
    own = stats.training.policies.get(policy)
    return own.episodes if own else EpisodeTracker()
