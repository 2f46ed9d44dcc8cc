"""Who stays in self-play's pool, and how often each opponent is played."""

import json

import numpy as np
import pytest

from rollcast_common.data.games import Results
from rollcast_learner.core.config.self_play import SelfPlayConfig, is_script
from rollcast_learner.training.league import League


def league_after(snapshots, **settings):
    league = League(SelfPlayConfig(**settings))
    for number in range(snapshots):
        league.add_snapshot(1000 * number)
    return league


def test_the_pool_stays_spread_over_the_run_and_keeps_the_newest_and_the_best():
    league = league_after(3, pool=10)
    league.best = 1
    for number in range(3, 200):
        league.add_snapshot(1000 * number)
    assert len(league.pool) == 10 and {1, 199} <= set(league.pool)
    assert np.diff(league.pool).max() < 50


def test_opponents_that_still_win_are_played_most_and_the_anchor_is_never_dropped():
    league = league_after(2, current=0.3)
    league.add([Results("random", "x", 400, 0, 0), Results("snapshot 0", "x", 300, 0, 100)])
    league.add([Results("snapshot 1", "x", 100, 0, 300)])
    shares = league.shares()
    assert sum(shares.values()) == pytest.approx(0.7)
    assert shares["snapshot 1"] > 5 * shares["snapshot 0"] > 0
    assert 0.05 < shares["random"] < 0.1


def test_old_results_give_way_to_new_ones():
    league = league_after(1)
    league.add([Results("random", "x", 0, 0, 5000), Results("random", "x", 450, 0, 0)])
    assert league.by_opponent.score("random") == pytest.approx(0.9, abs=0.01)


def test_losing_more_often_is_not_trailing_if_the_wins_pay_double():
    league = league_after(2)
    league.add([Results("snapshot 0", "x", 100, 100, 200, leads=0, squared_leads=600)])
    league.add([Results("snapshot 1", "x", 100, 100, 200, leads=-100, squared_leads=300)])
    assert [league.by_opponent.trails(f"snapshot {n}") for n in range(3)] == [False, True, False]


def test_results_against_nobody_known_are_ignored():
    league = league_after(1)
    league.add([Results("snapshot 7", "x", 5, 0, 0), Results("random", "x", 0, 0, 0)])
    assert league.games == 0 and not league.by_seat.counts


def test_the_state_gives_the_same_ratings_and_shares():
    league = league_after(2)
    league.add([Results("random", "x", 70, 5, 25), Results("snapshot 0", "o", 30, 9, 20)])
    state, table = league.get_state()
    (again := league_after(0)).set_state(json.loads(json.dumps(state)), table)
    assert again.shares() == league.shares()
    assert again.rate().of(again.current) == league.rate().of(league.current) > 50


def test_a_path_with_a_colon_is_no_script():
    assert is_script("bots.py:greedy") and is_script("my.bots:Search.deep")
    assert not any(map(is_script, ["s3://bucket/run", r"C:\runs\a", "runs/12:30", "random"]))
