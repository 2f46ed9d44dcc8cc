"""Programs that follow the user docs of release 0.1.0 still work.

`released_programs/` has that release's files, as users have copied them. Change one of them, or a
call below, only for a break whose upgrade step is in CHANGELOG.md.
"""

import shutil
from pathlib import Path

import onnxruntime
import pytest

import rollcast
import toy_envs
from support.cases import cases
from support.processes import metrics_of

BRIEF = {"actors": 1, "updates": 2, "metrics_port": 0}
# The API page of that release: each name, and those of its members that the class itself has.
NAMES = {
    **dict.fromkeys(["train", "evaluate", "load_policy", "actor_critic", "__version__"], ""),
    **dict.fromkeys(["Summary", "Episode", "UsageError", "RollcastError"], ""),
    **dict.fromkeys(["Config", "EnvConfig", "ModelConfig", "AlgoConfig"], ""),
    **dict.fromkeys(["PPOConfig", "ImpalaConfig", "A3CConfig", "DDPGConfig"], ""),
    **dict.fromkeys(["QConfig", "NStepQConfig", "SarsaConfig"], ""),
    **dict.fromkeys(["WholeEpisodes", "ReplayConfig"], ""),
    "Algorithm": "Config static_update update observe exploration",
    "Batch": "discounts",
    "Callback": "on_episode_start on_episode_end on_update on_evaluation",
    "Evaluation": "to_json",
    "Model": "forward state_shapes",
    "Optimizer": "minimize",
    "Policy": "reset make_env export",
    "RunState": "stop",
    "Schedule": "at",
}


@pytest.fixture(autouse=True)
def users_files(isolated):
    shutil.copytree(Path(__file__).with_name("released_programs"), ".", dirs_exist_ok=True)


def test_every_name_of_its_api_page_is_there():
    assert [name for name in NAMES if not hasattr(rollcast, name)] == []
    for name, members in NAMES.items():
        assert [one for one in members.split() if not hasattr(getattr(rollcast, name), one)] == []


def test_typed_configs_train():
    config = rollcast.Config(
        env=rollcast.EnvConfig(id="Pendulum-v1"),
        algo=rollcast.PPOConfig(lr=rollcast.Schedule(start=1e-3, end=0)),
        model=rollcast.ModelConfig(hidden=[128, 128]),
        checkpoint={"keep": 2},
    )
    summary = rollcast.train(config, steps=2000, actors=1)
    assert summary.stop_reason == "steps" and summary.steps >= 2000


def test_a_policy_is_loaded_played_and_exported():
    summary = rollcast.train(env="CartPole-v1", algo={"lr": 1e-3}, **BRIEF)
    assert summary.mean_return > 0 and rollcast.evaluate(summary.run_dir).mean_return > 0

    policy = rollcast.load_policy(summary.run_dir)
    env = policy.make_env()
    observation, _ = env.reset()
    policy.reset()
    action = policy(observation)

    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    (exported,) = session.run(["action"], {"observation": observation[None]})
    assert env.action_space.contains(action) and exported.tolist() == [action]


@cases(
    "config",
    {
        "encoder": {
            "env": "CartPole-v1",
            "model": {"encoder": "my_model.py:Encoder", "kwargs": {"width": 128}},
        },
        "model": "examples/forage.yaml",
        "algorithm": {"env": "CartPole-v1", "algo": "examples/reinforce.py:Reinforce"},
    },
)
def test_the_users_own_class_trains_and_plays(config):
    summary = rollcast.train(config, **BRIEF)
    assert summary.updates == 2 and metrics_of(summary.run_dir)[-1]["value_loss"] > 0
    assert rollcast.evaluate(summary.run_dir, 1).lengths[0] > 0


def test_a_callback_measures_episodes():
    env = {"id": "ALE/Breakout-v5", "kwargs": {"episodic_life": False}}
    algo = {"unroll_length": 128, "batch_size": 256, "epochs": 1}
    settings = {"envs": 2, "actors": 1, "steps": 1500}
    summary = rollcast.train(env=env, algo=algo, callbacks=["my_callbacks.py:Lives"], **settings)
    assert metrics_of(summary.run_dir)[-1]["custom/lives_lost"] == 5


def test_a_callback_stops_a_run_whose_evaluations_no_longer_improve():
    class Declining(toy_envs.Match):
        """Pays less at every step, so each evaluation is worse than the one before."""

        pay = 0.0

        def score(self, action):
            self.pay -= 0.001
            return self.pay

    summary = rollcast.train(
        env=Declining,
        callbacks=[{"my_callbacks.py:Plateau": {"patience": 1}}],
        eval={"every_steps": 1, "episodes": 2},
        actors=1,
    )
    assert summary.stop_reason == "callback" and summary.eval_return < summary.best_eval_return
