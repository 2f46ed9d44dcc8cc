"""Buffers that are written outside the package, in a trainer."""

from pathlib import Path

import numpy as np
import pytest
import torch

import rollcast
import toy_envs
from rollcast_learner.training.loop import train_on
from support.harness import TrainerHarness, make_trainer
from support.paths import EXAMPLES

PRIORITIZED = {
    "name": f"{EXAMPLES}/prioritized_replay.py:PrioritizedQ",
    "unroll_length": 4,
    "batch_size": 32,
    "sequences_per_batch": 8,
    "batches_per_update": 1,
}


def test_the_loss_is_weighted_and_the_errors_come_back_as_priorities(monkeypatch):
    algo = PRIORITIZED | {"gamma": 0, "lr": 0, "normalize_rewards": False}
    harness = TrainerHarness(toy_envs.Match, algo)
    buffer, policy, batches = harness.trainer.buffer, harness.algorithm.policy, []
    update = harness.algorithm.update
    monkeypatch.setattr(harness.algorithm, "update", lambda b, p: update(batches.append(b) or b, p))
    harness.train(5)
    buffer.priorities[:] = 1 + np.arange(40)
    loss, batch = harness.train(1)["value_loss"], batches[-1]

    values = policy.values(batch.rows, slice(None, -1)).of(policy.choices(batch.rows)).detach()
    errors = (values - batch.reward).abs() * batch.valid
    assert len(batch.weights.unique()) > 1
    assert loss == pytest.approx(float((errors.square() * batch.weights).sum() / batch.valid.sum()))
    np.testing.assert_allclose(buffer.priorities[batch.keys], errors.amax(0) + 1e-3, rtol=1e-5)


def test_statistics_see_each_row_once_however_often_it_is_replayed():
    harness = TrainerHarness(toy_envs.Match, PRIORITIZED | {"batches_per_update": 3})
    harness.train(5)
    assert harness.algorithm.optimizer.steps == 15
    assert harness.algorithm.policy.network.features.normalizer.count == 5 * 32


def test_a_recurrent_policy_learns_from_replayed_sequences():
    algo = PRIORITIZED | {"batches_per_update": 2, "gamma": 0.5, "lr": 0.01}
    harness = TrainerHarness(toy_envs.Recall, algo, {"recurrent": "gru", "recurrent_size": 16})
    harness.train(100)
    assert harness.greedy_return() > 9


def test_saved_sequences_are_shared_out_among_the_ranks():
    harness = TrainerHarness(toy_envs.Match, PRIORITIZED)
    harness.train(4)
    data, saved = harness.trainer.get_data(), harness.trainer.buffer
    for rank in range(2):
        trainer = make_trainer(harness.envs.spaces, PRIORITIZED)
        trainer.set_data([data], rank, 2)
        np.testing.assert_equal(trainer.buffer.priorities, saved.priorities[rank::2])
        batches = (
            b.to_batch(s)
            for b, s in (
                (trainer.buffer, trainer.buffer.sequences),
                (saved, saved.sequences[rank::2]),
            )
        )
        torch.testing.assert_close(*(batch.rows.observation for batch in batches))


def test_demonstrations_from_a_file_fill_the_built_in_replay():
    """The actors' only unroll has no transition, so all that is learned comes from the file."""
    cues, actions = np.random.default_rng(0).integers(2, size=(2, 201))
    rewards = (cues == actions)[:-1]
    np.savez("logged.npz", seen=cues[:, None] - 0.5, done=actions[:-1], rewards=rewards)
    Path("mine.py").write_text(
        "import numpy, rollcast\n"
        "class Taught(rollcast.Q):\n"
        "    def build_buffer(self, setup):\n"
        "        buffer, logged = super().build_buffer(setup), numpy.load('logged.npz')\n"
        "        arrays = {'observation': logged['seen'], 'action': logged['done']}\n"
        "        shown = rollcast.episode_unroll(setup.contract, arrays, logged['rewards'], True)\n"
        "        buffer.add([shown], 0)\n"
        "        return buffer\n"
    )
    replay = {"warmup": 0, "ratio": 0.5, "batch_size": 32}
    algo = {"name": "mine.py:Taught", "gamma": 0, "lr": 0.01, "replay": replay}
    harness = TrainerHarness(toy_envs.Match, algo)
    train_on(harness.trainer, [rollcast.Unroll.zeros(harness.contract, 1, 1)], 0)
    assert harness.algorithm.optimizer.steps == 100
    assert harness.greedy_return() == 10


def test_keys_need_an_algorithm_that_gives_priorities():
    Path("mine.py").write_text(
        "import rollcast\n"
        "class Keyed(rollcast.Buffer):\n"
        "    def add(self, unrolls, version):\n"
        "        self.unrolls = unrolls\n"
        "    def sample(self):\n"
        "        yield self.to_batch(self.unrolls, keys=self.unrolls[0].slots)\n"
        "class Mine(rollcast.A3C):\n"
        "    def build_buffer(self, setup):\n"
        "        return Keyed(setup)\n"
    )
    with pytest.raises(rollcast.UsageError, match=r"should set self\.priorities"):
        TrainerHarness(toy_envs.Match, {"name": "mine.py:Mine"}).train(1)
