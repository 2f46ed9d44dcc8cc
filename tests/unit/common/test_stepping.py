"""The rule that turns an env's cost into a number of envs and of processes."""

import pytest

from rollcast_common.envs.stepping import EnvCost, choose_stepping

MB = 1 << 20
WAITS = EnvCost(compute=1e-4, wait=0.02)


@pytest.mark.parametrize(
    ("cost", "options", "envs", "processes", "words"),
    [
        (EnvCost(1e-5), {}, 64, 0, "a step takes 10 µs"),
        (EnvCost(1e-5, wait=1e-4), {}, 64, 0, "110 µs"),
        (EnvCost(1e-5), {"most_envs": 10}, 10, 0, ""),
        (EnvCost(1e-3), {}, 8, 0, "1.0 ms"),
        (EnvCost(0.05, wait=0.01), {}, 2, 0, "60.0 ms"),
        (EnvCost(0.05), {"vectorized": True}, 16, 0, ""),
        (EnvCost(1e-5, memory_bytes=100 * MB), {}, 4, 0, "an env takes 105 MB"),
        (EnvCost(1e-5, memory_bytes=900 * MB), {"free_bytes": 1000 * MB}, 1, 0, "944 MB"),
        (EnvCost(1e-5, observation_bytes=100_000), {}, 4, 0, "shows 100 KB"),
        (EnvCost(1e-5, build_seconds=2), {}, 4, 0, "2.0 s to build"),
        (WAITS, {}, 32, 32, "20.1 ms, 100% of it waiting"),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {}, 8, 8, "218 MB"),
        (EnvCost(0, 0.02, start_seconds=3), {}, 8, 8, "3.0 s to start"),
        (WAITS, {"envs": 5}, 5, 5, ""),
        (WAITS, {"envs": 1}, 1, 0, ""),
        (WAITS, {"envs": 1000}, 1000, 64, ""),
        (WAITS, {"most_envs": 3}, 3, 3, ""),
        (WAITS, {"may_overlap": False}, 2, 0, ""),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {"free_bytes": 1000 * MB}, 4, 4, "218 MB"),
        (EnvCost(0, 0.02, import_bytes=200 * MB), {"free_bytes": 700 * MB, "envs": 9}, 9, 3, ""),
        (EnvCost(1e-5, stall=0.01), {"cores": 4}, 32, 32, "in rare long calls"),
        (EnvCost(1e-5, stall=0.01), {"cores": 1}, 2, 0, ""),
    ],
)
def test_the_choice_follows_from_the_cost(cost, options, envs, processes, words):
    chosen = choose_stepping(cost, **options)
    assert (chosen.envs, chosen.processes) == (envs, processes) and words in chosen.reason
