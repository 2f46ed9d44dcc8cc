"""How the ranks of a learner agree on updates, sizes and seeds."""

import itertools

import pytest

from rollcast_learner.serving.messages import Supply, mean_supply
from rollcast_learner.storage.seeds import SeedAllocator
from rollcast_learner.training.coordinator import choose_updates, without_slow_ranks
from support.cases import cases


@cases(
    ("standings", "updates"),
    {
        "both ready": ([(["a"], ["a"]), (["a"], ["a"])], ["a"]),
        "one awaited": ([(["a"], ["a"]), ([], ["a"])], []),
        "one has no actors": ([(["a"], ["a"]), ([], [])], ["a"]),
        "one in common": ([(["a", "b"], ["a", "b"]), (["b"], ["a", "b"])], ["b"]),
        "none in common": ([(["b"], ["a", "b"]), (["a"], ["a", "b"])], ["a"]),
        "no actors": ([([], []), ([], [])], []),
    },
)
def test_all_ranks_update_the_same_policy(standings, updates):
    assert choose_updates(standings) == updates


def test_no_two_ranks_hand_out_the_same_seed():
    ranks = [SeedAllocator(0, rank, 3) for rank in range(3)]
    taken = sorted(
        (starts.take_seeds(count), count)
        for count in [16, 60_000, 9_000, 65_536]
        for starts in ranks
    )
    assert all(seed + count <= later for (seed, count), (later, _) in itertools.pairwise(taken))
    ranks[0].reserve_beyond(max(starts.used for starts in ranks))
    assert ranks[0].seeds_reserved > max(starts.used for starts in ranks)


def test_only_ranks_that_are_about_as_fast_as_the_fastest_are_awaited():
    speeds = [{"a": 100, "b": 0}, {"a": 90, "b": 0}, {"a": 50}, {"a": 0}, {}]
    assert without_slow_ranks(speeds) == [["a", "b"], ["a", "b"], [], [], []]


def test_many_slow_envs_on_one_rank_hardly_change_the_sizes_of_all():
    fast, slow = Supply(16, 16, 16_000), Supply(1024, 1024, 100)
    assert mean_supply([fast, slow, Supply()]).envs == pytest.approx(22, abs=1)
    assert mean_supply([Supply(16, 16), Supply(48, 48)]).envs == 32


def test_ranks_do_not_wait_for_a_slow_one_once_batches_pile_up():
    standings = [(["p"], ["p"]), ([], ["p"])]
    assert choose_updates(standings) == []
    assert choose_updates(standings, urgent={"p"}) == ["p"]
