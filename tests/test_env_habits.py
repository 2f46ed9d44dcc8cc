"""What users' envs do besides stepping: normalising, seeding, closing, and never ending."""

import random
import shutil
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rollcast
from processes import ANY_PORTS, in_process, sets, summary_of
from rollcast_actor.envs.build import EnvPool, check_env
from rollcast_actor.envs.making import make_env
from rollcast_actor.envs.plain import PlainEnvs
from rollcast_actor.envs.seed_check import SeedCheck
from rollcast_actor.envs.vector import VectorEnvs
from rollcast_actor.episodes import play_episodes
from rollcast_common.data.steps import FIRST, TERMINATED
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import BadValueError, RollcastError, UsageError
from rollcast_common.user_code import references
from rollcast_common.wire import codec
from toy_envs import Scripted, box

SMALL = {"unroll_length": 16, "batch_size": 128, "epochs": 1}


def play(spec, count=2, steps=60, seed=0):
    """The rewards that would be trained on, and the episodes that would be reported."""
    with closing(EnvPool(spec, count)) as pool:
        (envs,) = pool.groups(1)
        envs.begin(seed)
        action = {0: {leaf.name: leaf.zeros(envs.count) for leaf in envs.spaces.action}}
        rewards = [envs.advance(action)[0].reward for _ in range(steps)]
        return np.concatenate(rewards), envs.tally.take()


@pytest.mark.parametrize(
    "spec",
    [
        *(
            EnvSpec("odd_envs:normalizing", {"what": "Observation", "form": form})
            for form in ("plain", "vector", "members")
        ),
        EnvSpec("CartPole-v1", wrappers=["gymnasium.wrappers:NormalizeObservation"]),
    ],
)
def test_statistics_that_evaluation_would_lack_are_refused(spec):
    with pytest.raises(UsageError, match=r"NormalizeObservation.*model\.normalize_observations"):
        check_env(spec)


def test_frozen_statistics_are_the_same_everywhere_and_allowed():
    assert check_env(EnvSpec("odd_envs:normalizing", {"what": "Observation", "form": "frozen"}))


@pytest.mark.parametrize(
    "spec",
    [
        EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "plain"}),
        EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "plain"}, [{"horizon": 5}]),
        EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "vector"}),
        EnvSpec("CartPole-v1", wrappers=["gymnasium.wrappers:NormalizeReward"]),
    ],
)
def test_normalised_rewards_are_trained_on_and_true_returns_reported(spec):
    rewards, ended = play(spec)
    assert len(set(rewards)) > 20
    assert ended.returns == ended.lengths != []


def test_normalised_rewards_inside_a_vector_env_are_refused():
    with pytest.raises(UsageError, match="NormalizeReward, which hides their true returns"):
        check_env(EnvSpec("odd_envs:normalizing", {"what": "Reward", "form": "members"}))


@pytest.mark.parametrize(
    ("way", "ignored"),
    [
        *((way, False) for way in ("right", "global", "no chance", "from entropy", "fixed map")),
        *((f"{which} in reset", True) for which in ("fixed", "own", "global")),
        ("fixed when built", True),
    ],
)
@pytest.mark.parametrize("name", ["Seeding", "seeding_vector"])
def test_an_env_that_ignores_its_seed_is_told_from_one_that_does_not(way, ignored, name):
    if (name, way) == ("seeding_vector", "own in reset"):
        ignored = (
            False  # A vector env hides that generator, so it looks like an env without chance.
        )
    spec, check = EnvSpec(f"odd_envs:{name}", {"way": way}), SeedCheck()
    check_env(spec, look=check.look)
    if check.needs_second_copy:
        check_env(spec, look=check.look)
    assert check.ignores_seeds == ignored


def test_train_says_at_the_start_that_the_seed_is_ignored(start):
    words = "--env", "odd_envs:Seeding", *sets(env__kwargs__way="fixed in reset"), "--updates", 1
    output = start("rollcast", "train", *words, "--actors", 1, *ANY_PORTS).exits()
    assert 0 <= output.find("odd_envs:Seeding ignores its seed") < output.find("Listening on")


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("wrapped", [False, True])
def test_envpool_is_seeded(wrapped, monkeypatch):
    envpool = pytest.importorskip("envpool")

    def make(num_envs):
        env = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=num_envs)
        return gym.vector.VectorWrapper(env) if wrapped else env

    monkeypatch.setitem(references.provided, "pool:make", make)
    with closing(EnvPool(EnvSpec("pool:make"), 4)) as pool:
        one, other = pool.groups(2)
        first, second, again = (
            envs.reset(seed).observation["observation"].tolist()
            for envs, seed in [(one, 0), (other, 2), (other, 0)]
        )
    assert len({*map(tuple, first + second)}) == 4 and again == first


def test_what_a_group_draws_from_global_generators_does_not_depend_on_the_order_of_turns():
    def draws(turns):
        with closing(EnvPool(EnvSpec("odd_envs:Dice"), 2, spawn=False)) as pool:
            groups, seen = pool.groups(2), ([], [])
            for seed, envs in enumerate(groups):
                envs.begin(seed)
            for index in turns:
                step = groups[index].advance({0: {"action": np.zeros(1, np.int64)}})[0]
                seen[index].append(step.observation["observation"].tolist())
        return seen

    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    one, other = draws([0, 0, 0, 1, 1, 1])
    assert (one, other) == draws([1, 0, 1, 0, 0, 1]) and one != other
    # This is a caller's own process, whose generators are left as they were.
    after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert after == before


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.slow("local")
def test_sync_repeats_an_env_that_draws_from_global_generators(inference):
    settings = {"sync": True, "actors": 2, "envs": 2, "seed": 0, "updates": 4, "algo": SMALL}
    for run in "ab":
        rollcast.train(env="odd_envs:Dice", inference=inference, run_dir=run, **settings)
    assert summary_of("a")["weights_sha256"] == summary_of("b")["weights_sha256"]
    lines = {tuple(line.split()) for line in Path("first_draws").read_text().splitlines()}
    assert len({line[1:] for line in lines}) == len({line[0] for line in lines}) >= 4


def test_a_vector_envs_info_keeps_a_fraction_that_follows_a_whole_number():
    def make(score):
        return lambda: Scripted(box(0, 1), [[0]] * 3, infos=[{"a": {"score": score}}] * 3)

    envs = VectorEnvs(gym.vector.SyncVectorEnv([make(0), make(0.75)]))
    envs.reset(0)
    assert [envs.info(slot, last=False) for slot in (0, 1)] == [
        {"a": {"score": 0}},
        {"a": {"score": 0.75}},
    ]


@pytest.mark.parametrize(
    ("settings", "left_open"),
    [
        pytest.param({"env__kwargs__seconds": 1.25}, [], id="slow"),
        pytest.param({"env__kwargs__stuck": 2}, ["2"], id="hung"),
    ],
)
@pytest.mark.slow("hung")
def test_every_env_is_closed_or_named(start, settings, left_open):
    words = "--env", "odd_envs:Lingering", "--actors", 1, "--envs", 8, "--updates", 1
    output = start("rollcast", "train", *words, *sets(**settings), *ANY_PORTS).exits()
    assert [path.name.rpartition("-")[2] for path in Path().glob("open-*")] == left_open
    assert ("did not close within 10 s: env 2 of 8" in output) == bool(left_open)


@pytest.mark.parametrize("inference", ["central", "local"])
@pytest.mark.slow("central")
def test_an_observation_outside_its_space_ends_the_run(inference):
    with pytest.raises(RollcastError, match=r"2 is outside .*observation/room.*\[0, 1\]") as caught:
        rollcast.train(env="odd_envs:CountsFromOne", actors=1, inference=inference)
    assert caught.value.exit_status == 1


def test_actors_that_always_die_before_a_round_is_full_are_not_restarted_for_ever():
    """Each delivers an unroll and episodes first, which its supervisor takes for a recovery."""
    algo = {"unroll_length": 8, "batch_size": 256}
    settings = {"sync": True, "actors": 1, "envs": 1, "supervision": {"restarts": 1}}
    with pytest.raises(RollcastError, match=r"nothing was trained on in between.*status 7"):
        rollcast.train(env="odd_envs:DiesEarly", algo=algo, **settings)


def test_a_run_that_waits_for_returns_says_that_no_episode_ends(start):
    words = "--env", "toy_envs:Endless", "--stop-at", 1, "--updates", 6, "--actors", 1
    output = start("rollcast", "train", *words, *ANY_PORTS).exits()
    assert output.count("--stop-at cannot fire. If episodes never end, set env.max_episode") == 1


@pytest.mark.parametrize("after", [[], [{"scale_reward": 0.5}]])
def test_a_wrapper_may_make_one_reward_of_several(after):
    rewards, ended = play(EnvSpec("odd_envs:Objectives", wrappers=["odd_envs:Weighted", *after]))
    assert set(rewards) == {0, 10.5 if after else 21} and set(ended.returns) == {210}


def test_several_rewards_that_no_wrapper_joins_are_named():
    with pytest.raises(BadValueError, match="a reward should be one number"):
        play(EnvSpec("odd_envs:Objectives", wrappers=[{"toy_envs:Bonus": {"amount": 1}}]))


@pytest.mark.parametrize("what", ["reward", "observation"])
def test_a_tensor_with_a_gradient_is_named(what):
    tensor = torch.ones(1, requires_grad=True) * 2
    seen, earned = (tensor, 0) if what == "observation" else ([0], tensor)
    envs = PlainEnvs([Scripted(box(0, 9), [[0], seen], [earned])])
    envs.reset(0)
    with pytest.raises(BadValueError, match=f"{what} should be .* a tensor with a gradient"):
        envs.step({"action": np.zeros(1, np.int64)})


def test_atari_reports_whole_games_under_life_loss_info():
    games = []
    for kwargs in ({}, {"life_loss_info": True}):
        with closing(EnvPool(EnvSpec("ALE/Breakout-v5", kwargs), 1)) as pool:
            (envs,) = pool.groups(1)
            kinds = [envs.reset(0).kind[0]]
            while not (ended := envs.tally.take()).returns:
                kinds.append(envs.step({"action": np.ones(1, np.int64)}).kind[0])
        games.append((ended.returns, ended.lengths))
    assert games[0] == games[1]
    assert kinds.count(TERMINATED) == kinds.count(FIRST) == 5


def test_atari_runs_as_plain_envs_under_observation_wrappers():
    wrappers = ["odd_envs:Cropped", "grey", {"resize": [42, 42]}, {"frame_stack": 2}]
    spec = EnvSpec("ALE/Pong-v5", {"repeat_action_probability": 0}, wrappers, 20)
    assert check_env(spec)[""].observation[0].seen_shape == (2, 42, 42)
    assert play(spec, steps=25)[1].lengths == [20, 20]
    with pytest.raises(UsageError, match=r"env\.kwargs\.episodic_life is an option of Atari's vec"):
        check_env(EnvSpec("ALE/Pong-v5", {"episodic_life": True}, ["grey"]))


def test_random_play_of_a_zero_sum_card_game_averages_exactly_zero():
    chance = np.random.default_rng(0)

    def act(steps):
        scores = {
            index: chance.random(step.mask.shape) * step.mask for index, step in steps.items()
        }
        return {index: {"action": own.argmax(axis=1)} for index, own in scores.items()}

    with closing(EnvPool(EnvSpec("odd_envs:Folding"), 1)) as pool:
        (envs,) = pool.groups(1)
        assert set(play_episodes(envs, act, 50, 0, 100).returns) == {0}
        steps = envs.begin(0)
        envs.squads[0].tally.take()
        for _ in range(300):
            steps = envs.advance(act(steps))
        while envs.game_length(0):
            steps = envs.advance(act(steps))
        ended = envs.squads[0].tally.take()
    assert sum(ended.returns) == 0 and 0 in ended.lengths and len(ended.returns) % 2 == 0


def test_a_policy_that_seldom_gets_a_turn_is_scored_on_all_its_games():
    env = {"id": "odd_envs:Folding", "kwargs": {"must_fold": 0.9}, "metrics": ["pot"]}
    policies = {"second": {"agents": ["b"], "frozen": True}}
    summary = rollcast.train(env=env, policies=policies, actors=1, envs=2, updates=8, algo=SMALL)
    scores = rollcast.evaluate(summary.run_dir, 30).policies
    assert scores["default"] == -scores["second"] < -0.5


@pytest.mark.parametrize(
    ("env", "policies"),
    [
        ("CartPole-v1", {"default": {"frozen": True}}),
        ("odd_envs:Folding", {name: {"frozen": True} for name in "ab"}),
    ],
)
def test_a_run_with_nothing_to_train_is_refused_before_it_writes(env, policies):
    with pytest.raises(UsageError, match="Every agent has a frozen policy"):
        rollcast.train(env=env, policies=policies, run_dir="run")
    assert not Path("run").exists()


def test_a_learner_refuses_frozen_policies_that_match_every_agent(start):
    frozen = sets(policies__all__agents="'*'", policies__all__frozen=True)
    output = start("learner", "--env", "toy_agents:Crowd", *frozen, *ANY_PORTS).exits(2)
    assert "Every agent has a frozen policy (all)" in output


def test_a_run_ends_if_the_agents_that_come_are_all_frozen():
    env = {"id": "toy_agents:Crowd", "kwargs": {"kinds": ["cat"], "life": 1}}
    with pytest.raises(UsageError, match=r"Every agent has a frozen policy \(cats\)"):
        rollcast.train(env=env, policies={"cats": {"agents": "cat_*", "frozen": True}}, actors=1)


def test_flatland_is_told_to_use_its_own_time_limit():
    with pytest.raises(UsageError, match=r"Set env\.kwargs\.horizon instead"):
        make_env(EnvSpec("flatland", max_episode_steps=100))


@pytest.mark.parametrize("vectorize", ["auto", "subprocess"])
@pytest.mark.slow("subprocess")
def test_a_run_of_the_first_release_keeps_reading_its_env_as_it_was_trained(vectorize):
    """The stored run is CartPole's, and goes on with a CartPole that a new run would refuse."""
    stored = min(Path(__file__).with_name("stored_runs").rglob("config.yaml")).parent
    shutil.copytree(stored, "run")
    env = {"id": "odd_envs:dated_cartpole", "vectorize": vectorize}
    with pytest.raises(UsageError, match="NormalizeObservation"):
        rollcast.train(env=env, run_dir="new")
    updates = summary_of("run")["updates"] + 1
    settings = {"updates": updates, "steps": None, "stop_at": None, "actors": 1, "envs": 2}
    assert rollcast.train(env=env, run_dir="run", resume=True, **settings).updates == updates
    assert rollcast.evaluate("run", 1).episodes == 1
    # An actor of that release refuses an option that it does not know.
    message = codec.handshake.encode_env(EnvSpec("it", legacy=True))
    assert message.options_json == "{}" and codec.handshake.decode_env(message).legacy


def test_an_id_that_old_gym_has_is_told_how_to_convert_it(monkeypatch):
    Path("gym/envs").mkdir(parents=True)
    Path("gym/__init__.py").touch()
    Path("gym/envs/registration.py").write_text("registry = {}\n")
    Path("dated.py").write_text(
        "from gym.envs.registration import registry\nregistry['Dated-v0'] = None\n"
    )
    try:
        with pytest.raises(UsageError, match=r"old gym package.*shimmy") as caught:
            check_env(EnvSpec("dated:Dated-v0"))
        assert "its_module" not in str(caught.value)
        with pytest.raises(UsageError, match=r"Importing dated did not register 'Nothing-v0' with"):
            check_env(EnvSpec("dated:Nothing-v0"))
    finally:
        for name in ("dated", "gym", "gym.envs", "gym.envs.registration"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize("marker", ["__init__.py", "notes.txt"])
def test_a_file_with_a_relative_import_is_told_its_name_as_a_module(marker):
    Path("sim").mkdir()
    Path("sim", marker).touch()
    Path("sim/env.py").write_text("from .physics import World\n")
    result = in_process("check-env", "sim/env.py:Arm")
    assert result.exit_code == 2 and "Name it as sim.env:Arm." in result.output
