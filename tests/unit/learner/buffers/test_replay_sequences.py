"""Replay for a policy with memory."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import toy_envs
from support.buffers import add_and_sample
from support.harness import TrainerHarness
from support.numbered_rows import moves_of, stamped
from support.replays import check_sequences, make_buffer
from support.strategies import randoms

SEQUENCES = {"memory": True, "sequence_length": 5, "burn_in": 2, "batch_size": 10_000}


@settings(max_examples=30)
@given(st.integers(1, 5), st.booleans(), st.sampled_from([0, 0.1]), st.booleans(), randoms)
def test_sequences_cross_unrolls_and_episodes_but_no_gap(length, sparse, loss, full, random):
    rows, unrolls = stamped(length, 3, sparse, random, steps=80)
    arrived = [unroll for unroll in unrolls if random.random() >= loss]
    buffer = make_buffer(length, capacity=100 if full else 2000, **SEQUENCES)
    if batch := next(add_and_sample(buffer, arrived), None):
        assert batch.valid.shape == (7, 2000) and batch.keys is None
        check_sequences(batch, rows, moves_of(arrived), burn_in=2)


def test_every_unroll_begins_a_sequence_once_enough_rows_have_followed():
    rows, unrolls = stamped(4, 3, False, np.random.default_rng(0))
    buffer = make_buffer(4, **SEQUENCES)
    assert not [*add_and_sample(buffer, unrolls[:1])]
    found = check_sequences(next(add_and_sample(buffer, unrolls[1:])), rows, moves_of(unrolls), 2)
    assert found == {n for each in unrolls[:-1] for n in each.observation["observation"][0]}


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("name", ["r2d2", "sac"])
def test_a_state_that_is_burnt_in_equals_the_state_that_was_played(name, kind):
    replay = {"warmup": 10**4, "burn_in": 8, "sequence_length": 4, "batch_size": 400}
    algo = {"name": name, "unroll_length": 4, "batch_size": 8, "replay": replay}
    model = {"recurrent": kind, "recurrent_size": 5, "feed_action_reward": True}
    harness, played = TrainerHarness(toy_envs.Match, algo, model), []
    policy = harness.algorithm.policy
    network = policy.backbone if name == "sac" else policy.network
    key = "state/memory_h" if name == "sac" else "state/policy_h"
    for _ in range(12):
        played.append(unroll := harness.unroll())
        harness.trainer.buffer.add([unroll], 0)
    # The state that an unroll began with, and the one that its actor had two unrolls later.
    after_burn_in = {
        early.state[key][column].tobytes(): late.state[key][column]
        for early, late in zip(played[1:], played[3:], strict=False)
        for column in range(2)
    }

    rows, advance, states = next(harness.trainer.buffer.draw(1)).rows, network.core._advance, []

    def watched(projected, state):
        states.append(state[key])
        return advance(projected, state)

    network.core._advance = watched
    with torch.no_grad():
        network.unroll(rows) if name == "sac" else policy.values_around_actions(rows)
    checked = [
        np.testing.assert_allclose(burnt_in, after_burn_in[stored.numpy().tobytes()], atol=1e-5)
        for stored, burnt_in in zip(rows.state[key], states[8], strict=True)
        if stored.any() and burnt_in.any()
    ]
    assert len(checked) > 50
