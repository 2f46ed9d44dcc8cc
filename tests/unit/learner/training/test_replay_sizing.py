"""How a replay's ratio and batch follow the fleet."""

import pytest

from rollcast_learner.app.config.root import Config
from rollcast_learner.serving.messages import Supply
from rollcast_learner.training import hardware
from rollcast_learner.training.sizing.rounds import fit_rounds
from rollcast_learner.training.sizing.sizer import BatchSizer
from rollcast_learner.training.sizing.sizes import SizeRule
from support.cases import cases
from support.numbered_rows import CONTRACT

LONG = {"steps": 10**9}


def settled(envs, rows_per_second, replay=None, ranks=1, **config):
    """Returns the sizes for a learner whose gradient step of 128 rows takes 2 ms."""
    config = Config(algo={"name": "sac", "replay": replay or {}}, **LONG | config)
    sizer = BatchSizer(SizeRule.for_config(config, CONTRACT, ranks=ranks), {"envs": envs})
    for _ in range(20):
        sizes = sizer.follow(Supply(envs, envs, rows_per_second), 0)
        step_seconds = 2e-3 * (sizes.replay_batch_size + 256) / (128 + 256)
        sizer.record_update(sizes.batch_size, sizes.batch_size * sizes.replay_ratio * step_seconds)
    return (pytest.approx(sizes.replay_ratio, rel=0.01), sizes.replay_batch_size), sizer.load


@cases(
    ("envs", "rows_per_second", "expected", "waits"),
    {
        "few slow envs": (4, 20, (2, 128), False),
        "few fast envs": (32, 50_000, (1, 128), True),
        "many slow envs": (256, 256, (1 / 4, 128), False),
        "many": (256, 5000, (1 / 16, 128), False),
        "very many": (1024, 20_000, (1 / 64, 256), False),
    },
)
def test_the_learner_reuses_what_it_has_time_for(envs, rows_per_second, expected, waits):
    sizes, load = settled(envs, rows_per_second)
    assert sizes == expected
    assert (load > 1) == waits


def test_what_the_user_set_is_kept():
    assert settled(1024, 20_000, {"ratio": 0.5})[0] == (0.5, 128)
    assert settled(1024, 20_000, {"batch_size": 100})[0][1] == 100
    assert settled(1024, 20_000, auto_size=False)[0] == (1, 128)
    assert settled(1024, 20_000, {"ratio": "auto", "batch_size": "auto"})[0] == (1 / 64, 256)


def test_a_limit_of_few_steps_is_a_budget_and_all_ranks_envs_count():
    assert settled(64, 50_000, steps=100_000)[0] == (1, 128)
    assert settled(64, 50_000)[0] == settled(32, 50_000, ranks=2)[0] == (1 / 4, 128)


def test_a_reproducible_run_goes_by_the_number_of_envs_alone():
    config = fit_rounds(Config(algo="sac", sync=True, actors=4, envs=16, **LONG))
    assert config.algo.replay.ratio == 1 / 4
    assert config.open_replay_keys == {"capacity"}


@pytest.mark.parametrize(("steps", "actors"), [(10**4, 2), (10**6, 20), (10**8, 63)])
def test_a_machine_with_many_cores_starts_only_as_many_actors_as_the_steps_feed(
    steps, actors, monkeypatch
):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 64)
    assert hardware.count_local_actors(Config(algo="sac", steps=steps)) == actors
