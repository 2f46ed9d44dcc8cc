"""Critics that see more than the policy: a privileged state, an env's `state()`, or the team."""

import numpy as np
import onnxruntime
import pytest
import torch

import rollcast
from rollcast_common.data.critic_leaves import PRESENT
from rollcast_learner.app.trained import load_trained
from rollcast_learner.models.acting import example_inputs
from rollcast_learner.models.team_critic import TeamEncoder
from support.cases import cases
from support.paths import EXAMPLES

ALGO = {"unroll_length": 8, "batch_size": 128, "epochs": 2}
RUN = {"algo": ALGO, "actors": 1, "envs": 8, "seed": 0, "metrics_port": 0, "run_dir": "run"}
ESCAPE = f"{EXAMPLES}/escape_env.py:Escape"


def exported_inputs():
    rollcast.load_policy("run").export("policy.onnx")
    return [entry.name for entry in onnxruntime.InferenceSession("policy.onnx").get_inputs()]


def inputs_of(module):
    return {name: torch.tensor(x) for name, x in example_inputs(module.contract, 5).items()}


@pytest.mark.parametrize("recurrent", [None, "lstm"])
def test_a_privileged_key_reaches_the_critic_and_not_the_export(recurrent):
    model = {"critic_only": "state", "recurrent": recurrent}
    rollcast.train(RUN, env=f"{EXAMPLES}/privileged_env.py:NoisyCartPole", model=model, updates=3)
    assert [name for name in exported_inputs() if "observation" in name] == ["observation/sensors"]
    assert rollcast.load_policy("run")({"sensors": np.zeros(4)}) in (0, 1)
    module = load_trained("run", None)["default"].module
    inputs = inputs_of(module)
    other = inputs | {"observation/state": inputs["observation/state"] + 0.1}
    assert not torch.allclose(module.critic(inputs), module.critic(other))
    assert torch.equal(module.step(inputs)[0], module.step(other)[0])


def test_mappo_trains_on_the_envs_state_and_plays_a_run_that_had_none():
    rollcast.train(RUN | {"run_dir": "plain"}, env="toy_games:Higher", updates=1)
    model = {"critic_only": ["state"]}
    rollcast.train(RUN, env="toy_games:Higher", model=model, self_play=True, updates=8)
    assert exported_inputs() == ["observation"]
    assert rollcast.load_policy("run")(np.ones(1)) == 2
    for run, opponent in (("run", "plain"), ("plain", "run")):
        match = rollcast.evaluate(run, 4, opponent=opponent)
        assert match.wins + match.draws + match.losses == 4


@cases(
    ("settings", "message"),
    {
        "dqn": (
            {"algo": "dqn", "model": {"critic_only": "state"}},
            "dqn does not take model.critic_only",
        ),
        "unknown-key": ({"model": {"critic_only": "stat"}}, "no key 'stat' for the critic"),
        "all-keys": (
            {"model": {"critic_only": ["state", "sensors"]}},
            "Leave a key for the policy",
        ),
        "poca-alone": ({"algo": "poca"}, "poca needs several agents"),
    },
)
def test_a_critic_that_cannot_be_built_is_refused(settings, message):
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(RUN | settings, env=f"{EXAMPLES}/privileged_env.py:NoisyCartPole")


def test_pocas_critic_ignores_order_and_absent_members_and_the_run_resumes():
    rollcast.train(RUN | {"algo": ALGO | {"name": "poca", "minibatches": 2}}, env=ESCAPE, updates=2)
    assert rollcast.train(run_dir="run", resume=True, updates=3).updates == 3
    assert exported_inputs() == ["observation"]
    module = load_trained("run", None)["default"].module
    baseline = TeamEncoder(module.contract.spaces, module.critic.features, with_actions=True)
    inputs = inputs_of(module) | {PRESENT: torch.tensor([[True, True, False]] * 5)}
    team = [name for name in inputs if name.startswith("critic/team/")]
    swapped = inputs | {name: inputs[name].flip(1) for name in team}
    swapped[PRESENT] = torch.tensor([[True, False, True]] * 5)
    filled = inputs | {name: inputs[name][:, [0, 0]] for name in team}
    acting = inputs | {"critic/team/action": (inputs["critic/team/action"] + 1) % 3}
    for network in (module.critic, baseline):
        assert torch.allclose(network(inputs), network(swapped), atol=1e-5)
        assert torch.allclose(network(inputs), network(filled), atol=1e-5)
        assert torch.equal(network(inputs), network(acting)) == (network is module.critic)
