"""Whole-episode batches, against a plain record of all that each slot saw and did."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import toy_envs
from rollcast_common.data.steps import FIRST, TERMINATED
from rollcast_learner.buffers.episodes import EpisodeBuffer, WholeEpisodes
from support.buffers import add_and_sample, setup_for
from support.harness import TrainerHarness
from support.numbered_rows import CONTRACT, moves_of, stamped
from support.strategies import randoms


@settings(max_examples=60)
@given(st.integers(1, 5), st.booleans(), st.sampled_from([3, 99]), st.booleans(), randoms)
def test_every_step_comes_once_and_only_whole_episodes_are_listed(
    length, sparse, bound, lossy, random
):
    rows, unrolls = stamped(length, 3, sparse, random)
    arrived = [unroll for unroll in unrolls if not lossy or random.random() > 0.2]
    record = {row["number"]: row for each in rows.values() for row in each}
    buffer, trained, listed = EpisodeBuffer(setup_for(CONTRACT), WholeEpisodes(bound), 1), [], []
    for batch in (batch for unroll in arrived for batch in add_and_sample(buffer, [unroll], 0)):
        stacks = batch.rows.observation["observation"]
        numbers = stacks[..., -1]
        assert len(batch.valid) < bound + length
        for t, column in batch.valid.nonzero().tolist():
            now, then = (record[numbers[at, column].item()] for at in (t, t + 1))
            assert then["history"] == [*now["history"], then["number"]]
            assert stacks[t : t + 2, column].tolist() == [now["stack"], then["stack"]]
            assert batch.rows.action["action"][t, column] == -now["number"]
            assert batch.rows.mask[t, column].tolist() == [bool(now["number"] % k) for k in (2, 3)]
            assert batch.reward[t, column] == then["number"] / 2
            assert batch.terminated[t, column] == (then["kind"] == TERMINATED)
            if t == 0 or not batch.valid[t - 1, column]:
                state = batch.rows.state["state/sum"][column]
                assert now["kind"] == FIRST or (t == 0 and state == now["state"])
            trained.append(now["number"])
        listed += [numbers[start : stop + 1, c].tolist() for c, start, stop in batch.episodes]

    sent = moves_of(arrived)
    waiting = sum(episode.steps for episode in buffer._open.values())
    assert len(trained) == len(set(trained)) == len(sent) - waiting
    ended = [row["history"] for row in record.values() if row["kind"] >= TERMINATED]
    whole = [history for history in ended if set(history[:-1]) <= sent]
    assert all(history in whole for history in listed)
    assert all(history in listed for history in whole if len(history) - 1 <= bound)


def test_the_episode_of_a_slot_that_has_left_is_trained_on_as_a_part():
    harness = TrainerHarness(toy_envs.Endless, {"name": "a3c", "whole_episodes": True})
    buffer = harness.trainer.buffer
    assert not list(add_and_sample(buffer, [harness.unroll()], 0)) and len(buffer._open) == 16
    (batch,) = add_and_sample(buffer, [], 1000)
    assert batch.valid.any() and not batch.episodes and not buffer._open


def test_an_endless_episode_is_trained_on_in_parts_with_one_warning(caplog):
    harness = TrainerHarness(
        toy_envs.Endless, {"name": "a3c", "whole_episodes": True, "max_episode_length": 32}
    )
    assert harness.train(4)["whole_share"] == 0
    assert harness.algorithm.optimizer.steps == 4
    assert harness.algorithm.policy.features.normalizer.count == 4 * 256
    assert caplog.text.count("longer than 32 steps") == 1


@pytest.mark.parametrize("bound", [4, 100])
def test_a_recurrent_policy_recomputes_the_actors_log_probabilities(bound):
    algo = {"unroll_length": 3, "batch_size": 12, "whole_episodes": True}
    model = {"recurrent": "lstm", "feed_action_reward": True}
    harness = TrainerHarness(toy_envs.Counter, algo | {"max_episode_length": bound}, model)
    torch.nn.init.normal_(harness.algorithm.policy.policy_head.weight)
    batches = list(add_and_sample(harness.trainer.buffer, [harness.unroll() for _ in range(20)], 0))
    assert any(not batch.rows.first[0].all() for batch in batches) == (bound == 4)
    for batch in batches:
        ours, theirs = (
            harness.algorithm.predict(batch.rows).log_prob,
            batch.rows.extras["extra/log_prob"],
        )
        torch.testing.assert_close(ours[batch.valid], theirs[batch.valid], atol=1e-5, rtol=0)
    assert np.mean([batch.valid.float().mean() for batch in batches]) > 0.5
