"""An actor measures what its env costs, before training and during it."""

from contextlib import closing

from rollcast_actor.pool.env_pool import EnvPool
from rollcast_actor.pool.profiling import CostMonitor, measure_cost
from rollcast_common.envs.spec import EnvSpec
from support.cases import cases


@cases(
    ("waits", "triggered"),
    {
        "one pause": ([100], False),
        "many short waits": ([1] * 8, True),
        "two long waits": ([30] * 2, True),
    },
)
def test_in_training_repeated_waits_count_and_a_single_pause_does_not(waits, triggered):
    monitor = CostMonitor(1e-5, lambda step: step.wait > 1e-3)
    for seconds, steps in [(0.6, 60_000)] * 9 + [(wait, 64) for wait in waits]:
        monitor.start()
        monitor.stop(seconds, steps)
    assert monitor.triggered == triggered


def test_the_trial_takes_only_actions_that_are_allowed():
    with closing(EnvPool(EnvSpec("timed_envs:Strict"), 1)) as pool:
        (envs,) = pool.batches(1)
        assert measure_cost(envs, seed=0).observation_bytes == 4
        assert envs.episodes.length(0) >= 4
