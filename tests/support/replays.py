"""Replays of numbered rows, and what a batch from one must hold."""

from itertools import pairwise

import numpy as np

from rollcast_common.data.steps import FIRST, TERMINATED
from rollcast_learner.buffers.replay import ReplayBuffer
from rollcast_learner.buffers.replay_config import ReplayConfig
from rollcast_learner.core.component import split_segments
from support.buffers import setup_for
from support.numbered_rows import CONTRACT

GAMMA = 0.5


def make_buffer(length=2, memory=False, **config):
    config = ReplayConfig(**{"warmup": 0, "batch_size": 1500, "ratio": 1} | config)
    state = CONTRACT.state if memory else ()
    return ReplayBuffer(setup_for(CONTRACT), lambda: config, GAMMA, (length, 3), state)


def saved_rows(shard):
    """Returns how many different rows the segments of one rank's data hold."""
    return len({n for each in split_segments(shard)[1].values() for n in each["number"].tolist()})


def _from_each_row(rows):
    return {row["number"]: each[at:] for each in rows.values() for at, row in enumerate(each)}


def check_transitions(batch, rows, stored, n_step):
    """Every transition is true, and as long as it can be. Returns the rows that they start at."""
    later, seen, found = _from_each_row(rows), batch.rows.observation["observation"], set()
    assert batch.valid.all()
    for index in np.unique(seen[0, :, -1], return_index=True)[1]:
        path, steps = later[seen[0, index, -1].item()], 0
        while steps < n_step and steps < len(path) and path[steps]["number"] in stored:
            steps += 1
        start, end = path[0], path[steps]
        assert steps and FIRST not in [row["kind"] for row in path[1 : steps + 1]]
        assert seen[:, index].tolist() == [start["stack"], end["stack"]]
        assert batch.rows.action["action"][0, index] == -start["number"]
        assert batch.rows.mask[1, index].tolist() == [bool(end["number"] % k) for k in (2, 3)]
        assert batch.reward[0, index] == sum(
            GAMMA**k * row["number"] / 2 for k, row in enumerate(path[1 : steps + 1])
        )
        assert batch.discounts(GAMMA)[0, index] == GAMMA**steps * (end["kind"] != TERMINATED)
        found.add(start["number"])
    return found


def check_sequences(batch, rows, stored, burn_in):
    """Every sequence is a slot's rows, with the state at its first. Returns those first rows."""
    later, seen, found = _from_each_row(rows), batch.rows.observation["observation"], set()
    for index in np.unique(seen[0, :, -1], return_index=True)[1]:
        path = later[seen[0, index, -1].item()][: len(seen)]
        assert seen[:, index].tolist() == [row["stack"] for row in path]
        assert batch.rows.first[:, index].tolist() == [row["kind"] == FIRST for row in path]
        if path[0]["kind"] != FIRST:
            assert batch.rows.state["state/sum"][index] == path[0]["state"]
        for t, (row, after) in enumerate(pairwise(path)):
            assert batch.valid[t, index] == (t >= burn_in and row["number"] in stored)
            if row["number"] in stored:
                assert batch.rows.action["action"][t, index] == -row["number"]
                assert batch.reward[t, index] == after["number"] / 2
                assert batch.terminated[t, index] == (after["kind"] == TERMINATED)
        found.add(path[0]["number"])
    return found
