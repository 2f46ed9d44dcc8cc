"""Recording demonstrations, and learning from them."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rollcast
import teachers
import toy_envs
from rollcast_learner.core.batch import make_batch
from rollcast_learner.demonstrations.finding import open_datasets
from support.cases import cases
from support.demo_files import gunner_demo
from support.harness import CPU, TrainerHarness
from support.processes import in_process, metrics_of
from support.unity_builds import build

minari = pytest.importorskip("minari")

RUN = {"run_dir": "run", "seed": 0, "metrics_port": 0}
SHAPE = {"unroll_length": 8, "batch_size": 128}
REPLAY = {"replay": {"warmup": 0, "ratio": 0.05, "batch_size": 32}}
QUICK = {"path": "shown", "cloning": {"pretrain_steps": 10_000, "batch_size": 64}}


def record(env, teacher=teachers.perfect, episodes=10, **options):
    return rollcast.evaluate(teacher, episodes, env=env, record="shown", **options)


def harness_with(env, algo, demonstrations, model=None, **settings):
    harness = TrainerHarness(env, SHAPE | algo, model, demonstrations=demonstrations, **settings)
    harness.trainer.imitation.begin(
        harness.trainer.buffer, untrained=True, interrupted=lambda: False
    )
    return harness


def test_a_recording_is_what_the_env_showed_and_minari_reads_it():
    result = record("CartPole-v1", "random", 3, seed=7, max_episode_steps=15)
    dataset = minari.MinariDataset("shown/data")
    env = dataset.recover_environment()
    assert [len(episode) for episode in dataset] == result.lengths and len(set(result.cut)) == 2
    for index, episode in enumerate(dataset):
        steps = [(env.reset(seed=7 + index)[0],), *map(env.step, episode.actions)]
        np.testing.assert_array_equal(episode.observations, [each[0] for each in steps])
        assert episode.rewards.tolist() == [each[1] for each in steps[1:]]
        assert episode.terminations.tolist() == [each[2] for each in steps[1:]]
        assert episode.truncations[-1] != episode.terminations[-1]


@cases(
    ("env", "teacher", "model"),
    {
        "continuous": (toy_envs.MatchQuantity, teachers.perfect, {}),
        "image": (toy_envs.MatchImage, teachers.perfect, {}),
        "nested": (toy_envs.NestedCue, teachers.perfect, {}),
        "offset choices": (
            partial(toy_envs.Cue, "discrete", "multi discrete"),
            teachers.perfect,
            {},
        ),
        "mask in info": (toy_envs.Masked, teachers.perfect, {}),
        "mask in observation": (partial(toy_envs.Masked, "observation"), teachers.perfect, {}),
        "memory": (toy_envs.Recall, teachers.Remembers, {"recurrent": "gru", "recurrent_size": 16}),
    },
)
def test_cloning_alone_needs_no_env(env, teacher, model):
    assert record(env, teacher).mean_return == 10
    algo = {"name": "bc", "batch_size": 64}
    summary = rollcast.train(RUN, algo=algo, model=model, demonstrations="shown", updates=100)
    assert summary.episodes == 0 and metrics_of("run")[-1]["held_out_loss"] < 0.8
    assert rollcast.evaluate("run", env=env).mean_return > 9.5
    with pytest.raises(rollcast.UsageError, match="that name no env"):
        rollcast.evaluate("run")


def test_one_command_records_a_controller_whose_clone_resumes_is_evaluated_and_starts_ppo():
    Path("pilot.py").write_text("def act(o):\n    return int(o[2] + 0.3 * o[3] > 0)")
    result = in_process(
        "eval", "pilot.py:act", "--env=CartPole-v1", "--record=shown", "--episodes=4"
    )
    assert result.exit_code == 0 and "Wrote shown." in result.output
    assert rollcast.train(RUN, algo="bc", demonstrations=Path("shown"), updates=100).steps == 25_600
    evaluation = {"every_steps": 10**6, "episodes": 4}
    summary = rollcast.train(run_dir="run", resume=True, updates=300, eval=evaluation)
    assert summary.updates == 300 and summary.best_eval_return > 200
    rollcast.train(RUN | {"run_dir": "ppo"}, init_from="run", algo={"lr": 0}, updates=1)
    assert rollcast.evaluate("ppo", record="again").returns == rollcast.evaluate("run").returns
    assert open_datasets(["again/data"])[0].episodes == 10


def test_stacked_frames_are_stored_once_and_stacked_for_cloning():
    Path("env.yaml").write_text("env: {id: 'toy_envs:Recall', wrappers: [{frame_stack: 10}]}")
    record("env.yaml", teachers.Remembers)
    assert minari.MinariDataset("shown/data").observation_space.shape == (1,)
    rollcast.train("env.yaml", **RUN, algo="bc", demonstrations="shown", updates=50)
    assert rollcast.evaluate("run").mean_return == 10


def test_each_agents_episode_is_recorded():
    result = record("toy_agents:Twins", "random", 3)
    dataset = minari.MinariDataset("shown/data")
    assert len(dataset) == 6
    assert np.mean([each.rewards.sum() for each in dataset]) == pytest.approx(result.mean_return)


@cases(
    ("env", "algo"),
    {
        "ppo": (toy_envs.Match, {}),
        "impala": (toy_envs.MatchQuantity, {"name": "impala"}),
        "sac": (toy_envs.MatchQuantity, {"name": "sac", **REPLAY}),
        "discrete sac": (toy_envs.Masked, {"name": "sac", **REPLAY}),
        "td3": (toy_envs.MatchQuantity, {"name": "td3", **REPLAY}),
    },
)
def test_a_run_starts_as_a_clone(env, algo):
    record(env)
    assert harness_with(env, algo, QUICK).greedy_return() > 9


@cases(("fade_steps", "expected"), {"held by the teacher": (10**7, 0), "faded": (1000, 10)})
def test_a_bad_teacher_holds_the_policy_only_until_its_term_has_faded(fade_steps, expected):
    record(toy_envs.Match, teachers.contrary)
    cloning = QUICK["cloning"] | {"fade_steps": fade_steps, "weight": 10}
    harness = harness_with(
        toy_envs.Match, {"gamma": 0, "lr": 0.01, "epochs": 2}, QUICK | {"cloning": cloning}
    )
    assert bool(harness.train(110)["cloning_weight"]) == (not expected)
    assert harness.greedy_return() == expected


def test_the_critic_steers_nothing_until_it_has_seen_the_clone_play():
    record(toy_envs.Match)
    harness = harness_with(
        toy_envs.Match, {}, QUICK | {"cloning": QUICK["cloning"] | {"fade_steps": 4000}}
    )
    assert harness.train(1)["policy_loss"] == 0 and harness.train(1)["policy_loss"] != 0


@cases("algo", {"ppo": {"epochs": 4}, "dqn": {"name": "dqn", "gamma": 0.5, **REPLAY}})
def test_gail_learns_a_teacher_whom_the_env_does_not_reward(algo):
    record(toy_envs.Match, teachers.contrary)
    shown = {"path": "shown", "cloning": False, "replay": False, "gail": {"gamma": 0.5, "lr": 0.01}}
    harness = harness_with(toy_envs.Match, algo, shown, reward_weight=0)
    assert "gail_reward" in harness.train(60)
    assert harness.greedy_return() == 0


def test_gail_without_actions_pays_for_where_a_step_led_and_for_ever_at_an_ending():
    record(toy_envs.Match)
    gail = {"actions": False, "gamma": 0.9}
    harness = harness_with(
        toy_envs.Match, {"unroll_length": 16}, {"path": "shown", "cloning": False, "gail": gail}
    )
    transform, batch = harness.algorithm.gail, make_batch(harness.unroll(), harness.contract, CPU)
    transform.discriminator["head"].forward = lambda rows: (
        rows[:, :1] + 0 * rows.sum(1, keepdim=True)
    )
    transform.optimizer.minimize = lambda *_: None
    transform.discriminator["head"].register_forward_pre_hook(
        lambda _, rows: rows[0].requires_grad_()
    )
    reward = transform.learn(batch, transform.features(batch.rows.flat_observation()))
    after = batch.rows.observation["observation"][1:, :, 0]
    assert batch.terminated.any()
    torch.testing.assert_close(reward, after * (1 + 9 * batch.terminated))


@cases("algo", {"dqn": {"name": "dqn"}, "r2d2": {"name": "r2d2"}})
def test_the_replay_is_filled_once_and_a_resume_may_drop_the_demonstrations(algo, capsys):
    record(toy_envs.Match, episodes=30)
    given = {"env": "toy_envs:Match", "algo": algo, "actors": 1, "curiosity": "rnd"}
    rollcast.train(RUN, **given, demonstrations={"path": "shown", "gail": True}, updates=2)
    held = metrics_of("run")[-1]["replay_steps"]
    assert held == 300 + metrics_of("run")[-1]["steps"]
    rollcast.train(run_dir="run", resume=True, updates=3)
    assert capsys.readouterr().out.count("The replay starts with 300 demonstrated steps") == 1
    Path("shown").rename("gone")
    rollcast.train(run_dir="run", resume=True, updates=4, demonstrations=False, curiosity="icm")
    assert metrics_of("run")[-1]["replay_steps"] > held


def test_a_unity_recording_teaches_one_behaviour():
    shown = QUICK | {"path": gunner_demo("Gunner.demo"), "gail": True}
    policies = {"Gunner": {"demonstrations": shown}, "Spotter": {}}
    rollcast.train(RUN, env=build(), algo=SHAPE, policies=policies, actors=1, envs=1, updates=2)
    assert rollcast.evaluate("run", 20).policies["Gunner"] > 4.6


def test_a_dataset_that_minari_made_is_read_by_its_id(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").absolute()))
    env = gym.make("Pendulum-v1", g=3.0)
    seen, acted = np.random.default_rng(0).uniform(-1, 1, (4, 3)), np.float32([[-2], [0], [1]])
    ends = {"terminations": [False] * 3, "truncations": [False, False, True]}
    episode = minari.data_collector.EpisodeBuffer(
        observations=seen, actions=acted, rewards=[1, 2, 3], **ends
    )
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("swing/three-v0", [episode], env)
    rollcast.train(
        RUN, algo={"name": "bc", "batch_size": 16}, demonstrations="swing/three-v0", updates=200
    )
    policy = rollcast.load_policy("run")
    np.testing.assert_allclose([policy(each) for each in seen[:3]], acted, atol=0.1)
    assert policy.make_env().unwrapped.g == 3


def test_an_env_that_was_registered_with_a_class_is_recorded(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", toy_envs.Match)
    )
    assert record("Mine-v0", episodes=2).mean_return == 10
    assert minari.MinariDataset("shown/data").env_spec is None


def test_a_clone_plays_and_resumes_in_an_env_with_masks_and_bounds_that_its_dataset_lacks():
    class Unmasked(toy_envs.Match):
        action_space = toy_envs.Masked.action_space

        def __init__(self):
            super().__init__()
            self.observation_space = toy_envs.box(-9, 9, dtype=np.float64)

    record(Unmasked)
    rollcast.train(RUN, algo="bc", demonstrations="shown", updates=50)
    assert rollcast.evaluate("run", env=toy_envs.Masked).mean_return == 10
    rollcast.train(run_dir="run", resume=True, env="toy_envs:Masked", updates=60)
    assert rollcast.evaluate("run").mean_return == 10


def test_named_policies_are_cloned_in_turn_without_actors():
    record(toy_envs.Match)
    policies = {"a": {"demonstrations": "shown"}, "b": {"demonstrations": gunner_demo("b.demo")}}
    summary = rollcast.train(RUN, algo="bc", policies=policies, updates=100)
    assert [own["updates"] for own in summary.policies.values()] == [50, 50]
    assert rollcast.load_policy("run", policy="a")([0.5]) == 1


def test_a_sequence_replay_learns_from_the_ends_of_short_demonstrations():
    record(toy_envs.Match, episodes=30)
    harness = harness_with(toy_envs.Match, {"name": "r2d2"}, "shown", {"recurrent": "gru"})
    (buffer := harness.trainer.buffer).add([], 0)
    (batch,) = buffer.draw(1)
    assert (batch.terminated & batch.valid).any(0).all() and batch.reward[batch.valid].all()


def test_gail_does_not_tell_the_teacher_by_the_span_of_a_replays_steps():
    record(toy_envs.Match, "random", 200)
    algo = {"name": "dqn", "lr": 0, "replay": REPLAY["replay"] | {"batch_size": 256}}
    harness = harness_with(toy_envs.Match, algo, {"path": "shown", "gail": {"actions": False}})
    harness.train(30)
    gail, (batch,) = harness.algorithm.gail, harness.trainer.buffer.draw(1)
    reward = gail.learn(batch, gail.features(batch.rows.flat_observation())) * batch.steps
    assert abs(reward[batch.terminated].mean()) < 10


def test_a_stop_ends_the_cloning_and_a_late_start_has_its_whole_fade():
    record(toy_envs.Match)
    harness = TrainerHarness(toy_envs.Match, SHAPE, demonstrations="shown")
    with pytest.raises(rollcast.RollcastError, match="Stopped while cloning"):
        harness.trainer.imitation.begin(harness.trainer.buffer, True, lambda: True)
    weights = []
    for progress in (0.5, 0.625, 0.75):
        harness.trainer.transform(make_batch(harness.unroll(), harness.contract, CPU), progress)
        weights.append(harness.trainer.diagnostics()["cloning_weight"])
    assert weights == pytest.approx([1, 1 / 8, 0], abs=0.01)


def test_check_env_finds_demonstrations_that_do_not_fit():
    record(toy_envs.Match)
    result = in_process("check-env", "CartPole-v1", "--set=demonstrations=shown", "--seconds=0")
    assert result.exit_code == 1 and "do not fit the env" in result.output


def cut_data():
    file = Path("shown/data/main_data.hdf5")
    file.write_bytes(file.read_bytes()[:-500])


def without_spaces():
    file = Path("shown/data/metadata.json")
    file.write_text(
        json.dumps({k: v for k, v in json.loads(file.read_text()).items() if "space" not in k})
    )


@cases(
    ("harm", "settings", "message"),
    {
        "other actions": (
            None,
            {"env": "toy_envs:MatchQuantity"},
            r"action is \[\] choices from 0 to 1 there, and \[1\] floats from 100 to 200 in",
        ),
        "other observations": (
            None,
            {"env": "CartPole-v1"},
            r"observation is \[1\] floats there, and \[4\] floats in the env",
        ),
        "cut data": (cut_data, {}, "shown is damaged or cut short"),
        "cut metadata": (
            lambda: Path("shown/data/metadata.json").write_text("{"),
            {},
            "shown is damaged",
        ),
        "no spaces": (without_spaces, {}, "does not state its spaces"),
        "missing": (None, {"demonstrations": "shwon"}, "There are no demonstrations at shwon"),
        "another file": (
            Path("a.csv").touch,
            {"demonstrations": "a.csv"},
            "neither a Unity .demo file",
        ),
        "unused": (None, {"algo": "sarsa"}, "Nothing would use the demonstrations"),
        "bc without any": (None, {"algo": "bc", "demonstrations": None}, "Give --demonstrations"),
        "bc with a bonus": (
            None,
            {"algo": "bc", "curiosity": "rnd"},
            "takes neither gail nor curiosity",
        ),
    },
)
def test_bad_demonstrations_are_refused_before_a_run_is_written(harm, settings, message):
    record(toy_envs.Match, episodes=2)
    if harm:
        harm()
    with pytest.raises(rollcast.UsageError, match=message):
        rollcast.train(RUN | {"env": "toy_envs:Match", "demonstrations": "shown"} | settings)
    assert not Path("run/config.yaml").exists()


def test_a_recording_replaces_nothing_and_leaves_nothing_if_it_fails():
    with pytest.raises(rollcast.UsageError, match="it chose 2, and the env takes"):
        record(toy_envs.Match, lambda observation: 2)
    with pytest.raises(rollcast.UsageError, match="cannot store the key 'a/b'"):
        record(partial(toy_envs.Cue, "nested"))
    assert not list(Path().glob("*shown*"))
    record(toy_envs.Match, episodes=1)
    with pytest.raises(rollcast.UsageError, match="Record to a new folder"):
        record(toy_envs.Match)
    with pytest.raises(rollcast.UsageError, match="is not a run, so give --env"):
        rollcast.evaluate("random")
