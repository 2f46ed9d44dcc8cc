"""The rule that turns an env's cost into a number of envs and of processes."""

from rollcast_actor.pool.profiling import EnvCost
from rollcast_actor.pool.sizing import EnvBudget, choose_stepping
from support.cases import cases

MB = 1 << 20
WAITS = EnvCost(compute=1e-4, wait=0.02)


@cases(
    ("cost", "options", "envs", "processes", "words"),
    {
        "cheap": (EnvCost(5e-6), {}, 64, 0, "a step takes 5 µs"),
        "a physics engine": (EnvCost(1e-4), {}, 16, 0, "100 µs"),
        "short wait": (EnvCost(1e-5, wait=1e-4), {}, 16, 0, "110 µs"),
        "at most 10": (EnvCost(1e-5), {"most_envs": 10}, 10, 0, ""),
        "1 ms": (EnvCost(1e-3), {}, 8, 0, "1.0 ms"),
        "slow": (EnvCost(0.05, wait=0.01), {}, 2, 0, "60.0 ms"),
        "vectorized": (EnvCost(0.05), {"vectorized": True}, 16, 0, ""),
        "large": (EnvCost(1e-5, memory_bytes=100 * MB), {}, 4, 0, "an env takes 105 MB"),
        "little free memory": (
            EnvCost(1e-5, memory_bytes=900 * MB),
            {"free_bytes": 1000 * MB},
            1,
            0,
            "944 MB",
        ),
        "large observations": (EnvCost(1e-5, observation_bytes=100_000), {}, 4, 0, "shows 100 KB"),
        "slow to build": (EnvCost(1e-5, build_seconds=2), {}, 4, 0, "2.0 s to build"),
        "waits": (WAITS, {}, 32, 32, "20.1 ms, 100% of it waiting"),
        "large imports": (EnvCost(0, 0.02, import_bytes=200 * MB), {}, 8, 8, "218 MB"),
        "slow to start": (EnvCost(0, 0.02, start_seconds=3), {}, 8, 8, "3.0 s to start"),
        "waits, 5 given": (WAITS, {"envs": 5}, 5, 5, ""),
        "waits, 1 given": (WAITS, {"envs": 1}, 1, 0, ""),
        "waits, 1000 given": (WAITS, {"envs": 1000}, 1000, 64, ""),
        "waits, at most 3": (WAITS, {"most_envs": 3}, 3, 3, ""),
        "waits, no overlap": (WAITS, {"may_overlap": False}, 2, 0, ""),
        "imports fill the memory": (
            EnvCost(0, 0.02, import_bytes=200 * MB),
            {"free_bytes": 1000 * MB},
            4,
            4,
            "218 MB",
        ),
        "imports fill it, 9 given": (
            EnvCost(0, 0.02, import_bytes=200 * MB),
            {"free_bytes": 700 * MB, "envs": 9},
            9,
            3,
            "",
        ),
        "stalls on 4 cores": (
            EnvCost(1e-5, stall=0.01),
            {"cores": 4},
            32,
            32,
            "in rare long calls",
        ),
        "stalls on 1 core": (EnvCost(1e-5, stall=0.01), {"cores": 1}, 2, 0, ""),
    },
)
def test_the_choice_follows_from_the_cost(cost, options, envs, processes, words):
    chosen = choose_stepping(cost, EnvBudget(**options))
    assert (chosen.envs, chosen.processes) == (envs, processes) and words in chosen.reason


def test_a_learner_that_wants_few_envs_gets_more_only_if_they_hide_a_slow_step():
    def envs(cost, **budget):
        return choose_stepping(cost, EnvBudget(enough_envs=4, **budget)).envs

    assert envs(EnvCost(20e-6)) == envs(EnvCost(20e-6), vectorized=True) == envs(EnvCost(1e-3)) == 4
    assert envs(EnvCost(20e-6, wait=0.02)) == 32
    assert envs(EnvCost(1e-3), vectorized=True) == 16
