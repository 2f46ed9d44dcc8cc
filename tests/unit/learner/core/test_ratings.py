"""Ratings against worked values, and against strengths that results were simulated from."""

import itertools

import numpy as np
import pytest

from rollcast_learner.core.ratings import Z_95, Tally, fit_ratings, share_interval


def simulate(rng, player, opponent, lead, games, advantage=0):
    for seat, bonus in (("first", advantage), ("second", -advantage)):
        wins = rng.binomial(games, 1 / (1 + 10 ** (-(lead + bonus) / 400)))
        yield Tally(player, opponent, seat, wins, 0, games - wins)


def test_odds_of_ten_to_one_are_400_points_and_a_draw_is_half_a_win():
    for counts in ((10_000, 0, 1000), (9000, 2000, 0)):
        ratings = fit_ratings([Tally("a", "anchor", "only", *counts)], "anchor")
        assert ratings.of("anchor") == 0
        assert ratings.of("a") == pytest.approx(400, abs=0.1)
        # The log odds have the variance 1 / 10,000 + 1 / 1,000.
        assert ratings.error("a") == pytest.approx(400 / np.log(10) * 0.0011**0.5, rel=0.01)


def test_known_strengths_lie_within_their_intervals_as_often_as_stated():
    rng, inside = np.random.default_rng(0), []
    for _ in range(200):
        true = {"anchor": 0} | {name: rng.uniform(-100, 700) for name in "abcd"}
        tallies = [
            tally
            for a, b in itertools.combinations(true, 2)
            for tally in simulate(rng, a, b, true[a] - true[b], 50, advantage=120)
        ]
        ratings = fit_ratings(tallies, "anchor")
        inside += [abs(ratings.of(n) - true[n]) <= Z_95 * ratings.error(n) for n in "abcd"]
    assert 0.92 <= np.mean(inside) <= 0.98


def test_a_timeline_far_beyond_its_anchor_is_followed_through_its_own_past():
    rng, inside = np.random.default_rng(0), []
    true = {f"t{i}": 40.0 * i for i in range(40)} | {"anchor": 0}
    timeline = list(true)[:-1]
    for _ in range(30):
        tallies = [
            tally
            for i, now in enumerate(timeline)
            for past in ["anchor", *timeline[max(0, i - 4) : i]]
            for tally in simulate(rng, now, past, true[now] - true[past], 50)
        ]
        ratings = fit_ratings(tallies, "anchor", timeline)
        inside.append(abs(ratings.of("t39") - 1560) <= Z_95 * ratings.error("t39"))
    assert ratings.error("t39") < 60
    assert np.mean(inside) >= 0.8


def test_a_seats_advantage_is_not_taken_for_strength():
    tallies = [
        Tally("a", "anchor", "first", 900, 0, 100),
        Tally("a", "anchor", "second", 10, 0, 90),
    ]
    assert fit_ratings(tallies, "anchor").of("a") == pytest.approx(0, abs=2)


def test_a_player_that_never_lost_has_a_finite_rating_and_a_wide_interval():
    ratings = fit_ratings([Tally("a", "anchor", "only", 100, 0, 0)], "anchor")
    assert 800 < ratings.of("a") < 1500
    assert ratings.error("a") > 200


def test_wilsons_interval():
    assert share_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert share_interval(0, 1000) == pytest.approx((0, 0.0038), abs=1e-4)
    assert share_interval(0, 0) == (0, 1)
