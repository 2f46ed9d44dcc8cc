"""A3C, the Q-learners, Sarsa and DDPG, against values that were worked out by hand."""

import dataclasses
import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import toy_envs
from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import FIRST, MID, PADDING, TERMINATED, TRUNCATED
from rollcast_common.errors import UsageError
from rollcast_learner.models.acting import example_inputs
from support.cases import cases
from support.harness import TrainerHarness
from support.strategies import box_leaf, choice_leaf
from support.tables import (
    ONLINE,
    TABLE,
    build,
    column,
    fill,
    learner,
    tabulate,
    two_episodes,
)


@cases(
    ("name", "settings", "ending", "targets"),
    {
        "q-truncated": ("q", {"double": False}, TRUNCATED, [1 + 40 / 2, 2 + 60 / 2, 3 + 40 / 2]),
        "q-terminated": ("q", {"double": False}, TERMINATED, [1 + 40 / 2, 2, 3 + 40 / 2]),
        "double q": ("q", {"double": True}, TRUNCATED, [1 + 30 / 2, 2 + 50 / 2, 3 + 30 / 2]),
        "nstep-truncated": (
            "nstep-q",
            {"double": False},
            TRUNCATED,
            [1 + 2 / 2 + 60 / 4, 2 + 60 / 2, 3 + 40 / 2],
        ),
        "nstep-terminated": ("nstep-q", {"double": False}, TERMINATED, [1 + 2 / 2, 2, 3 + 40 / 2]),
        "double nstep": (
            "nstep-q",
            {"double": True},
            TRUNCATED,
            [1 + 2 / 2 + 50 / 4, 2 + 50 / 2, 3 + 30 / 2],
        ),
        # The last action is not taken yet: it will be the greedy one, 0, or with ε = 0.2 any.
        "sarsa-truncated": (
            "sarsa",
            {},
            TRUNCATED,
            [1 + 30 / 2, 2 + 50 / 2, 3 + (0.9 * 30 + 0.1 * 40) / 2],
        ),
        "sarsa-terminated": (
            "sarsa",
            {},
            TERMINATED,
            [1 + 30 / 2, 2, 3 + (0.9 * 30 + 0.1 * 40) / 2],
        ),
    },
)
def test_the_update_of_action_values(name, settings, ending, targets):
    algorithm = learner(name, **settings)
    diagnostics = algorithm.update(two_episodes(algorithm, ending, epsilon=[0.2] * 4), 0)()
    errors = np.array([2, 4, 1]) - targets  # Q(0, 1), Q(1, 0) and Q(0, 0)
    assert diagnostics["value_loss"].item() == pytest.approx(np.mean(errors**2))
    # No gradient passes through a target, so the last state gets none.
    expected = [2 / 3 * (errors[0] + errors[2]), 2 / 3 * errors[1], 0]
    assert algorithm.policy.network.value_head.weight.grad[0].tolist() == pytest.approx(expected)


def test_sarsa_takes_the_action_that_was_taken_and_never_one_from_padding():
    sarsa = learner("sarsa")
    batch = column(sarsa, [FIRST, MID, MID, PADDING], [0, 1, 2, 0], [0, 1, 0], [0, 0, 0])
    targets = sarsa.targets(batch, batch.reward, batch.discounts(1.0))
    assert targets[batch.valid].tolist() == [40, 50]  # The greedy actions are 0 and 1.


@pytest.mark.parametrize("double", [False, True])
def test_a_forbidden_action_is_no_target_and_a_mask_of_zeros_does_no_harm(double):
    q = learner("q", dataclasses.replace(TABLE, masked=True), double=double)
    mask = [[1, 1], [1, 0], [0, 0], [1, 1], [0, 1]]
    batch = two_episodes(q, TRUNCATED, mask=mask)
    assert q.best_next_values(batch)[batch.valid].tolist() == [30, 50 if double else 60, 40]


def test_the_target_network_is_copied_at_the_first_step_and_then_every_so_many():
    q, copied = build("q", target_every=3), []
    tabulate(q.policy, ONLINE)
    for _ in range(7):
        before = q.policy.network.value_head.weight.clone()
        q.update(two_episodes(q, TRUNCATED), 0)
        copied.append(torch.equal(q.target.network.network.value_head.weight, before))
    assert copied == [True, False, False, True, False, False, True]


def test_each_env_has_its_own_epsilon_whichever_group_it_is_in():
    q = build("q", epsilon_over=0.5)
    assert q.exploration(range(3), 0).tolist() == [1, 1, 1]
    assert q.exploration(range(3), 0.25) == pytest.approx([0.55, 0.505, 0.75])
    final = q.exploration(range(100), 0.9)
    assert [np.mean(final == np.float32(e)) for e in (0.1, 0.01, 0.5)] == [0.4, 0.3, 0.3]
    assert q.exploration(range(37, 41), 1).tolist() == final[37:41].tolist()
    assert build("q", final_epsilon=0.25).exploration(range(2), 1).tolist() == [0.25, 0.25]


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_random_actions_are_as_frequent_as_epsilon_says_and_allowed(epsilon):
    actions = (choice_leaf("action/a", 4), choice_leaf("action/b", 2))
    policy = build("q", Spaces(TABLE.observation, actions, masked=True)).policy
    fill(policy.network.policy_head, torch.tensor([9.0, 1, 2, 0, -2, -1])[:, None].expand(6, 3))
    inputs = example_inputs(policy.contract, 20_000)
    inputs["mask"][:, 0], inputs["exploration"][:] = False, epsilon
    outputs = policy.act({name: torch.from_numpy(rows) for name, rows in inputs.items()})
    a, b = (np.bincount(outputs[leaf.name], minlength=4) / 20_000 for leaf in actions)
    assert a == pytest.approx([0, epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3], rel=0.08)
    assert b == pytest.approx([epsilon / 2, 1 - epsilon / 2, 0, 0], rel=0.08)


class Ledge(gym.Env):
    """Any first step leads to a ledge. There action 0 pays 1, and action 1 costs 1."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.there = False
        return 0, {}

    def step(self, action):
        there, self.there = self.there, True
        return 1, there * (1.0 - 2 * action), there, False, {}


@cases(
    ("algo", "value"),
    {
        "q": ({"name": "q"}, 0.9),
        "double q with replay": (
            {"name": "q", "replay": {"ratio": 1 / 128, "warmup": 0}, "double": True},
            0.9,
        ),
        # At ε = 0.5, a quarter of the steps on the ledge go wrong.
        "sarsa": ({"name": "sarsa"}, 0.9 * (0.75 - 0.25)),
    },
)
def test_q_learning_finds_the_greedy_policys_values_and_sarsa_the_exploring_ones(algo, value):
    algo = algo | {"gamma": 0.9, "initial_epsilon": 0.5, "final_epsilon": 0.5, "target_every": 5}
    harness = TrainerHarness(Ledge, algo | {"lr": {"start": 0.05, "end": 0}}, {"hidden": []})
    harness.train(150)
    rows = column(harness.algorithm, [FIRST, MID], [0, 1], [0], [0]).rows
    values = harness.algorithm.policy.values(rows, slice(None))
    table = (values.state[..., None, None] + values.advantages) / harness.algorithm.returns.scale
    assert table.flatten().tolist() == pytest.approx([value, value, 1, -1], abs=0.04)


@cases(("ending", "beyond"), {"truncated": (TRUNCATED, 8), "terminated": (TERMINATED, 0)})
def test_the_update_of_a3c(ending, beyond):
    a3c = build("a3c", entropy=0.1, value_weight=0.5)
    fill(a3c.policy.value_head, [[2.0, 4.0, 8.0]])
    fill(a3c.policy.policy_head, [[0.0, 0, 0], [math.log(3), 0, 0]])
    # However unlike the actors' policy was, nothing is weighted.
    diagnostics = a3c.update(two_episodes(a3c, ending, log_prob=[-9, 0, -9, 0]), 0)()

    advantages = np.array([1 + 2 / 2 + beyond / 4 - 2, 2 + beyond / 2 - 4, 3 + 4 / 2 - 2])
    skewed = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert {key: diagnostics[key].item() for key in ("policy_loss", "value_loss", "entropy")} == (
        pytest.approx(
            {
                "policy_loss": -np.mean(advantages * np.log([0.75, 0.5, 0.25])),
                "value_loss": np.mean(advantages**2),
                "entropy": (2 * skewed + math.log(2)) / 3,
            }
        )
    )
    # For action 1's logit in state 0: -A (taken - π), and the entropy's slope, -π (log π + H).
    slope = -(advantages[0] * 0.25 - advantages[2] * 0.75) + 2 * 0.1 * 0.75 * (
        math.log(0.75) + skewed
    )
    assert a3c.policy.policy_head.weight.grad[1, 0].item() == pytest.approx(slope / 3)
    expected = [-(advantages[0] + advantages[2]) / 3, -advantages[1] / 3, 0]
    assert a3c.policy.value_head.weight.grad[0].tolist() == pytest.approx(expected)


def linear_ddpg(**settings):
    """μ = tanh(s / 2) and Q = s + 2a, with targets μ⁻ = tanh(s) and Q⁻ = 3s + 4a.

    With twin critics, the first is 1 less.
    """
    action = dataclasses.replace(box_leaf("action", (1,)), low=(-2.0,), high=(2.0,))
    ddpg = build("ddpg", Spaces((box_leaf("observation", (1,)),), (action,)), **settings)
    for network, gain, weights in ((ddpg.policy, 0.5, [1, 2]), (ddpg.target.network, 1, [3, 4])):
        fill(network.actor[1], [[gain]])
        for index, head in enumerate(reversed(network.critics.heads)):
            fill(head[0], [weights], bias=-index)
    ddpg.target.count_step()
    return ddpg


def one_step(ddpg, ending=MID):
    return column(ddpg, [FIRST, ending], [1, 2], [0.5], [7], sample=[0.25])


@cases(
    ("ending", "target"),
    {"truncated": (TRUNCATED, 7 + (6 + 4 * math.tanh(2)) / 2), "terminated": (TERMINATED, 7)},
)
def test_the_update_of_ddpg(ending, target):
    ddpg = linear_ddpg(lr=0.1, tau=0.25)
    diagnostics = ddpg.update(one_step(ddpg, ending), 0)()
    assert diagnostics["value_loss"].item() == pytest.approx((1 + 2 * 0.25 - target) ** 2)
    # Adam's first step is the learning rate, uphill: Q is now 1.1 s + 2.1 a + 0.1.
    assert diagnostics["policy_loss"].item() == pytest.approx(-1.2 - 2.1 * math.tanh(0.5), 1e-4)
    slope = ddpg.policy.actor[1].weight.grad.item()
    assert slope == pytest.approx(-2.1 / math.cosh(0.5) ** 2, 1e-4)
    followed = ddpg.target.network
    assert followed.actor[1].weight.item() == pytest.approx(0.75 * 1 + 0.25 * 0.6, 1e-4)
    assert followed.critics.heads[0][0].weight[0].tolist() == pytest.approx(
        [0.75 * 3 + 0.25 * 1.1, 0.75 * 4 + 0.25 * 2.1], 1e-4
    )


@pytest.mark.parametrize("lower", [0, 1])
def test_td3_bootstraps_from_the_lower_critic_at_a_noisy_action(lower, monkeypatch):
    td3 = linear_ddpg(twin_critics=True, target_noise=0.2, target_noise_clip=0.5)
    for index, head in enumerate(td3.target.network.critics.heads):
        fill(head[0], [[3, 4]], bias=-(index == lower))
    for drawn, action in ((-1, math.tanh(2) - 0.2), (-9, math.tanh(2) - 0.5), (1, 1)):
        monkeypatch.setattr(torch, "randn_like", lambda a, drawn=drawn: torch.full_like(a, drawn))
        assert td3.targets(one_step(td3)).item() == pytest.approx(7 + (6 + 4 * action - 1) / 2)
    loss = td3.update(one_step(td3), 0)()["value_loss"]
    assert loss.item() == pytest.approx(((0.5 - 11.5) ** 2 + (1.5 - 11.5) ** 2) / 2)


def test_td3_delays_the_policy_and_the_targets():
    td3, moved = linear_ddpg(policy_delay=3), []
    parts = (td3.policy.critics.heads[0][0], td3.policy.actor[1], td3.target.network.actor[1])
    for _ in range(5):
        before = [part.weight.clone() for part in parts]
        td3.update(one_step(td3), 0)
        moved.append([not torch.equal(p.weight, b) for p, b in zip(parts, before, strict=True)])
    assert moved == [[True, late, late] for late in (False, True, False, False, True)]


@cases(("noise", "kept"), {"ou": ("ou", 0.85), "gaussian": ("gaussian", 0)})
def test_each_envs_noise_fades_as_theta_says_and_starts_anew_with_each_episode(noise, kept):
    algo = {"name": "ddpg", "noise": noise, "noise_scale": 0.1, "unroll_length": 22}
    harness = TrainerHarness(toy_envs.MatchQuantity, algo | {"batch_size": 22 * 500})
    fill(harness.algorithm.policy.actor[1], 0.0)
    unroll = harness.unroll()
    samples = unroll.extras["extra/sample"][..., 0]
    assert unroll.action["action"][..., 0] == pytest.approx(150 + 50 * samples)
    fresh = samples[1:10] - kept * samples[:9]
    assert fresh.std() == pytest.approx(0.1, rel=0.05)
    assert abs(np.corrcoef(fresh.ravel(), samples[:9].ravel())[0, 1]) < 0.05
    assert unroll.kind[11, 0] == FIRST
    assert samples[11].std() == pytest.approx(0.1, rel=0.1)


@cases(
    ("name", "space", "fitting"),
    {
        "q continuous": ("q", "far", "ppo, impala, a3c, ddpg, td3, sac"),
        "sarsa nested": ("sarsa", "nested", "ppo, impala, a3c, sac"),
        "ddpg discrete": (
            "ddpg",
            "discrete",
            "ppo, impala, a3c, q, nstep-q, sarsa, dqn, r2d2, sac",
        ),
        "ddpg unbounded": ("ddpg", "half open", "ppo, impala, a3c"),
    },
)
def test_an_algorithm_that_does_not_fit_names_those_that_do(name, space, fitting):
    with pytest.raises(UsageError, match=rf"^{name} needs .* These algorithms fit: {fitting}\.$"):
        TrainerHarness(lambda: toy_envs.Cue(action=space), {"name": name})
