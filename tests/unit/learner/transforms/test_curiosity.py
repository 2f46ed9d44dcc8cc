"""RND and ICM, and the reservoir that they learn from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import toy_envs
from rollcast_learner.buffers import reservoir
from rollcast_learner.core.batch import make_batch
from rollcast_learner.transforms import curiosity
from support.cases import cases
from support.harness import CPU, TrainerHarness

SHAPE = {"unroll_length": 8, "batch_size": 64}
REPLAY = {"replay": {"warmup": 0, "ratio": 0.05, "batch_size": 32}}
METHODS = pytest.mark.parametrize("method", ["rnd", "icm"])


class Alternating(toy_envs.Match):
    def observe(self):
        self.cue = self.t % 2
        return self.show()


def fresh_batch(harness):
    return make_batch(harness.unroll(), harness.contract, CPU)


@METHODS
def test_an_unseen_observation_earns_most_also_after_a_resume(method):
    first, second = (
        TrainerHarness(Alternating, SHAPE, seed=seed, curiosity=method) for seed in (0, 1)
    )
    before = first.train(1)["curiosity_bonus"]
    assert first.train(60)["curiosity_bonus"] < before
    second.trainer.set_state(first.trainer.get_state())
    second.trainer.set_data([data := first.trainer.get_data()], 0, 1)
    np.testing.assert_equal(second.trainer.get_data(), data)
    assert len(data["curiosity/observation"]) > 3000

    batch, transform = fresh_batch(second), getattr(second.algorithm, method)
    time, column = batch.valid.nonzero()[0].tolist()
    batch.rows.observation["observation"][time + 1, column] = 4
    bonus = transform.learn(batch, transform.features(batch.rows.flat_observation()))
    others = bonus[:, column + 1 :][batch.valid[:, column + 1 :]]
    assert bonus[time, column] > others.max() + 0.1


@METHODS
@cases(
    ("env", "algo", "model"),
    {
        "ppo on images": (toy_envs.MatchImage, {"epochs": 1}, {}),
        "impala with memory": (toy_envs.Recall, {"name": "impala"}, {"recurrent": "gru"}),
        "a3c on episodes": (toy_envs.Masked, {"name": "a3c", "whole_episodes": True}, {}),
        "nested spaces": (lambda: toy_envs.Cue("nested", "nested"), {"epochs": 1}, {}),
        "sarsa": (toy_envs.Match, {"name": "sarsa"}, {}),
        "dqn": (toy_envs.Match, {"name": "dqn", **REPLAY}, {}),
        "sac": (toy_envs.MatchQuantity, {"name": "sac", **REPLAY}, {}),
        "r2d2": (
            toy_envs.Match,
            {"name": "r2d2", "replay": REPLAY["replay"] | {"burn_in": 2, "sequence_length": 8}},
            {},
        ),
    },
)
def test_the_bonus_alone_moves_every_algorithm(method, env, algo, model):
    weights = []
    for weight in (0, 1):
        given = {"method": method, "weight": weight}
        harness = TrainerHarness(env, SHAPE | algo, model, curiosity=given, reward_weight=0)
        assert np.isfinite(list(harness.train(5).values())).all()
        weights.append(
            np.concatenate([w.ravel() for w in harness.algorithm.policy.copy_weights().values()])
        )
    assert np.isfinite(weights).all() and not np.array_equal(*weights)


def test_under_ppo_the_bonus_has_its_own_value_and_leaves_the_rewards_alone():
    given = {"weight": 0.5, "gamma": 0.5}
    harness = TrainerHarness(lambda: toy_envs.Constant(True, False), SHAPE, curiosity=given)
    rnd = harness.algorithm.rnd
    rnd.learn = lambda batch, inputs: torch.ones_like(batch.reward)
    for _ in range(150):
        batch = fresh_batch(harness)
        paid = harness.trainer.transform(batch, 0)
    assert torch.equal(paid.reward, batch.reward) and paid.extra_advantages[0].normalized
    # Five steps of six earn 1, and the value runs on across each episode's end.
    value = (
        rnd.critic(rnd.features(batch.rows.flat_observation())) / rnd.returns.scale
        + rnd.returns.shift
    )
    assert value.mean().item() == pytest.approx(5 / 6 / (1 - 0.5), abs=0.1)


@cases("scale", {"small": 1e-3, "large": 1e3})
def test_under_replay_the_bonus_is_in_the_units_of_the_rewards(scale):
    algo, given = SHAPE | {"name": "dqn", **REPLAY}, {"weight": 0.5}
    harness = TrainerHarness(lambda: toy_envs.Match(reward=scale), algo, curiosity=given)
    harness.train(3)
    harness.algorithm.rnd.learn = lambda batch, inputs: torch.ones_like(batch.reward)
    batch = replace(fresh_batch(harness), observed=True)
    added = (harness.trainer.transform(batch, 0).reward - batch.reward)[batch.valid]
    torch.testing.assert_close(
        added, torch.full_like(added, 0.5 * scale * 0.5**0.5), rtol=0.3, atol=0
    )


def test_the_weight_of_the_envs_reward_outlasts_ppos_normalisation():
    bonuses = []
    for weight in (1, 0.1):
        harness = TrainerHarness(toy_envs.Match, SHAPE, curiosity="rnd", reward_weight=weight)
        bonuses.append(
            harness.trainer.transform(fresh_batch(harness), 0).extra_advantages[0].values
        )
    torch.testing.assert_close(10 * bonuses[0], bonuses[1])


def test_a_bonus_of_another_shape_starts_afresh_on_a_resume():
    old, new = (TrainerHarness(toy_envs.Match, SHAPE, curiosity={"hidden": [n]}) for n in (8, 16))
    old.train(2)
    new.trainer.set_state(old.trainer.get_state())
    assert new.algorithm.optimizer.steps > 0 and new.algorithm.rnd.optimizer.steps == 0


@cases(
    ("window", "expected"),
    {"whole": (128, [1, 1, 2, 3, 1, 2]), "in parts": (3, [1, 1, 2, 1, 1, 2])},
)
def test_visits_are_counted_within_an_episode_and_a_column(window, expected, monkeypatch):
    monkeypatch.setattr(curiosity, "_WINDOW", window)
    places = torch.tensor([[0.0, 1, 0, 0, 0, 0], [0, 1, 2, 3, 4, 5]]).T
    first = torch.zeros(6, 2, dtype=torch.bool)
    first[4, 0] = True
    visits = curiosity.count_visits(places.reshape(-1, 1), first).view(6, 2)
    assert visits.T.round(decimals=3).tolist() == [expected, [1] * 6]


def test_the_reservoir_is_an_even_sample_of_the_whole_run(monkeypatch):
    monkeypatch.setattr(reservoir, "_MOST_ROWS", 1000)
    harness = TrainerHarness(toy_envs.Match, SHAPE)
    batch, kept = fresh_batch(harness), reservoir.Reservoir(harness.contract, CPU)
    assert not kept.draw(4).valid.any()
    for number in range(200):
        batch.rows.observation["observation"][:] = 100 * number + torch.arange(9.0)[:, None, None]
        kept.add(batch)
    before, after = kept.draw(5000).rows.observation["observation"]
    assert (after == before + 1).all()
    assert np.histogram(before, 4, (0, 20_000))[0] == pytest.approx([1250] * 4, rel=0.2)
