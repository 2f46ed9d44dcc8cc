"""Drawing batches of demonstrations, and the loss on them."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Leaf, LeafKind, Spaces, Spec
from rollcast_learner.demonstrations import pool
from rollcast_learner.demonstrations.cloning_loss import cloning_losses
from rollcast_learner.demonstrations.dataset import Demonstration
from rollcast_learner.models.actions import ActionDistribution, RawAction

FLOAT = np.dtype(np.float32)
SEEN = Leaf("observation", FLOAT, (1,), LeafKind.BOX, (-math.inf,), (math.inf,))
ACTED = Leaf("action", FLOAT, (1,), LeafKind.BOX, (0.0,), (200.0,))
SAMPLE = (Spec("extra/sample", FLOAT, (1,)),)


class Numbered:
    """Step t of episode e sees 1000 e + t, and takes the action t."""

    name, spaces = "numbered", Spaces((SEEN,), (ACTED,))

    def __init__(self, episodes, length):
        self.episodes, self.length, self.steps, self.reads = episodes, length, episodes * length, 0

    def read(self, index):
        self.reads += 1
        times = np.arange(self.length + 1.0)[:, None]
        return Demonstration(
            {"observation": 1000 * index + times, "action": times[:-1]}, times[1:, 0], True
        )


def pool_of(dataset, stack=0, state=()):
    contract = Contract(Spaces((replace(SEEN, stack=stack),), (ACTED,)), state, SAMPLE)
    return pool.DemonstrationPool(pool.list_episodes([dataset]), contract, torch.device("cpu"))


def assert_consistent(batch, length):
    seen = batch.rows.observation["observation"][..., 0]
    times = seen[0, :, -1] % 1000
    assert batch.valid.all() and (seen[1, :, -1] == seen[0, :, -1] + 1).all()
    assert (seen[0, :, 0] == seen[0, :, -1] - times.clamp(max=2)).all()
    torch.testing.assert_close(batch.rows.extras["extra/sample"][0, :, 0], times / 100 - 1)
    assert (batch.reward[0] == times + 1).all()
    assert (batch.terminated[0] == (times == length - 1)).all()
    return seen[0, :, -1].tolist()


def test_every_step_is_drawn_with_its_stack_and_its_scaled_action():
    held = pool_of(dataset := Numbered(3, 150), stack=3)
    assert len(set(assert_consistent(held.draw(10_000), 150))) == 450
    assert (held.streams, dataset.reads) == (False, 3)


def test_a_dataset_beyond_the_memory_is_streamed_whole(monkeypatch):
    monkeypatch.setattr(pool, "MAX_BYTES", 10_000)
    held = pool_of(dataset := Numbered(40, 150), stack=3)
    assert held.streams and dataset.reads < 5
    drawn = {seen for _ in range(400) for seen in assert_consistent(held.draw(256), 150)}
    assert len(drawn) > 0.99 * dataset.steps


def test_a_model_with_memory_gets_sequences_from_the_episodes_starts():
    batch = pool_of(Numbered(4, 10), state=(Spec("state/h", FLOAT, (2,)),)).draw(50)
    assert batch.valid.shape == (10, 5) and batch.valid.all() and batch.rows.first[0].all()
    assert (batch.rows.observation["observation"][:, 0, 0] % 1000).tolist() == [*range(11)]
    assert not batch.rows.state["state/h"].any()


def test_the_loss_is_a_smoothed_likelihood_of_the_allowed_choices():
    log_probs = torch.tensor([[[math.log(0.8), math.log(0.2), -1e9]]])
    mean, log_std = torch.tensor([[0.1]]), torch.zeros(1, requires_grad=True)
    policy, action = (
        ActionDistribution(log_probs, mean, log_std),
        RawAction(torch.tensor([[0]]), mean + 0.4),
    )
    loss = cloning_losses(policy, action, fit_std=True)
    choices = -0.95 * math.log(0.8) - 0.05 * (math.log(0.8) + math.log(0.2)) / 2
    assert loss.item() == pytest.approx(choices + 0.4**2 / (2 * 0.2**2))
    assert torch.autograd.grad(loss, log_std)[0].item() == pytest.approx(1 - 0.4**2 - 0.2**2)
    assert not cloning_losses(policy, action, fit_std=False).requires_grad
    assert cloning_losses(policy, RawAction(torch.tensor([[2]])), fit_std=False) < 0.1
