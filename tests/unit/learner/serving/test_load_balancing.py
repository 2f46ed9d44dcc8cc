"""Actors are spread evenly over the ranks."""

from rollcast_learner.serving.actors import balancer
from rollcast_learner.serving.actors.balancer import RankBalancer
from rollcast_learner.serving.messages import RankLoad


def test_new_actors_go_to_the_emptiest_rank_and_others_are_moved_later(monkeypatch):
    ranks, now = RankBalancer(0), [1.0]
    monkeypatch.setattr(balancer.time, "monotonic", lambda: now[0])
    ranks.set_loads([RankLoad("a", 2), RankLoad("b", 0), RankLoad("c", 1)])
    assert [ranks.redirect_newcomer(2) for _ in range(4)] == ["b", "b", "c", None]
    ranks.set_loads([RankLoad("a", 6), RankLoad("b", 1), RankLoad("c", 0)])
    assert ranks.rebalance() == []
    now[0] += 6
    assert ranks.rebalance() == ["b", "c", "c"]
