"""Unrolls whose every row has a number of its own, with a plain record to check them against."""

from collections import defaultdict

import numpy as np

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces, Spec
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED, Step
from rollcast_common.inference.builder import UnrollBuilder
from rollcast_learner.core.serials import Serials
from support.strategies import box_leaf, choice_leaf

STACK = 3
SPACES = Spaces((box_leaf("observation", (), "int64", STACK),), (choice_leaf("action", 2),), True)
CONTRACT = Contract(SPACES, (Spec("state/sum", np.dtype("int64"), ()),), uniform_noise=2)


def play(length, slots, sparse, random, steps=60, resized=False):
    """Feeds random steps to a builder. Returns each slot's rows, and the unrolls that it cut.

    Every row's observation is a number of its own, and all else follows from that number.
    """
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
            history = [number] if kind == FIRST else [*rows[slot][-1]["history"], number]
            stack = ([history[0]] * STACK + history)[-STACK:]
            row = {
                "number": number,
                "kind": kind,
                "history": history,
                "stack": stack,
                "version": version,
            }
            rows[slot].append(row | {"state": sum(history[:-1])})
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


def stamped(length, slots, sparse, random, steps=60):
    rows, unrolls = play(length, slots, sparse, random, steps)
    serials = Serials(slots)
    return rows, [serials.stamp(unroll) for unroll in unrolls]


def moves_of(unrolls):
    """Returns the numbers of the rows at which these unrolls' transitions start."""
    return {n for u in unrolls for n in u.observation["observation"][:-1][u.transitions()].tolist()}
