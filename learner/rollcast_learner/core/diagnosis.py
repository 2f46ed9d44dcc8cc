"""Says in one sentence why a policy is not learning, where the run's numbers show a cause."""

from collections.abc import Mapping
from typing import NamedTuple

from rollcast_learner.core.episode_tracker import EpisodeTracker

CAUSES = ("no_reward", "no_episodes", "bounds", "entropy", "critic")

# Nothing is said before the policy has had these, and either a share of the run or many steps.
_PATIENT_UPDATES, _PATIENT_STEPS = 20, 10_000
_PATIENT_SHARE, _MANY_STEPS = 0.1, 1_000_000
# Episodes seem endless after this many steps of each env, or the fewer once half the run is over.
_ENDLESS_STEPS, _ENDLESS_STEPS_BY_HALF = 10_000, 500
_AT_BOUNDS, _NO_SPREAD, _NOTHING_EXPLAINED = 0.9, 0.02, 0.05
_SHAPE_REWARD = "Try --curiosity rnd or --demonstrations, or pay for partial progress."


class Diagnosis(NamedTuple):
    cause: str
    """One of `CAUSES`."""
    finding: str
    remedy: str


class Evidence(NamedTuple):
    """What a run knows about one policy."""

    steps: int
    updates: int
    progress: float
    envs: int
    episodes: EpisodeTracker
    reward_range: tuple[float, float] | None
    diagnostics: Mapping[str, float]
    should_rise: bool = True
    """False if a good policy may have a level return, as one that began trained or has rivals."""


def diagnose(known: Evidence) -> Diagnosis | None:
    """Returns None for a policy whose return has risen, and if it is too early or unclear."""
    trend = known.episodes.trend
    steps = known.steps - trend.start
    has_had_time = known.progress >= _PATIENT_SHARE or known.steps >= _MANY_STEPS
    if not has_had_time or known.updates < _PATIENT_UPDATES or steps < _PATIENT_STEPS:
        return None
    if not known.episodes.count:
        return _without_episodes(known)
    first, recent = trend.first, trend.recent(known.envs)
    if not (first and recent):
        return None
    if not (trend.has_varied or first.mean):
        finding = f"no episode has earned a reward in {steps:,} steps"
        return Diagnosis("no_reward", finding, _SHAPE_REWARD)
    if trend.start or not known.should_rise:
        return None
    if not trend.has_varied:
        finding = f"every episode has earned exactly {first.mean:.5g}, whatever its actions"
        return Diagnosis("no_reward", finding, _SHAPE_REWARD)
    return None if trend.latest is first or recent.beats(first) else _from_updates(known)


def _without_episodes(known: Evidence) -> Diagnosis | None:
    each = known.steps // max(1, known.envs)
    if each < (_ENDLESS_STEPS_BY_HALF if known.progress >= 0.5 else _ENDLESS_STEPS):
        return None
    if known.reward_range in (None, (0, 0)):
        finding = f"no reward has come and no episode has ended in {each:,} steps of each env"
        return Diagnosis("no_reward", finding, _SHAPE_REWARD)
    finding = f"no episode has ended in {each:,} steps of each env, so there is no return to go by"
    return Diagnosis("no_episodes", finding, "If they never end, set env.max_episode_steps.")


def _from_updates(known: Evidence) -> Diagnosis | None:
    """Explains a return that has not risen by the metrics of the latest update."""
    metrics, flat = known.diagnostics, "the return is no higher than at first, and"
    if (share := metrics.get("bound_share", 0)) > _AT_BOUNDS:
        finding = f"{flat} {share:.0%} of the actions are stuck at their bounds"
        remedy = "Check the action space's bounds, and that the reward does not favour extremes."
        return Diagnosis("bounds", finding, remedy)
    if metrics.get("action_spread", 1) < _NO_SPREAD:
        finding = f"{flat} the policy's entropy is gone, so it tries nothing new"
        return Diagnosis("entropy", finding, "Raise algo.entropy, or lower algo.lr.")
    if (explained := metrics.get("explained_variance", 1)) < _NOTHING_EXPLAINED:
        finding = f"{flat} the critic explains {max(0, explained):.0%} of how returns vary"
        remedy = "Check that the observation shows what the reward depends on, or add memory."
        return Diagnosis("critic", finding, remedy)
    return None
