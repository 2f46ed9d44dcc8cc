"""From `env.step` in a real actor to the algorithm's batch: nothing lost, doubled or invented."""

import csv
from collections import defaultdict
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.algorithms.ppo import PPO
from toy_envs import Counter

ENVS = {
    "plain": {"id": "toy_envs:Counter"},
    "subprocess": {"id": "toy_envs:Counter", "vectorize": "subprocess"},
    "next step": {"id": "toy_envs:counters", "kwargs": {"mode": "NextStep"}},
    "same step": {"id": "toy_envs:counters", "kwargs": {"mode": "SameStep"}},
    "disabled": {"id": "toy_envs:counters", "kwargs": {"mode": "Disabled"}},
    "its own size": {"id": "toy_envs:forty_counters"},
}


@pytest.fixture
def batches(monkeypatch):
    """Every batch that PPO is given."""
    seen, update = [], PPO.update
    monkeypatch.setattr(
        PPO, "update", lambda self, *given: seen.append(given[0]) or update(self, *given)
    )
    return seen


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.parametrize("env", ENVS)
def test_each_transition_arrives_once_and_in_order(env, inference, batches):
    summary = rollcast.train(
        env=ENVS[env],
        algo={"unroll_length": 5, "batch_size": 100 if env == "its own size" else 20, "epochs": 1},
        actors=1 if env == "subprocess" else 2,
        envs=3,
        inference=inference,
        updates=150,
        flow={"credit_seconds": 1000},
    )

    steps = defaultdict(list)
    for batch in batches:
        observed, action = batch.rows.observation["observation"], batch.rows.action["action"]
        for column, t in batch.valid.T.nonzero().tolist():
            (seed, episode, step, _), after = observed[t : t + 2, column].tolist()
            assert after == [seed, episode, step + 1, action[t, column]]
            assert batch.reward[t, column] == step + 1
            last = step + 1 == Counter.length(seed, episode)
            assert batch.terminated[t, column] == (last and episode % 2 == 0)
            steps[seed].append((episode, step))
    for seed, seen in steps.items():
        due = [(e, t) for e in range(len(seen)) for t in range(Counter.length(seed, e))]
        assert seen == due[: len(seen)]
    assert len(steps) >= 3
    assert summary.steps == sum(map(len, steps.values()))
    assert summary.inference == inference

    with Path(summary.run_dir, "episodes.csv").open() as file:
        episodes = [(float(row["return"]), int(row["length"])) for row in csv.DictReader(file)]
    assert len(episodes) == summary.episodes
    assert set(episodes) == {(length * (length + 1) / 2, length) for length in range(1, 8)}


@pytest.mark.parametrize("inference", ["central", "local"])
def test_at_lag_0_the_data_is_on_policy(inference, monkeypatch):
    gaps, update = [], PPO.update

    def checked(self, batch, progress):
        recomputed = self.policy.predict(batch.rows).log_prob
        gap = recomputed - batch.rows.extras["extra/log_prob"]
        gaps.append(gap[batch.valid].abs().max().item())  # Unrolls of two lengths are padded.
        return update(self, batch, progress)

    monkeypatch.setattr(PPO, "update", checked)
    flow = {"max_lag": 0, "credit_seconds": 1000}
    rollcast.train(env="Pendulum-v1", inference=inference, actors=2, envs=8, updates=15, flow=flow)
    assert len(gaps) == 15
    assert max(gaps) < 1e-5
