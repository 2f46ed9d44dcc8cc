"""Priorities and importance weights, against literal sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcast_learner.buffers.priorities import StartIndex, SumTree
from support.buffers import add_and_sample
from support.numbered_rows import moves_of, stamped
from support.replays import check_transitions, make_buffer
from support.strategies import randoms


@given(st.sampled_from([1, 5, 32, 33, 1025, 40_000]), randoms)
def test_the_tree_finds_what_a_running_sum_does(size, random):
    tree, weights = SumTree(size), np.zeros(size)
    for _ in range(3):
        places = random.permutation(size)[:200]
        weights[places] = random.random(len(places)) * (random.random(len(places)) < 0.7)
        weights[places[0]] = 0.5
        tree.set(places, weights[places])
    shares = np.append(random.random(50), 0)
    assert tree.total == pytest.approx(weights.sum())
    expected = np.searchsorted(weights.cumsum(), shares * weights.sum(), side="right")
    assert tree.find(shares).tolist() == expected.tolist()
    assert weights[tree.find(np.ones(1))] > 0


def index_of(count, exponent):
    index = StartIndex(8, (), exponent)
    index.add(np.arange(count), {})
    index.admit(lambda rows: rows >= 0, oldest=0)
    return index


def test_a_sequences_priority_mixes_its_largest_and_its_mean_error():
    index, errors = index_of(3, 0.5), np.array([[0, 0, 0], [1, 4, 0], [3, 0, 0]])
    index.update(np.arange(3), errors)
    expected = [0.9 * 3 + 0.1 * (1 + 3) / 2, 0.9 * 4 + 0.1 * 4, 1e-6]
    assert index.tree.weights[:3] == pytest.approx(np.sqrt(expected))
    index.add(np.array([3]), {})
    assert index.tree.weights[3] == 0
    index.admit(lambda rows: rows >= 0, oldest=0)
    assert index.tree.weights[3] == pytest.approx(2)


def test_a_start_whose_rows_are_gone_is_never_drawn():
    index, random = index_of(8, 1), np.random.default_rng(0)
    assert set(index.draw(500, random, lambda rows: rows >= 6)) == {6, 7}
    assert index.tree.total == 2
    assert not len(index.draw(5, random, lambda rows: rows > 7))


def test_transitions_are_drawn_by_priority_and_weighted_against_it():
    rows, unrolls = stamped(2, 3, False, np.random.default_rng(0), steps=9)
    buffer = make_buffer(priority_exponent=0.9, importance_exponent=0.6, batch_size=200_000)
    buffer.add(unrolls, 0)
    first, stored = next(buffer.draw(1)), moves_of(unrolls)
    assert check_transitions(first, rows, stored, 1) == stored
    assert (first.weights == 1).all()

    # Each transition's error is the number of its row.
    buffer.update_priorities(first.keys, first.rows.observation["observation"][:1, :, -1].numpy())
    batch = next(buffer.draw(1))
    drawn = batch.rows.observation["observation"][0, :, -1].numpy()
    chances = {n: n**0.9 / sum(other**0.9 for other in stored) for n in stored}
    weights = {n: (len(stored) * chance) ** -0.6 for n, chance in chances.items()}
    for number in stored:
        assert (drawn == number).mean() == pytest.approx(chances[number], rel=0.15)
        own = batch.weights[drawn == number].numpy()
        np.testing.assert_allclose(own, weights[number] / max(weights.values()), rtol=1e-5)


def test_a_full_prioritized_replay_mixes_up_no_frames():
    rows, unrolls = stamped(3, 3, True, np.random.default_rng(0), steps=200)
    batch = next(add_and_sample(make_buffer(3, priority_exponent=1, capacity=60), unrolls))
    found = check_transitions(batch, rows, moves_of(unrolls), 1)
    assert moves_of(unrolls[-1:]) <= found and len(found) < 60
