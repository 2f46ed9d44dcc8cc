"""Actors are spread evenly over the ranks."""

from rollcast_learner.serving import spreading
from rollcast_learner.serving.spreading import Load, Spreading


def test_newcomers_go_to_the_emptiest_rank_and_the_rest_follow_in_time(monkeypatch):
    door, now = Spreading(0), [1.0]
    monkeypatch.setattr(spreading.time, "monotonic", lambda: now[0])
    door.learn([Load("a", 2), Load("b", 0), Load("c", 1)])
    assert [door.place_for_newcomer(2) for _ in range(4)] == ["b", "b", "c", None]
    door.learn([Load("a", 6), Load("b", 1), Load("c", 0)])
    assert door.moves() == []
    now[0] += 6
    assert door.moves() == ["b", "c", "c"]
