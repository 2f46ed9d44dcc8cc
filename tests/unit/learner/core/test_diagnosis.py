"""The trend of the returns, and what is said of a policy that does not learn."""

import numpy as np
import pytest

from rollcast_common.data.steps import Episodes
from rollcast_learner.core.diagnosis import Evidence, diagnose
from rollcast_learner.core.episode_tracker import EpisodeTracker
from rollcast_learner.core.return_trend import ReturnWindow
from support.cases import cases

NOISE = np.random.default_rng(0).normal(size=2000)
HEALTHY = {"bound_share": 0.3, "action_spread": 0.8, "explained_variance": 0.7}


def tracked(returns, length=50, envs=8):
    tracker = EpisodeTracker()
    for number, earned in enumerate(returns, 1):
        tracker.add(Episodes([float(earned)], [length]), envs, number * length)
    return tracker


def diagnosis(returns, rewards=(-1, 1), steps=100_000, progress=0.2, should_rise=True, **metrics):
    known = Evidence(
        steps, 100, progress, 8, tracked(returns), rewards, HEALTHY | metrics, should_rise
    )
    return diagnose(known)


def test_a_window_has_the_mean_and_the_error_of_its_returns():
    window, returns = ReturnWindow(), 1e9 + NOISE
    for earned in returns:
        window.add(earned)
    assert window.mean == pytest.approx(returns.mean(), abs=1e-4)
    assert window.standard_error == pytest.approx(NOISE.std(ddof=1) / len(NOISE) ** 0.5)


def test_the_short_episodes_that_end_first_make_no_window():
    tracker = EpisodeTracker()
    tracker.add(Episodes([1.0] * 100, [10] * 100), envs=64, steps=64 * 100)
    assert tracker.trend.latest is None
    tracker.add(Episodes([9.0] * 100, [100] * 100), envs=64, steps=64 * 200)
    assert tracker.trend.latest.mean == pytest.approx(5)


def test_the_trend_survives_a_resume_and_not_a_new_task():
    before, after = tracked(np.arange(200)), EpisodeTracker()
    after.set_state(before.get_state(), 10_000)
    assert (after.trend.first, after.trend.latest) == (before.trend.first, before.trend.latest)
    assert after.trend.latest.beats(after.trend.first)
    after.forget_returns(10_000)
    assert after.trend.first is None


@cases(
    ("returns", "known", "cause", "words"),
    {
        "no reward": ([0] * 500, {}, "no_reward", "no episode has earned a reward"),
        "always the same": ([-200] * 500, {}, "no_reward", "exactly -200"),
        "endless": ([], {}, "no_episodes", "12,500 steps of each env"),
        "endless and unpaid": ([], {"rewards": (0, 0)}, "no_reward", "no reward has come"),
        "bounds": (NOISE, {"bound_share": 0.97}, "bounds", "97% of the actions"),
        "entropy": (NOISE, {"action_spread": 0.001}, "entropy", "entropy is gone"),
        "critic": (NOISE, {"explained_variance": -0.2}, "critic", "explains 0%"),
    },
)
def test_each_cause_is_named(returns, known, cause, words):
    found = diagnosis(returns, **known)
    assert found.cause == cause
    assert words in found.finding


@cases(
    ("returns", "known"),
    {
        "solved, with nothing left to explain": (
            np.minimum(500, np.arange(2000)),
            {"action_spread": 0.001, "explained_variance": 0, "bound_share": 1},
        ),
        "solved from the start": ([500] * 500, {"should_rise": False}),
        "too early": ([0] * 500, {"progress": 0.05}),
        "long episodes": ([], {"steps": 8 * 5000}),
        "no cause to be seen": (NOISE, {}),
    },
)
def test_nothing_is_said_without_grounds(returns, known):
    assert diagnosis(returns, **known) is None
