"""A run's sizes follow its fleet, also where it has several ranks or policies."""

import signal
from pathlib import Path

from rollcast.status import ask
from rollcast_actor.runtime.options import ActorOptions
from support.processes import ENDLESS, UNHURRIED, sets, wait_until
from support.ranks import ALIKE, start_ranks

MATCH = (UNHURRIED, "--steps=1e9", "--env=toy_envs:Match")
SMALL = sets(mixed_envs=True, model__hidden="[8]")


def join(start, learner, envs, step_seconds=0):
    name = f"match{round(step_seconds * 1000)}.py"
    Path(name).write_text(f"import toy_envs\nmake = lambda: toy_envs.Match(0, 1, {step_seconds})")
    return start("actor", "--learner", learner.address, "--env", f"{name}:make", "--envs", envs)


def delivered(leader):
    """The steps of the second rank's actors."""
    address = ask(ActorOptions(leader.address))["ranks"][1]["address"]
    return sum(actor["steps"] for actor in ask(ActorOptions(address))["actors"])


def test_ranks_go_on_without_a_slow_one_and_follow_the_fleet_together(start):
    # So much work that the learner is the limit.
    leader, follower = start_ranks(start, 2, *MATCH, *SMALL, *sets(algo__epochs=16))
    join(start, leader, 16)
    leader.train_on(2)
    join(start, leader, 1, step_seconds=0.02)
    wait_until(lambda: delivered(leader) > 0, "the slow actor's steps")
    before = delivered(leader)
    leader.train_on(10)
    assert delivered(leader) - before < 4 * 1024

    join(start, leader, 512)
    leader.expect(r"For [\d,]+ envs on each rank: batches of [\d,]+ rows in unrolls of 8\b")
    leader.train_on(3)
    leader.signal(signal.SIGTERM)
    output = leader.exits()
    follower.exits()
    assert ALIKE in output and "drifted" not in output


def test_under_a_bound_on_the_lag_a_slow_ranks_steps_are_not_dropped(start):
    sizes = sets(algo="{unroll_length: 8, batch_size: 8, epochs: 1}")
    bound = sets(flow="{max_lag: 4, credit_seconds: 100}")
    leader, _ = start_ranks(start, 2, *MATCH, *SMALL, *sizes, *bound)
    join(start, leader, 1, step_seconds=0.005)
    leader.train_on(2)
    join(start, leader, 1, step_seconds=0.1)
    wait_until(lambda: delivered(leader) > 32, "the slow actor's steps")
    leader.train_on(2)
    assert leader.metric("stale_steps_total") == 0 and leader.metric("peak_lag") <= 4


def test_each_policy_follows_its_own_agents(start):
    crowd = sets(
        env="toy_agents:Crowd",
        model__hidden="[8]",
        policies="{dogs: {agents: 'dog_*', algo: {unroll_length: 20}}}",
    )
    learner = start("learner", *ENDLESS, *crowd)
    start("actor", "--learner", learner.address, "--trust-learner", "--envs", 256)
    learner.expect(r"of the policy default: batches of [\d,]+ rows in unrolls of 8\b")
    learner.expect(r"of the policy dogs: batches of ([2-9]|\d\d),\d+ rows in unrolls of 20\b")
    for name in ("default", "dogs"):
        wait_until(lambda n=name: learner.metric(f"policy_updates_total/{n}") >= 3, name)
    assert learner.metric("stale_steps_total") == learner.metric("actor_refusals_total") == 0
