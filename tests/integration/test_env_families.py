"""Short runs on the env packages that Rollcast supports."""

import gymnasium as gym
import pytest

import rollcast
from support.processes import metrics_of


@pytest.mark.parametrize(
    "env",
    [
        "LunarLander-v3",
        "Hopper-v5",
        "MiniGrid-DoorKey-5x5-v0",
        "MinAtar/Breakout-v1",
        "popgym-RepeatFirstEasy-v0",
        max(name for name in gym.registry if name.startswith("Taxi-v")),
    ],
)
def test_known_families_work_as_they_are(env):
    assert rollcast.train(env=env, updates=1, actors=1, envs=4, algo={"epochs": 1}).steps > 800


def test_a_retro_game_trains():
    algo = {"unroll_length": 16, "batch_size": 32}
    # Without --sync, the env that lags behind is padded, and a batch then has fewer steps.
    summary = rollcast.train("airstriker", sync=True, updates=2, actors=1, envs=2, algo=algo)
    assert summary.steps == 64


@pytest.mark.parametrize("inference", ["central", "local"])
def test_pong_sends_each_frame_once(inference):
    algo = {"batch_size": 128, "epochs": 1}
    summary = rollcast.train(
        env="ALE/Pong-v5",
        inference=inference,
        updates=2,
        actors=1,
        envs=2,
        algo=algo,
        flow={"max_lag": 0},
    )
    # The actor may have sent one more batch by the time that the run stops.
    assert 84 * 84 < metrics_of(summary.run_dir)[-1]["received_bytes"] / summary.steps < 8000 * 1.5
