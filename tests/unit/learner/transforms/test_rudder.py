"""RUDDER: its arithmetic by hand, and that it finds the step which earned a late reward."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toy_envs
from rollcast_common.errors import UsageError
from rollcast_learner.transforms.rudder import redistribution
from rollcast_learner.transforms.rudder.lessons_buffer import EncodedEpisode, LessonsBuffer
from rollcast_learner.transforms.rudder.transform import REAL, REDISTRIBUTED
from support.buffers import add_and_sample
from support.harness import TrainerHarness, make_trainer
from support.paths import EXAMPLES
from support.strategies import randoms

Delayed = runpy.run_path(str(EXAMPLES / "delayed_env.py"))["Delayed"]
SHAPE = {"unroll_length": 11, "batch_size": 176}


def test_redistribution_and_its_quality_match_values_worked_out_by_hand():
    predictions = torch.tensor([[1.0, 2], [4, 3], [3, 99]])
    returns, lengths = torch.tensor([6.0, 2]), torch.tensor([3, 2])
    rewards = redistribution.redistribute(predictions, returns, lengths)
    assert rewards.T.tolist() == [[1 + 1, 3 + 1, -1 + 1], [2 - 0.5, 1 - 0.5, 0]]
    losses = redistribution.prediction_losses(predictions, returns, lengths, 0.5)
    assert losses.tolist() == pytest.approx([9 + 0.5 * (25 + 4 + 9) / 3, 1 + 0.5 * (0 + 1) / 2])
    errors = redistribution.relative_errors(torch.tensor([3.0, 3]), returns, torch.tensor(-16.0))
    assert errors.tolist() == pytest.approx([9 / 40, 1 / 8])
    assert redistribution.quality(errors, 0.2).tolist() == [0, 7 / 8]
    paid = ([3.0, 3, 3, 3], [0.0, 0, 0, 8], [1.0, -1], [0.0, 0])
    assert [redistribution.unevenness(torch.tensor(r)) for r in paid] == [0, 0.75, 1, 1]
    assert redistribution.relative_errors(*torch.zeros(3)) == 0


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), randoms)
def test_any_predictions_keep_each_episodes_return(lengths, random):
    predictions = torch.tensor(random.normal(size=(30, len(lengths))) * 100)
    returns = torch.tensor(random.normal(size=len(lengths)))
    rewards = redistribution.redistribute(predictions, returns, torch.tensor(lengths))
    torch.testing.assert_close(rewards.sum(0), returns)


@pytest.mark.parametrize("name", ["ppo", "impala"])
def test_advantages_are_mixed_by_weight_and_quality(name, monkeypatch):
    """Episodes earn 5 and are predicted as 1, 2, 4, 4, 4: an error of 1/25 at a mean of 0."""
    algo = {"name": name, "gamma": 0, "normalize_rewards": False, "unroll_length": 6}
    harness = TrainerHarness(
        toy_envs.Constant, algo | {"batch_size": 6, "rudder": {"weight": 0.25}}
    )
    algorithm, rudder = harness.algorithm, harness.algorithm.rudder
    torch.nn.init.zeros_(algorithm.policy.value_head.weight)
    predictions = torch.tensor([1.0, 2, 4, 4, 4])[:, None]
    monkeypatch.setattr(rudder.predictor, "forward", lambda *_: predictions)
    monkeypatch.setattr(rudder, "_learn", lambda _: None)
    monkeypatch.setattr(rudder.returns, "update", lambda *_: None)
    batch = next(add_and_sample(harness.trainer.buffer, [harness.unroll(), harness.unroll()], 0))
    predictions = predictions.expand(5, 2)

    def advantages():
        transformed, on_policy = harness.trainer.transform(batch, 0), torch.zeros_like(batch.reward)
        estimate = algorithm.estimate(transformed, algorithm.predict(batch.rows), on_policy)
        assert estimate.targets[:, 0].tolist() == batch.reward[:, 0].tolist()
        torch.testing.assert_close(estimate.weighted_advantages, estimate.advantages)
        return estimate.advantages[:, 0].tolist()

    rudder.optimizer.steps += 1
    assert advantages() == [1] * 5  # Rewards that come evenly stay where they are.
    late = [0, 0, 0, 0, 5]
    batch.reward[:] = torch.tensor(late)[:, None]
    traced = np.array([2.3875, 2.375, 2.35, 0.3, 0.2])  # Of the rewards 1.2, 1.2, 2.2, 0.2, 0.2.
    quality = (1 - 1 / 25) * (1 - 1 / 5)
    share = 0.25 * quality
    assert advantages() == pytest.approx((1 - share) * np.array(late) + share * traced)
    assert rudder.diagnostics() == pytest.approx({"rudder_error": 0.04, "rudder_quality": quality})
    rudder.optimizer.steps -= 1
    assert advantages() == late  # An untrained predictor counts for nothing, even if right.
    rudder.optimizer.steps += 1
    predictions = predictions / 2  # Now the error is 9/25, which is past the threshold.
    assert advantages() == late
    assert rudder.diagnostics()["rudder_quality"] == 0


def test_lessons_are_the_worst_predicted_until_they_are_old():
    def lesson(error):
        return EncodedEpisode(torch.zeros(2, 1), torch.zeros(1, 1), 0, error)

    torch.manual_seed(0)
    lessons = LessonsBuffer(3)
    lessons.add([lesson(error) for error in (2, 9, 1, 5)])
    lessons.add([lesson(3), lesson(0)])
    drawn = [lessons.sample(1)[0].error for _ in range(3000)]
    assert [drawn.count(error) / 500 for error in (3, 5, 9)] == pytest.approx([1, 2, 3], rel=0.1)
    for _ in range(99):
        lessons.add([])
    assert [kept.error for kept in lessons.episodes] == [3]


def test_the_prize_moves_to_the_decision_and_the_state_survives_a_resume():
    algo = SHAPE | {"lr": 0, "epochs": 1, "rudder": True}
    harness = TrainerHarness(partial(Delayed, length=10, noise=0), algo, {"hidden": [8]})
    diagnostics = harness.train(40)
    assert diagnostics["rudder_quality"] > 0.7
    assert diagnostics["rudder_error"] < 0.05
    data = harness.trainer.get_data()
    assert not data[REAL][:-1].any()
    assert data[REDISTRIBUTED].sum() == pytest.approx(data[REAL].sum(), abs=1e-4)

    resumed = make_trainer(harness.envs.spaces, algo, {"hidden": [8]}, seed=1)
    resumed.set_state(harness.trainer.get_state())
    resumed.set_data([data], 0, 1)
    assert len(resumed.algorithm.rudder.lessons.episodes) == 64
    np.testing.assert_equal(resumed.get_data(), data)
    batch = next(add_and_sample(harness.trainer.buffer, [harness.unroll() for _ in range(2)], 0))
    advice = [t.algorithm.rudder(batch, 0).extra_advantages[0] for t in (harness.trainer, resumed)]
    torch.testing.assert_close(*advice)

    cue = batch.rows.observation["observation"][0, :, :4].argmax(-1)
    right = batch.rows.action["action"][0] == cue % 2
    first = advice[0][0][0] - 0.5 * advice[0][0][1]  # Without the trace.
    coin = 0.5 * batch.rows.observation["observation"][1, :, -2]
    assert (first - coin)[right].mean() - (first - coin)[~right].mean() > 0.6

    halves = [make_trainer(harness.envs.spaces, algo, {"hidden": [8]}) for _ in range(2)]
    for rank, half in enumerate(halves):
        half.set_data([data], rank, 2)
    earned = [lesson.earned for half in halves for lesson in half.algorithm.rudder.lessons.episodes]
    assert sorted(earned) == sorted(data["lessons/facts"][:, 1])


def test_images_are_read_through_the_policys_encoder():
    algo = {"name": "impala", "unroll_length": 11, "batch_size": 22, "microbatches": 2}
    harness = TrainerHarness(toy_envs.MatchImage, algo | {"rudder": {"steps": 2}})
    assert np.isfinite(list(harness.train(3).values())).all()
    assert harness.algorithm.rudder.lessons.episodes[0].features.shape == (11, 512)


def test_a_custom_model_has_no_encoder_to_read_images_through(tmp_path):
    (tmp_path / "flat.py").write_text(
        "import rollcast, torch\n"
        "class Flat(rollcast.Model):\n"
        "    def __init__(self, *_):\n"
        "        super().__init__()\n"
        "        self.head = torch.nn.Linear(36 * 36, 3)\n"
        "    def forward(self, seen, state):\n"
        "        out = self.head(seen.flatten(1))\n"
        "        return out[:, 1:], out[:, 0], state\n"
    )
    with pytest.raises(UsageError, match=r"Give your network as model\.encoder"):
        TrainerHarness(toy_envs.MatchImage, {"rudder": True}, {"custom": "flat.py:Flat"})
