"""The unroll builder, against a plain record of all that each slot saw and did."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces, Spec
from rollcast_common.data.steps import FIRST, MID, PADDING, TERMINATED, TRUNCATED, Step
from rollcast_common.data.unrolls import concatenate
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_common.inference.state import ActingState
from rollcast_learner.core.batch import make_batch
from strategies import box_leaf, choice_leaf, randoms

STACK = 3
SPACES = Spaces((box_leaf("observation", (), "int64", STACK),), (choice_leaf("action", 2),), True)
CONTRACT = Contract(SPACES, (Spec("state/sum", np.dtype("int64"), ()),), uniform_noise=2)


def play(length, slots, sparse, random, steps=60, resized=False):
    """Every row's observation is a number of its own, and all else follows from that number."""
    builder = UnrollBuilder(CONTRACT, length, slots, [0])
    rows, unrolls, number = defaultdict(list), [], 0
    for version in range(steps):
        some = sparse and random.random() < 0.7
        chosen = (
            random.permutation(slots)[: random.integers(1, slots + 1)] if some else range(slots)
        )
        for slot in chosen:
            number += 1
            alive = rows[slot] and rows[slot][-1]["kind"] <= MID
            kind = random.choice([MID] * 5 + [TERMINATED, TRUNCATED, FIRST]) if alive else FIRST
            life = [number] if kind == FIRST else [*rows[slot][-1]["life"], number]
            stack = ([life[0]] * STACK + life)[-STACK:]
            row = {"number": number, "kind": kind, "life": life, "stack": stack, "version": version}
            rows[slot].append(row | {"state": sum(life[:-1])})
        latest = [rows[slot][-1] for slot in chosen]
        numbers = np.array([row["number"] for row in latest])
        step = Step(
            {"observation": numbers},
            numbers.astype("f4") / 2,
            np.array([row["kind"] for row in latest], "u1"),
            np.stack([numbers % 2, numbers % 3], 1).astype(bool),
            np.array(chosen, "i4") if some else None,
        )
        if resized and random.random() < 0.2:
            builder.length = int(random.integers(1, length + 1))
        if unroll := builder.observe(step):
            unrolls.append(unroll)
        inputs = builder.inputs(np.arange(slots, dtype="f4"))
        assert inputs["observation"].tolist() == [row["stack"] for row in latest]
        assert inputs["state/sum"].tolist() == [row["state"] for row in latest]
        assert inputs["exploration"].tolist() == list(chosen)
        builder.record(
            {"action": -numbers, "next_state/sum": inputs["state/sum"] + numbers}, version
        )
        numbers[:] = 0  # Envs reuse their arrays.
    return rows, unrolls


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
            assert batch.valid[t, column] == (len(after["life"]) > 1)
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
