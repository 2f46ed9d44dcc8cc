"""Replay, against a plain record of all that each slot saw and did."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toy_envs
from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import FIRST, MID, TERMINATED
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import UsageError
from rollcast_learner.buffers.replay import ReplayBuffer, ReplayConfig
from rollcast_learner.buffers.replay_storage import ReplayStorage
from rollcast_learner.core import memory
from rollcast_learner.training.loop import train_on
from support.buffers import add_and_sample, setup_for
from support.cases import cases
from support.harness import TrainerHarness, make_trainer
from support.numbered_rows import CONTRACT, moves_of, stamped
from support.strategies import box_leaf, choice_leaf, randoms

GAMMA = 0.5


def make_buffer(length=2, **config):
    config = ReplayConfig(**{"warmup": 0, "batch_size": 1500, "ratio": 1, "save": True} | config)
    return ReplayBuffer(setup_for(CONTRACT), config, GAMMA, (length, 3))


def check(batch, rows, stored, n_step):
    """Every transition is true, and as long as it can be. Returns the rows that they start at."""
    later = {row["number"]: each[at:] for each in rows.values() for at, row in enumerate(each)}
    seen, found = batch.rows.observation["observation"], set()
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


@settings(max_examples=40)
@given(st.integers(1, 5), st.booleans(), st.integers(1, 4), st.sampled_from([0, 0.3]), randoms)
def test_transitions_cross_unrolls_but_no_gap_and_no_episodes_end(
    length, sparse, n_step, loss, random
):
    rows, unrolls = stamped(length, 3, sparse, random, steps=30)
    arrived = [unroll for unroll in unrolls if random.random() >= loss]
    if stored := moves_of(arrived):
        batch = next(add_and_sample(make_buffer(length, n_step=n_step, capacity=1000), arrived, 0))
        assert check(batch, rows, stored, n_step) == stored


@settings(max_examples=25)
@given(st.integers(1, 5), st.booleans(), randoms)
def test_a_full_replay_forgets_the_oldest_and_mixes_up_no_frames(length, sparse, random):
    rows, unrolls = stamped(length, 3, sparse, random, steps=120)
    buffer = make_buffer(length, n_step=2, capacity=60)
    found = check(next(add_and_sample(buffer, unrolls, 0)), rows, moves_of(unrolls), 2)
    assert moves_of(unrolls[-1:]) <= found
    assert not moves_of(unrolls[:1]) & found
    assert len(found) <= buffer.diagnostics()["replay_steps"] < 60


def test_each_frame_is_stored_once_and_each_transition_is_drawn_as_often():
    _, unrolls = stamped(2, 3, False, np.random.default_rng(0))
    storage = ReplayStorage(CONTRACT, 1000)
    for unroll in unrolls:
        storage.add(unroll)
    frames = storage.get_rows()["observation"]
    assert sorted(frames.tolist()) == list(range(1, len(frames) + 1))
    counts = np.unique(storage.sample(100_000, np.random.default_rng(0))[0], return_counts=True)[1]
    assert len(counts) == storage.steps == len(moves_of(unrolls))
    assert counts == pytest.approx(100_000 / storage.steps, rel=0.2)


def test_leaves_with_stacks_of_different_depths_survive_a_gap():
    leaves = [box_leaf(f"observation/{k}", (), "int64", k) for k in (0, 1, 2, 3)]
    contract = Contract(Spaces(tuple(leaves), (choice_leaf("action", 2),)))
    unroll = Unroll.zeros(contract, 1, 1)
    unroll.kind[:] = MID
    for leaf in leaves:
        unroll.observation[leaf.name][:, 0] = [8, 9]
        if leaf.stack:
            unroll.state[f"history/{leaf.name}"][0] = range(9 - leaf.stack, 8)
    storage = ReplayStorage(contract, 10)
    storage.add(unroll)
    drawn = storage.transitions(storage.sample(1, np.random.default_rng(0))[0], 1, 1.0)
    assert [drawn[leaf.name][:, 0].tolist() for leaf in leaves] == [
        [8, 9],
        [[8], [9]],
        [[7, 8], [8, 9]],
        [[6, 7, 8], [7, 8, 9]],
    ]


@pytest.mark.parametrize("envs", [1, 7])
def test_gradient_steps_follow_the_steps_collected_after_the_warm_up(envs):
    replay = {"ratio": 0.15, "warmup": 50, "batch_size": 4}
    algo = {"name": "q", "unroll_length": 3, "batch_size": 3 * envs, "replay": replay}
    harness, steps, counted = TrainerHarness(toy_envs.Match, algo), 0, 0
    while steps < 200:
        train_on(harness.trainer, [harness.unroll()], 0)
        steps += (fresh := harness.trainer.batch_stats.steps)
        counted += fresh * (steps >= 50)
        assert harness.algorithm.optimizer.steps == int(0.15 * counted)
    assert harness.trainer.diagnostics()["replay_steps"] == steps
    normalizer = harness.algorithm.policy.network.features.normalizer
    assert normalizer.count == harness.trainer.updates * 3 * envs


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (1, 3), (3, 2)])
def test_a_saved_replay_is_shared_out_among_any_number_of_ranks(before, after):
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=150)
    shards = []
    for rank in range(before):
        buffer = make_buffer(capacity=1000)
        next(add_and_sample(buffer, [u.select(u.slots % before == rank) for u in unrolls], 0))
        shards.append(buffer.get_data())
    stored, found = moves_of(unrolls), []
    for rank in range(after):
        buffer = make_buffer(capacity=1000, batch_size=8000)
        buffer.set_data(shards, rank, after)
        found += check(buffer._sample_batch(), rows, stored, 1)
    assert len(set(found)) == len(found)
    # Where a shard is cut, each slot loses the step across the cut, and those whose stacks are.
    assert len(found) >= len(stored) - (0 if before == after else 3 * 3 * (after - 1))


def test_a_smaller_replay_takes_the_newest_and_an_unsaved_one_nothing():
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(1), steps=150)
    large, unsaved, small = make_buffer(), make_buffer(save=False), make_buffer(capacity=60)
    for buffer in (large, unsaved):
        next(add_and_sample(buffer, unrolls, 0))
    assert unsaved.get_data() == {}
    small.set_data([large.get_data()], 0, 1)
    found = check(small._sample_batch(), rows, moves_of(unrolls), 1)
    assert moves_of(unrolls[-2:]) <= found <= moves_of(unrolls[-6:])


def test_a_replay_that_does_not_fit_is_refused_with_the_figure(monkeypatch):
    frames = box_leaf("observation", (84, 84), "uint8", 4)
    spaces = Spaces((frames,), (choice_leaf("action", 2),))
    with pytest.raises(UsageError, match=r"takes 7,089,000\.0 GB, and [\d.,]+ [MG]B of memory"):
        make_trainer(spaces, {"name": "q", "replay": {"capacity": 10**12}})

    monkeypatch.setattr(memory, "available_bytes", lambda: 2 * 10**9)
    expected = "takes 709 MB, and 2.8 GB while it is saved, and 2.0 GB of memory is available"
    with pytest.raises(UsageError, match=re.escape(expected) + ".* under 70,531"):
        make_trainer(spaces, {"name": "q", "replay": {"save": True}})


@cases(
    ("replay", "model", "message"),
    {
        "too small": ({"capacity": 100, "warmup": 0}, {}, "capacity should be at least 576"),
        "recurrent": (True, {"recurrent": "gru"}, "cannot train a recurrent model"),
    },
)
def test_a_tiny_replay_and_a_recurrent_model_are_refused(replay, model, message):
    spaces = Spaces((box_leaf("observation", (1,)),), (choice_leaf("action", 2),))
    with pytest.raises(UsageError, match=message):
        make_trainer(spaces, {"name": "q", "replay": replay}, model)
