"""Sizes that follow the fleet: the rule, and the feedback from the learner's speed."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import toy_envs
from rollcast_common.data.contract import Contract
from rollcast_common.data.spaces import Spec
from rollcast_learner.app.config.launch import prepare_launch
from rollcast_learner.app.config.layers import ConfigLayer
from rollcast_learner.app.config.root import Config
from rollcast_learner.core.batch import make_batch
from rollcast_learner.serving.messages import Supply
from rollcast_learner.training.sizing.noise_scale import NoiseScale
from rollcast_learner.training.sizing.outlook import outlook
from rollcast_learner.training.sizing.rounds import fit_rounds
from rollcast_learner.training.sizing.sizer import BatchSizer
from rollcast_learner.training.sizing.sizes import SizeRule
from support.cases import cases
from support.harness import AlgorithmHarness
from support.numbered_rows import SPACES
from support.paths import TESTS

ALGORITHMS = ["ppo", "impala", "a3c"]


def contract_of(recurrent=False, continuous=False):
    state = (Spec("state/h", np.dtype("float32"), (1,)),) * recurrent
    return Contract(SPACES, state, normal_noise=int(continuous))


def rule_for(recurrent=False, continuous=False, **config):
    return SizeRule.for_config(Config.model_validate(config), contract_of(recurrent, continuous))


def shape(sizes):
    return sizes.unroll_length, sizes.batch_size, sizes.epochs, sizes.minibatches, sizes.lr_scale


@cases(
    ("envs", "steps", "most_work", "least_work"),
    {
        "16 envs at first": (16, 0, (32, 512, 16, 2, 1), (32, 512, 4, 2, 1)),
        "64 envs at first": (64, 0, (8, 512, 16, 2, 1), (8, 512, 4, 2, 1)),
        "16 envs": (16, 20_000, (64, 1024, 16, 4, 1), (64, 1024, 4, 4, 1)),
        "64 envs": (64, 20_000, (16, 1024, 16, 4, 1), (16, 1024, 4, 4, 1)),
        "256 envs": (256, 0, (8, 2048, 16, 8, 2), (8, 2048, 2, 8, 2)),
        "1024 envs": (1024, 0, (8, 8192, 8, 16, 2), (8, 8192, 2, 16, 2)),
        "256 envs later": (256, 5e5, (16, 4096, 8, 16, 2), (16, 4096, 2, 16, 2)),
        "16 envs later": (16, 2**20, (64, 4096, 16, 4, 1), (64, 4096, 4, 4, 1)),
        "16 envs very late": (16, 1e9, (64, 32768, 16, 4, 1), (64, 32768, 4, 4, 1)),
        "4096 envs very late": (4096, 1e9, (32, 131072, 8, 16, 2), (32, 131072, 2, 16, 2)),
    },
)
def test_the_sizes_of_ppo(envs, steps, most_work, least_work):
    choices = rule_for().choices(envs, steps)
    assert (shape(choices[0]), shape(choices[-1])) == (most_work, least_work)


@given(st.sampled_from(ALGORITHMS), st.integers(1, 20_000), st.integers(0, 10**9), st.booleans())
def test_any_fleet_gets_a_valid_config_and_room_to_collect(name, envs, steps, recurrent):
    rule = rule_for(recurrent, algo=name)
    for sizes in rule.choices(envs, steps):
        algo = sizes.applied_to(rule.algo)
        assert type(algo).model_validate(algo.model_dump()).batch_size == sizes.batch_size
        assert not recurrent or sizes.minibatches <= sizes.batch_columns
        assert envs > 2048 or sizes.max_lag * sizes.batch_columns >= envs


def test_sizes_come_from_a_small_set():
    every = {sizes for envs in range(1, 5000) for sizes in rule_for().choices(envs, 20_000)}
    assert {sizes.unroll_length for sizes in every} == {8, 16, 32, 64}
    assert {sizes.batch_size for sizes in every} == {1024, 1536, 2048, 3072, 4096, 6144, 8192}
    assert {sizes.minibatches for sizes in every} == {4, 8, 16}


GIVEN = {"unroll_length": 20, "batch_size": 1000, "epochs": 3, "minibatches": 5, "lr": 0.5}


@pytest.mark.parametrize("count", range(len(GIVEN) + 1))
def test_what_the_user_set_is_kept(count):
    for keys in itertools.combinations(GIVEN, count):
        rule = rule_for(algo={key: GIVEN[key] for key in keys}, flow={"max_lag": 3})
        for sizes in (*rule.choices(5), *rule.choices(3000, 1e8)):
            values = sizes.applied_to(rule.algo).model_dump()
            assert {key: values[key] for key in keys} == {key: GIVEN[key] for key in keys}
            assert sizes.max_lag == 3 and not sizes.batch_size % sizes.unroll_length


@pytest.mark.parametrize(
    "config",
    [
        {"auto_size": False},
        {"algo": "q"},
        {"algo": {"rudder": True}},
        {"algo": {"whole_episodes": True}},
    ],
    ids=["switched-off", "q", "rudder", "whole-episodes"],
)
def test_where_only_the_lag_follows_the_fleet(config):
    rule = rule_for(**config)
    (small,), (large,) = rule.choices(16), rule.choices(1024)
    assert shape(small) == shape(large) and large.max_lag > small.max_lag


def test_a_short_run_keeps_its_updates_and_a_batch_fits_into_memory():
    assert rule_for(steps=100_000).choices(4096)[0].batch_size == 1536
    config = Config()
    assert (
        SizeRule.for_config(config, contract_of(), most_rows=3000).choices(4096)[0].batch_size
        == 2048
    )


def test_steps_are_used_less_often_where_the_aim_is_a_score():
    assert [rule_for(**aim).choices(64, 1e5)[-1].epochs for aim in ({}, {"stop_at": 1})] == [4, 2]


def test_a_small_fleet_with_continuous_actions_keeps_eight_epochs():
    assert [rule_for(continuous=True).choices(envs)[-1].epochs for envs in (16, 256)] == [8, 2]


def test_many_continuous_actions_get_twice_the_batch_if_the_run_is_long_enough():
    assert shape(rule_for(continuous=6).choices(32)[-1]) == (64, 2048, 8, 8, 1)
    assert rule_for(continuous=6, steps=50_000).choices(32)[-1].batch_size == 1024
    assert rule_for(continuous=6, defaults=1).choices(32)[-1].batch_size == 1024


def test_a_batch_grows_with_the_run_only_where_it_fits_and_was_left_to_ppo():
    def late(**config):
        return rule_for(**config).choices(16, 1e7)[0].batch_size

    assert late(defaults=1) == late(algo={"batch_size": 1024}) == late(algo={"epochs": 3}) == 1024
    assert late(algo="impala") == 512 and late(updates=10**4) == 1024
    rule = SizeRule.for_config(Config(), contract_of(), most_rows=5000)
    assert rule.choices(16, 1e7)[0].batch_size == 4096


def test_unrolls_stay_long_where_credit_must_reach_far():
    assert rule_for(recurrent=True).choices(1024)[0].unroll_length == 32
    assert rule_for(algo={"gamma": 0.999, "gae_lambda": 0.99}).choices(1024)[0].unroll_length == 32
    assert rule_for().choices(1024, fixed_length=True)[0].unroll_length == 64


def test_a_sync_run_is_sized_by_its_envs_alone():
    def sized(envs):
        algo = fit_rounds(Config(sync=True, actors=2, envs=envs // 2)).algo
        return algo.unroll_length, algo.batch_size, algo.epochs, algo.minibatches

    assert sized(16) == (64, 1024, 8, 1)
    given = Config(sync=True, actors=2, algo={"unroll_length": 64, "batch_size": 1024})
    assert fit_rounds(given).algo.batch_size == 2048
    assert sized(256) == (8, 2048, 6, 8)
    assert sized(330) == (8, 2640, 6, 8)


class Learner:
    """A learner whose gradient steps take a fixed time, under a clock that the test turns."""

    def __init__(self, step_seconds, state=None):
        self.now, self.step_seconds, self.seen = 1.0, step_seconds, []
        self.sizer = BatchSizer(rule_for(), state or {}, lambda: self.now)

    def run(self, envs, seconds):
        end = self.now + seconds
        while self.now < end:
            sizes = self.sizer.follow(Supply(envs, envs, envs * 50), steps=0)
            self.seen += [sizes] * (sizes not in self.seen[-1:])
            took = sizes.epochs * sizes.minibatches * self.step_seconds
            self.sizer.record_update(sizes.batch_size, took)
            self.now += max(took, sizes.batch_size / (envs * 50))
        return shape(self.sizer.sizes)


def test_the_work_of_an_update_follows_the_learners_speed_and_then_holds_still():
    learner = Learner(step_seconds=0.0004)
    assert learner.run(256, 10) == (8, 2048, 16, 8, 2)
    learner.step_seconds = 0.005
    assert learner.run(256, 60) == (8, 2048, 3, 8, 2)
    learner.step_seconds = 0.0004
    assert learner.run(256, 60) == (8, 2048, 16, 8, 2)
    assert len(learner.seen) <= 5


def test_sizes_follow_a_fleet_up_at_once_and_down_after_a_moment():
    learner = Learner(step_seconds=0.0001)
    small = learner.run(16, 5)
    large = learner.run(1024, 0.01)
    assert large[:2] == (8, 8192)
    assert learner.run(16, 0.01) == large
    assert learner.run(16, 15) == small


def test_a_sizer_goes_on_from_its_state():
    learner = Learner(step_seconds=0.005)
    learner.run(256, 10)
    state = json.loads(json.dumps(learner.sizer.get_state()))
    assert Learner(0, state).sizer.follow(Supply(), 0) == learner.sizer.sizes


def test_the_noise_scale_of_gradients_whose_noise_is_known():
    scale, random = NoiseScale(), torch.Generator().manual_seed(0)
    for _ in range(30):  # Each row's gradient is 1 ± 20 in every weight, and a part has 100 rows.
        scale.add(1 + 2 * torch.randn(8, 500, generator=random), rows=100, seconds=0)
    assert scale.rows == pytest.approx(400, rel=0.05)


@pytest.mark.parametrize("model", [{}, {"recurrent": "lstm"}], ids=["plain", "recurrent"])
def test_measuring_the_gradients_changes_nothing(model):
    harness = AlgorithmHarness(toy_envs.Match, model=model)
    algorithm = harness.algorithm
    batch = make_batch(harness.unroll(), algorithm.policy.contract, torch.device("cpu"))
    before = {name: tensor.clone() for name, tensor in algorithm.state_dict().items()}
    (whole,), halves = algorithm.policy_gradients(batch, 1), algorithm.policy_gradients(batch, 2)
    assert whole.norm() > 0
    torch.testing.assert_close(halves.mean(0), whole)
    torch.testing.assert_close(algorithm.state_dict(), before, rtol=0, atol=0)


@cases(("name", "keys"), {"ppo": ("ppo", 4), "sarsa": ("sarsa", 3)})
def test_the_advised_settings_let_every_env_collect(name, keys):
    def room(settings):
        layers = [ConfigLayer.from_setting(key, value, "test") for key, value in settings.items()]
        config = prepare_launch(None, layers).config
        rule = SizeRule.for_config(config, contract_of())
        return outlook(rule, rule.choices(2000)[0], config, envs=2000, row_bytes=100)

    fixed = {"algo.unroll_length": 64, "algo.batch_size": 1024, "flow.max_lag": 4}
    fixed |= {"flow.max_queue_bytes": 1_000_000, "algo.name": name}
    before = room(fixed)
    advised = dict(re.findall(r"(\S+)=(\S+)", before.more_room))
    after = room(fixed | advised)
    assert before.room == 64 and len(advised) == keys
    assert after.room >= 2000 and after.more_room == ""


@pytest.mark.parametrize("run", ["stored_runs/format-1", "stored_samples/policies"])
def test_a_run_of_the_last_release_keeps_its_sizes(run):
    folder = TESTS / run
    layers = [ConfigLayer.from_setting("run_dir", str(folder), "test")]
    config = prepare_launch(None, layers, resume=True).config
    stored = YAML().load(folder / "config.yaml")
    (sizes,) = SizeRule.for_config(config, contract_of()).choices(4096)
    assert (sizes.batch_size, sizes.unroll_length, sizes.max_lag, sizes.lr_scale) == (
        stored["algo"]["batch_size"],
        stored["algo"]["unroll_length"],
        0 if stored["sync"] else stored["flow"]["max_lag"],
        1,
    )
