"""SAC, TD3, DQN and R2D2, against values that were worked out by hand."""

import dataclasses
import math

import numpy as np
import pytest
import torch

from rollcast_common.data.spaces import Spaces
from rollcast_common.data.steps import FIRST, MID, TERMINATED, TRUNCATED
from rollcast_learner.models.critics import CriticEnsemble
from rollcast_learner.serving.policy import FleetPlaces
from support.cases import cases
from support.strategies import box_leaf, choice_leaf
from support.tables import TABLE, build, column, fill, learner, two_episodes

BOUNDED = dataclasses.replace(box_leaf("action", (1,)), low=(-1.0,), high=(1.0,))


def rescaled(x):
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 1e-3 * x


def unscaled(y):
    return np.sign(y) * (((np.sqrt(1 + 4e-3 * (np.abs(y) + 1.001)) - 1) / 2e-3) ** 2 - 1)


@cases(
    ("n_step", "ending", "targets"),
    {
        "one step": (1, TRUNCATED, lambda q: [1 + q(30) / 2, 2 + q(50) / 2, 3 + q(30) / 2]),
        "two": (2, TRUNCATED, lambda q: [1 + 2 / 2 + q(50) / 4, 2 + q(50) / 2, 3 + q(30) / 2]),
        "terminated": (5, TERMINATED, lambda q: [1 + 2 / 2, 2, 3 + q(30) / 2]),
    },
)
@pytest.mark.parametrize("name", ["dqn", "r2d2"])
def test_the_loss_and_priorities_of_double_q_learning(name, n_step, ending, targets):
    algorithm = learner(name, replay={"n_step": n_step})
    batch = two_episodes(algorithm, ending)
    batch = dataclasses.replace(batch, keys=np.zeros(1), weights=torch.tensor([0.25]))
    diagnostics = algorithm.update(batch, 0)()
    targets = np.array(targets(float)) if name == "dqn" else rescaled(np.array(targets(unscaled)))
    errors = np.array([2, 4, 1]) - targets  # Q(0, 1), Q(1, 0) and Q(0, 0)
    assert diagnostics["value_loss"].item() == pytest.approx(0.25 * np.mean(errors**2), rel=1e-4)
    assert algorithm.priorities[:, 0].tolist() == pytest.approx(np.insert(abs(errors), 2, 0), 1e-4)


def test_n_step_returns_stop_after_n_rewards():
    dqn = learner("dqn", replay={"n_step": 2})
    batch = column(dqn, [FIRST, MID, MID, MID], [0, 1, 2, 0], [0, 0, 0], [1, 2, 3])
    errors = np.array([1, 4, 5]) - [1 + 2 / 2 + 50 / 4, 2 + 3 / 2 + 20 / 4, 3 + 20 / 2]
    assert dqn.update(batch, 0)()["value_loss"].item() == pytest.approx(np.mean(errors**2))


def test_rescaling_is_undone_for_small_and_large_values():
    r2d2, values = build("r2d2"), torch.tensor([0, 1e-6, -1e-3, 0.5, -30, 1e6])
    np.testing.assert_allclose(r2d2.to_outputs(values), rescaled(values.double().numpy()), 1e-5)
    np.testing.assert_allclose(r2d2.to_values(r2d2.to_outputs(values)), values, 1e-5)


def test_the_ladder_of_epsilon_spans_the_envs_that_are_there():
    r2d2, fleet = build("r2d2", highest_epsilon=0.4, lowest_epsilon=0.4**8), FleetPlaces()

    def powers(slots):
        epsilon = r2d2.exploration_in_fleet(slots, fleet.of(slots), 0)
        return pytest.approx(np.log(epsilon) / math.log(0.4), abs=1e-5)

    fleet.add(first := range(4))
    assert powers(first) == [0] * 4  # Nothing has been learned yet.
    r2d2.target.count_step()
    assert powers(first) == [1, 1 + 7 / 3, 1 + 14 / 3, 8]
    fleet.add(third := range(50, 52))
    fleet.add(second := range(10, 12))
    assert [powers(each) for each in (first, second, third)] == [[1, 2, 3, 4], [5, 6], [7, 8]]
    fleet.remove(first)
    fleet.remove(second)
    assert powers(third) == [1, 8]


@torch.no_grad()
def soft_learner(spaces, actor, critics, targets, **settings):
    """Each table has a row for each input, and the critics have one table each."""
    sac = build("sac", spaces, initial_temperature=0.1, policy_delay=1, pessimism=1, **settings)
    fill(sac.policy.actor[0], torch.tensor(actor).T)
    for ensemble, tables in ((sac.policy.critics, critics), (sac.target.network, targets)):
        ensemble.weights[0].copy_(torch.tensor(tables))
    sac.target.count_step()
    return sac


def losses_at_rest(sac, batch):
    """At a learning rate of 0, the policy's loss is that under the critics as they were given."""
    sac.config = sac.config.model_copy(update={"lr": type(sac.config.lr)(start=0, end=0)})
    return {name: float(torch.as_tensor(x).detach()) for name, x in sac.update(batch, 0)().items()}


ONE_STEP = {"replay": {"n_step": 1}}


@pytest.mark.parametrize("masked", [False, True])
def test_the_losses_of_discrete_sac(masked):
    # In state 0 the two actions are as likely, and in state 1 they have 1/4 and 3/4.
    actor = [[0, 0], [0, math.log(3)], [0, 0]]
    critics = [[[0, 1, 2], [0, 0, 0], [0, 0, 0]], [[1, 2, 5], [0, 0, 0], [0, 0, 0]]]
    targets = [[[0, 0, 0], [0, 8, 4], [0, 0, 0]], [[0, 0, 0], [2, 2, 6], [0, 0, 0]]]
    spaces = dataclasses.replace(TABLE, masked=masked)
    sac = soft_learner(spaces, actor, critics, targets, discrete_entropy=0.5, **ONE_STEP)
    batch = column(sac, [FIRST, MID], [0, 1], [1], [3], mask=[[1, 1], [1, 0]] if masked else None)
    metrics = losses_at_rest(sac, batch)

    surplus = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75)) - 0.5 * math.log(2)
    after = (
        min(8, 2 + 2) if masked else min(8 / 4 + 4 * 3 / 4, 2 + 2 / 4 + 6 * 3 / 4) + 0.1 * surplus
    )
    target = 3 + after / 2
    assert metrics["value_loss"] == pytest.approx(((2 - target) ** 2 + (6 - target) ** 2) / 2)
    assert metrics["entropy"] == pytest.approx(math.log(2))
    assert metrics["policy_loss"] == pytest.approx(-((1.5 + 4.5) / 2 + 0.1 * math.log(2) / 2))
    assert sac.policy.temperature["log"].grad.item() == pytest.approx(math.log(2) / 2)
    # The logit of action 1 is pushed up by p (Q - V), where the critics' mean Q is 2 and 4.
    assert sac.policy.actor[0].weight.grad[:, 0].tolist() == pytest.approx([0.5, -0.5])


@pytest.mark.parametrize("ending", [TERMINATED, TRUNCATED])
def test_the_losses_of_continuous_sac(ending, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    spaces = Spaces(TABLE.observation, (BOUNDED,))
    # The means are 0.2 and -0.4, and the log deviation is -2. A critic's last row is for a.
    actor = [[0.2, -1.3], [-0.4, -1.3], [0, 0]]
    critics = [[[1], [0], [0], [2]], [[3], [0], [0], [4]]]
    targets = [[[0], [5], [0], [1]], [[0], [6], [0], [10]]]
    sac = soft_learner(spaces, actor, critics, targets, continuous_entropy=-1, **ONE_STEP)
    metrics = losses_at_rest(sac, column(sac, [FIRST, ending], [0, 1], [0.5], [3], sample=[0.5]))

    now, then = (math.tanh(mean + math.exp(-2)) for mean in (0.2, -0.4))
    entropy, later = (
        -2 + math.log(math.tau * math.e) / 2 + math.log(1 - a**2) for a in (now, then)
    )
    target = 3 + (min(5 + then, 6 + 10 * then) + 0.1 * (later + 1)) / 2 * (ending == TRUNCATED)
    assert metrics["value_loss"] == pytest.approx(((2 - target) ** 2 + (5 - target) ** 2) / 2, 1e-5)
    assert metrics["entropy"] == pytest.approx(entropy, 1e-5)
    assert metrics["policy_loss"] == pytest.approx(-(2 + 3 * now + 0.1 * (entropy + 1)), 1e-5)
    assert sac.policy.temperature["log"].grad.item() == pytest.approx(entropy + 1, 1e-5)
    slope = 3 * (1 - now**2) - 0.1 * 2 * now
    assert sac.policy.actor[0].weight.grad[0, 0].item() == pytest.approx(-slope, 1e-5)


def test_a_hybrid_actions_value_under_a_policy_is_the_mean_over_its_choices():
    actions = choice_leaf("action/a", 2), choice_leaf("action/b", 3), box_leaf("action/c", (2,))
    head = build("ppo", Spaces(TABLE.observation, actions)).policy.actions
    critics, hidden, continuous = CriticEnsemble(4, head, [8]), torch.randn(1, 4), torch.rand(1, 2)
    chances = torch.tensor([[[0.3, 0.7, 0], [0.2, 0.3, 0.5]]])
    expected = sum(
        chances[0, 0, a]
        * chances[0, 1, b]
        * critics(hidden, continuous, torch.eye(3)[None, [a, b]])
        for a in range(2)
        for b in range(3)
    )
    torch.testing.assert_close(critics(hidden, continuous, chances), expected)


@pytest.mark.parametrize(("ending", "pessimism"), [(TRUNCATED, 0), (TERMINATED, 1)])
def test_sac_takes_the_lower_critic_only_once_an_episode_has_terminated(ending, pessimism):
    sac = build("sac", normalize_rewards=False, gamma=0.5, initial_temperature=1e-9)
    sac.observe(two_episodes(sac, ending))
    for weight, bias in zip(sac.target.network.weights, sac.target.network.biases, strict=True):
        weight.zero_()
        bias.zero_()
    bias[:, 0, 0] = torch.tensor([2.0, 6.0])
    batch = two_episodes(sac, TRUNCATED)
    sac.observe(batch)
    target = sac.targets(batch, sac.policy.backbone.unroll(batch.rows)[1])
    assert (target - batch.reward)[0, 0].item() == pytest.approx(0.5 * (2 if pessimism else 4))


def test_sacs_policy_and_targets_move_at_every_second_step():
    sac, moved = build("sac", policy_delay=2, tau=0.25, lr=0.1), []
    sac.update(two_episodes(sac, TRUNCATED), 0)
    for _ in range(3):
        actor, target = sac.policy.actor[0].weight.clone(), sac.target.network.weights[0].clone()
        sac.update(two_episodes(sac, TRUNCATED), 0)
        moved.append(not torch.equal(actor, sac.policy.actor[0].weight))
        expected = target.lerp(sac.policy.critics.weights[0], 0.25 * moved[-1])
        torch.testing.assert_close(sac.target.network.weights[0], expected)
    assert moved == [True, False, True]


def test_td3_is_ddpg_with_its_three_changes_and_explores_widely_until_it_learns():
    spaces = Spaces(TABLE.observation, (BOUNDED,))
    td3 = build("td3", spaces)
    config = td3.config
    assert (len(td3.policy.critics.heads), config.policy_delay, config.target_noise) == (2, 2, 0.2)
    assert td3.exploration(range(2), 0).tolist() == [1, 1]
    td3.target.count_step()
    assert td3.exploration(range(2), 0) == pytest.approx([config.noise_scale.start] * 2)
