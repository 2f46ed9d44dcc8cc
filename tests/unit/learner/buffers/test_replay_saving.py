"""A replay is saved in segments, and comes back on any number of ranks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollcast_learner.buffers.replay_storage import ReplayStorage
from rollcast_learner.core.component import join_segments, split_segments
from support.buffers import add_and_sample
from support.numbered_rows import CONTRACT, moves_of, stamped
from support.replays import check_sequences, check_transitions, make_buffer
from support.strategies import randoms

SEQUENCES = {"memory": True, "sequence_length": 3, "burn_in": 1, "batch_size": 9000}


class Disk:
    """Keeps each segment that it is given once, as a run directory does."""

    def __init__(self):
        self.segments, self.new_rows = {}, 0

    def save(self, buffer):
        rest, segments = split_segments(buffer.get_data())
        self.new_rows = sum(len(each["number"]) for each in segments.values() if each)
        self.segments = {name: each or self.segments[name] for name, each in segments.items()}
        return rest | join_segments(self.segments)


def resumed(shards, rank=0, ranks=1, **settings):
    buffer = make_buffer(**{"batch_size": 8000} | settings)
    buffer.set_data(shards, rank, ranks)
    buffer.add([], 0)
    return buffer


def drawn(buffer, rows, unrolls, memory=False):
    check = check_sequences if memory else check_transitions
    return check(next(buffer.draw(1)), rows, moves_of(unrolls), 1)


@settings(max_examples=30)
@given(st.booleans(), st.booleans(), st.sampled_from([70, 1000, 10_000]), randoms)
def test_a_replay_that_was_saved_bit_by_bit_comes_back_whole(sparse, memory, capacity, random):
    rows, unrolls = stamped(3, 3, sparse, random, steps=90)
    own = {"length": 3, "capacity": capacity, "batch_size": 9000} | (SEQUENCES if memory else {})
    buffer, disk = make_buffer(**own), Disk()
    for unroll in unrolls:
        buffer.add([unroll], 0)
        if random.random() < 0.4:
            disk.save(buffer)
    again = resumed([disk.save(buffer)], **own)
    assert again.diagnostics()["replay_steps"] == buffer.diagnostics()["replay_steps"]
    assert drawn(again, rows, unrolls, memory) == drawn(buffer, rows, unrolls, memory)


def test_a_checkpoint_takes_only_what_is_new_even_after_a_resume():
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=400)
    buffer, disk = make_buffer(4, capacity=600), Disk()
    for unroll in unrolls[:80]:
        buffer.add([unroll], 0)
        assert buffer.unsaved_bytes
        data = disk.save(buffer)
        assert disk.new_rows == 3 * 5 and not buffer.unsaved_bytes
    assert len(disk.segments) == 600 / 12
    buffer = resumed([data], length=4, capacity=2000)
    assert disk.save(buffer).keys() == data.keys() and not disk.new_rows
    buffer.add(unrolls[80:], 0)
    data = disk.save(buffer)
    assert disk.new_rows < 300
    assert drawn(resumed([data], capacity=2000), rows, unrolls) >= moves_of(unrolls[32:])


def test_frequent_checkpoints_make_few_segments():
    _, unrolls = stamped(1, 3, False, np.random.default_rng(1), steps=300)
    buffer, disk = make_buffer(1, capacity=6400), Disk()
    for unroll in unrolls:
        buffer.add([unroll], 0)
        disk.save(buffer)
    assert len(disk.segments) == 9


@pytest.mark.parametrize("memory", [False, True])
def test_priorities_come_back(memory):
    _, unrolls = stamped(3, 3, False, np.random.default_rng(1))
    own = {"length": 3, "priority_exponent": 1, "batch_size": 9000} | (SEQUENCES if memory else {})
    batch = next(add_and_sample(buffer := make_buffer(**own), unrolls))
    buffer.update_priorities(batch.keys, batch.rows.observation["observation"][:1, :, -1].numpy())
    batch = next(resumed([buffer.get_data()], **own).draw(1))
    numbers = batch.rows.observation["observation"][0, :, -1]
    np.testing.assert_allclose(batch.weights, (numbers.min() / numbers) ** 0.6, rtol=1e-5)


def test_a_lost_segment_loses_only_its_own_steps():
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=150)
    buffer, disk = make_buffer(4, capacity=1000), Disk()
    for part in (unrolls[:10], unrolls[10:20], unrolls[20:]):
        buffer.add(part, 0)
        disk.save(buffer)
    del disk.segments[sorted(disk.segments)[1]]
    found = drawn(resumed([join_segments(disk.segments)]), rows, unrolls)
    assert moves_of(unrolls[:10] + unrolls[21:]) <= found
    assert not found & moves_of(unrolls[10:20])


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (1, 3), (3, 2)])
def test_a_saved_replay_is_shared_out_among_any_number_of_ranks(before, after):
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=150)
    shards = []
    for rank in range(before):
        buffer = make_buffer(capacity=1000)
        buffer.add([u.select(u.slots % before == rank) for u in unrolls], 0)
        shards.append(buffer.get_data())
    buffers = [resumed(shards, rank, after, capacity=1000) for rank in range(after)]
    found = [number for buffer in buffers for number in drawn(buffer, rows, unrolls)]
    assert len(set(found)) == len(found)
    # Where a shard is cut, each slot loses the step across the cut, and those whose stacks are.
    assert len(found) >= len(moves_of(unrolls)) - (0 if before == after else 3 * 3 * (after - 1))


def test_a_smaller_replay_takes_the_newest_and_an_unsaved_one_nothing():
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=150)
    large, unsaved = make_buffer(), make_buffer(save=False)
    for buffer in (large, unsaved):
        buffer.add(unrolls, 0)
    assert unsaved.get_data() == {} and not unsaved.unsaved_bytes
    found = drawn(resumed([large.get_data()], capacity=60), rows, unrolls)
    assert moves_of(unrolls[-2:]) <= found <= moves_of(unrolls[-6:])


def test_an_empty_replay_of_the_first_release_is_taken():
    rows = ReplayStorage(CONTRACT, 10).get_rows(np.arange(0))
    buffer = resumed([{f"replay/{name}": array for name, array in rows.items()}])
    assert buffer.diagnostics()["replay_steps"] == 0
