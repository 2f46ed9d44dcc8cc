"""The unroll builder, against a plain record of all that each slot saw and did."""

from itertools import pairwise

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.data.steps import FIRST, PADDING, TERMINATED, Step
from rollcast_common.data.unrolls import concatenate
from rollcast_common.inference.builder import ActingState
from rollcast_learner.core.batch import make_batch
from support.numbered_rows import CONTRACT, play
from support.strategies import randoms


@given(st.integers(1, 6), st.integers(1, 4), st.booleans(), st.booleans(), randoms)
def test_no_row_is_lost_doubled_or_invented(length, slots, sparse, resized, random):
    rows, unrolls = play(length, slots, sparse, random, resized=resized)
    unroll = concatenate(unrolls)
    batch = make_batch(unroll, CONTRACT, torch.device("cpu"))
    position = dict.fromkeys(range(slots), 0)

    for column, slot in enumerate(unroll.slots.tolist()):
        filled = int((unroll.kind[:, column] != PADDING).sum())
        assert filled == length + 1 or ((sparse or resized) and filled > 1)
        expected = rows[slot][position[slot] : position[slot] + filled]
        position[slot] += filled - 1
        assert unroll.state["state/sum"][column] == expected[0]["state"]
        seen = batch.rows.observation["observation"][:filled, column]
        assert seen.tolist() == [row["stack"] for row in expected]
        for t, (row, after) in enumerate(pairwise(expected)):
            assert batch.rows.action["action"][t, column] == -row["number"]
            assert unroll.mask[t, column].tolist() == [row["number"] % n > 0 for n in (2, 3)]
            if unroll.mask[t, column].any():
                assert batch.rows.mask[t, column].tolist() == unroll.mask[t, column].tolist()
            assert unroll.version[t, column] == row["version"]
            assert batch.reward[t, column] == after["number"] / 2
            assert batch.terminated[t, column] == (after["kind"] == TERMINATED)
            assert batch.valid[t, column] == (len(after["history"]) > 1)
        assert not batch.valid[filled - 1 :, column].any()
        assert batch.fresh[:, column].sum() == filled - 1

    # What has not been delivered is less than one more unroll.
    assert all(len(rows[slot]) - position[slot] <= length for slot in range(slots))


def test_noise_follows_the_seed_and_nothing_else():
    def noise(seed):
        memory = ActingState(CONTRACT, 2, seed)
        memory.observe(Step({"observation": np.zeros(2)}, np.zeros(2), np.full(2, FIRST)))
        return memory.inputs(np.ones(2))["noise/uniform"].tolist()

    assert noise([1, 1]) == noise([1, 1]) != noise([1, 2])
