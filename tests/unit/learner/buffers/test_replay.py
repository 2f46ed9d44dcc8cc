"""Replay, against a plain record of all that each slot saw and did."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import toy_envs
from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import MID
from rollcast_common.data.unrolls import Unroll
from rollcast_common.errors import UsageError
from rollcast_learner.buffers import replay
from rollcast_learner.buffers.replay_storage import ReplayStorage
from rollcast_learner.core import memory
from rollcast_learner.training.loop import train_on
from support.buffers import add_and_sample
from support.harness import TrainerHarness, make_trainer
from support.numbered_rows import CONTRACT, moves_of, stamped
from support.replays import check_transitions, make_buffer
from support.strategies import box_leaf, choice_leaf, randoms


@settings(max_examples=40)
@given(st.integers(1, 5), st.booleans(), st.integers(1, 4), st.sampled_from([0, 0.3]), randoms)
def test_transitions_cross_unrolls_but_no_gap_and_no_episodes_end(
    length, sparse, n_step, loss, random
):
    rows, unrolls = stamped(length, 3, sparse, random, steps=30)
    arrived = [unroll for unroll in unrolls if random.random() >= loss]
    if stored := moves_of(arrived):
        batch = next(add_and_sample(make_buffer(length, n_step=n_step, capacity=1000), arrived, 0))
        assert check_transitions(batch, rows, stored, n_step) == stored


@settings(max_examples=25)
@given(st.integers(1, 5), st.booleans(), randoms)
def test_a_full_replay_forgets_the_oldest_and_mixes_up_no_frames(length, sparse, random):
    rows, unrolls = stamped(length, 3, sparse, random, steps=120)
    buffer = make_buffer(length, n_step=2, capacity=60)
    found = check_transitions(next(add_and_sample(buffer, unrolls, 0)), rows, moves_of(unrolls), 2)
    assert moves_of(unrolls[-1:]) <= found
    assert not moves_of(unrolls[:1]) & found
    assert len(found) <= buffer.diagnostics()["replay_steps"] < 60


def test_each_frame_is_stored_once_and_each_transition_is_drawn_as_often():
    _, unrolls = stamped(2, 3, False, np.random.default_rng(0))
    storage = ReplayStorage(CONTRACT, 1000)
    for unroll in unrolls:
        storage.add(unroll)
    frames = storage.get_rows(np.arange(storage.added))["observation"]
    assert sorted(frames.tolist()) == list(range(1, len(frames) + 1))
    counts = np.unique(storage.sample(100_000, np.random.default_rng(0)), return_counts=True)[1]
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
    drawn = storage.transitions(storage.sample(1, np.random.default_rng(0)), 1, 1.0)
    assert [drawn[leaf.name][:, 0].tolist() for leaf in leaves] == [
        [8, 9],
        [[8], [9]],
        [[7, 8], [8, 9]],
        [[6, 7, 8], [7, 8, 9]],
    ]


@pytest.mark.parametrize("envs", [1, 7])
def test_gradient_steps_follow_the_steps_collected_after_the_warm_up(envs):
    algo = {"name": "q", "unroll_length": 3, "batch_size": 3 * envs}
    algo["replay"] = {"ratio": 0.15, "warmup": 50, "batch_size": 4}
    harness, steps, counted = TrainerHarness(toy_envs.Match, algo), 0, 0
    while steps < 200:
        train_on(harness.trainer, [harness.unroll()], 0)
        steps += (fresh := harness.trainer.batch_stats.steps)
        counted += fresh * (steps >= 50)
        assert harness.algorithm.optimizer.steps == int(0.15 * counted)
    assert harness.trainer.diagnostics()["replay_steps"] == steps
    normalizer = harness.algorithm.policy.network.features.normalizer
    assert normalizer.count == harness.trainer.updates * 3 * envs


@pytest.mark.parametrize("priority_exponent", [0, 1])
def test_batches_that_a_thread_gathers_are_true_and_the_same_each_time(
    priority_exponent, monkeypatch
):
    monkeypatch.setattr(replay, "_CHUNK_BYTES", 10_000)
    rows, unrolls = stamped(2, 3, False, np.random.default_rng(0))
    runs = []
    for _ in range(2):
        buffer = make_buffer(batch_size=10, priority_exponent=priority_exponent, ratio=0.5)
        batches = add_and_sample(buffer, unrolls)
        runs.append([check_transitions(batch, rows, moves_of(unrolls), 1) for batch in batches])
    assert runs[0] == runs[1]
    assert len(runs[0]) == len(set(map(frozenset, runs[0]))) == len(moves_of(unrolls)) // 2


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_rows_on_a_device_are_the_same_as_on_the_host(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    _, unrolls = stamped(3, 3, True, np.random.default_rng(0))
    results = []
    for place in (None, torch.device(device)):
        storage, copy = (ReplayStorage(CONTRACT, 100, True, place) for _ in range(2))
        for unroll in unrolls:
            storage.add(unroll)
        rows = storage.sample(12, np.random.default_rng(0)).reshape(3, 4)
        copy.restore(
            [storage.get_rows(np.arange(storage.oldest, storage.added))],
            storage.oldest,
            storage.added,
        )
        drawn = storage.transitions(rows, 2, 0.5), copy.sequences(rows - storage.oldest, 2)
        results.append([{k: torch.as_tensor(v).cpu() for k, v in each.items()} for each in drawn])
    torch.testing.assert_close(*results)


def test_an_unroll_that_is_larger_than_the_replay_leaves_its_last_columns():
    rows, unrolls = stamped(4, 30, False, np.random.default_rng(0), steps=10)
    batch = next(add_and_sample(make_buffer(4, capacity=60), unrolls))
    assert 20 < len(check_transitions(batch, rows, moves_of(unrolls), 1)) < 60


ATARI = Spaces((box_leaf("observation", (84, 84), "uint8", 4),), (choice_leaf("action", 2),))


def test_a_replay_that_does_not_fit_is_refused_with_the_figure():
    with pytest.raises(UsageError, match=r"takes 7,089,000\.0 GB, and [\d.,]+ [MG]B of memory"):
        make_trainer(ATARI, {"name": "q", "replay": {"capacity": 10**12}})


def test_a_capacity_that_was_left_out_is_lowered_to_fit(monkeypatch, caplog):
    monkeypatch.setattr(memory, "available_bytes", lambda: 5 * 10**8)
    with caplog.at_level("INFO", "rollcast"):
        make_trainer(ATARI, "dqn")
    assert "The replay has room for 28,212 rows in 200 MB." in caplog.messages


def test_a_tiny_replay_is_refused():
    spaces = Spaces((box_leaf("observation", (1,)),), (choice_leaf("action", 2),))
    with pytest.raises(UsageError, match="capacity should be at least 576"):
        make_trainer(spaces, {"name": "q", "replay": {"capacity": 100, "warmup": 0}})
