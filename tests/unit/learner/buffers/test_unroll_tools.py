"""The tools for a buffer's author, against a plain record of all that each slot saw and did."""

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast
from rollcast_common.data.unrolls import concatenate
from rollcast_learner.buffers.unrolls import MAX_SILENT_UPDATES
from support.cases import cases
from support.harness import CPU
from support.numbered_rows import CONTRACT, moves_of, stamped
from support.strategies import randoms


@settings(max_examples=40)
@given(st.integers(1, 4), st.booleans(), st.integers(1, 3), st.sampled_from([0, 0.3]), randoms)
def test_a_sequence_is_one_slots_rows_in_order_with_the_state_of_the_first(
    length, sparse, count, loss, random
):
    rows, unrolls = stamped(length, 3, sparse, random, steps=30)
    arrived = [unroll for unroll in unrolls if random.random() >= loss]
    later = {row["number"]: each[at:] for each in rows.values() for at, row in enumerate(each)}
    builder = rollcast.SequenceBuilder(count)
    sequences = [sequence for unroll in arrived for sequence in builder.add([unroll])]
    assert moves_of(sequences) == moves_of(arrived)
    for sequence in sequences:
        seen = rollcast.make_batch(sequence, CONTRACT, CPU).rows
        played = later[sequence.observation["observation"][0, 0]][: sequence.length + 1]
        assert sequence.length <= count * length
        assert seen.observation["observation"][:, 0].tolist() == [row["stack"] for row in played]
        assert seen.action["action"][:, 0].tolist() == [-row["number"] for row in played[:-1]]
        assert sequence.reward[:, 0].tolist() == [row["number"] / 2 for row in played]
        assert seen.first[0, 0] or seen.state["state/sum"][0] == played[0]["state"]
    if not (loss or sparse):
        assert [sequence.length for sequence in sequences[-3:]] == [count * length] * 3


def test_a_slot_that_has_left_is_forgotten():
    _, (first, second, third, *_) = stamped(2, 1, False, np.random.default_rng(0))
    builder = rollcast.SequenceBuilder(3)
    assert [builder.add([unroll])[0].length for unroll in (first, second)] == [2, 4]
    for _ in range(MAX_SILENT_UPDATES):
        builder.add([])
    assert builder.add([third])[0].length == 2


@pytest.mark.parametrize("terminated", [False, True], ids=["truncated", "terminated"])
def test_a_logged_episode_becomes_a_batch(terminated):
    arrays = {"observation": [5, 6, 7], "action": [1, 0]}
    unroll = rollcast.episode_unroll(CONTRACT, arrays, [0.5, 2], terminated)
    batch = rollcast.make_batch(unroll, CONTRACT, CPU)
    assert batch.rows.observation["observation"][:, 0].tolist() == [[5, 5, 5], [5, 5, 6], [5, 6, 7]]
    assert batch.rows.action["action"][:, 0].tolist() == [1, 0]
    assert batch.reward[:, 0].tolist() == [0.5, 2]
    assert batch.discounts(0.5)[:, 0].tolist() == [0.5, 0 if terminated else 0.5]
    assert batch.valid.all() and batch.rows.mask.all()


@cases(
    ("arrays", "message"),
    {
        "short": ({"observation": [5, 6], "action": [1, 0]}, r"'observation' is \(2,\)"),
        "missing": ({"observation": [5, 6, 7]}, "'action' is None"),
        "unknown": ({"observation": [5, 6, 7], "action": [1, 0], "obs": [1]}, r"'obs' is \(1,\)"),
    },
)
def test_a_logged_episode_that_does_not_fit_is_refused(arrays, message):
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.episode_unroll(CONTRACT, arrays, [0.5, 2], True)


def test_packed_unrolls_come_back_from_a_file():
    _, unrolls = stamped(3, 3, True, np.random.default_rng(0))
    shard = safetensors.numpy.load(safetensors.numpy.save(rollcast.pack_unrolls(unrolls, "mine/")))
    ours, theirs = (
        concatenate(rollcast.unpack_unrolls(shard, "mine/", CONTRACT)),
        concatenate(unrolls),
    )
    for arrays in (rollcast.Unroll.row_arrays, rollcast.Unroll.action_arrays):
        np.testing.assert_equal(arrays(ours), arrays(theirs))
    np.testing.assert_equal(ours.state, theirs.state)
    assert rollcast.unpack_unrolls(rollcast.pack_unrolls([], "mine/"), "mine/", CONTRACT) == []
