"""Every actor of a run plays the run's env, however it names it, unless the run allows others."""

import signal
from pathlib import Path

from support.processes import ENDLESS, UNHURRIED, sets, summary_of, wait_until
from support.ranks import start_ranks
from task_envs import SHOP, write_shop

SHOP_AT_100 = ("--env", "shop.py:Shop", *sets(env__kwargs__price=100))


def join(start, learner, env):
    return start("actor", "--learner", learner.address, "--env", env, "--envs", 4)


def returns_of(learner):
    """Stops the run, and gives the returns that each actor had."""
    learner.signal(signal.SIGTERM)
    learner.exits(0)
    returns = {}
    for line in Path("run/episodes.csv").read_text().splitlines()[1:]:
        _, _, _, earned, _, actor, *_ = line.split(",")
        returns.setdefault(int(actor), set()).add(float(earned))
    return returns


def test_the_same_code_gets_the_runs_kwargs_however_it_is_spelt(start):
    write_shop()
    write_shop("windows", "renamed.py", "\ufeff" + SHOP.replace("\n", "\r\n"))
    learner = start("learner", *ENDLESS, *SHOP_AT_100)
    absolute = f"{Path('shop.py').absolute()}:Shop"
    for env in ("./shop.py:Shop", absolute, "shop:Shop", "windows/renamed.py:Shop"):
        learner.wait_for_steps_from(join(start, learner, env))
    learner.train_on()
    assert returns_of(learner) == {actor: {100} for actor in (1, 2, 3, 4)}


def test_another_env_or_another_copy_of_a_file_is_refused(start):
    write_shop()
    write_shop("edited", text=SHOP.replace("- FEE", "* -1"))
    write_shop("dearer", fee=5)
    learner = start("learner", *ENDLESS, *SHOP_AT_100)
    first = join(start, learner, "edited/shop.py:Shop").exits(2)
    assert "Its copy of edited/shop.py differs from the learner's" in first

    learner.wait_for_steps_from(join(start, learner, "shop.py:Shop"))
    helper, other = (join(start, learner, env) for env in ("dearer/shop.py:Shop", "shop.py:Stall"))
    assert "Its copy of tariff.py differs from that of Actor 2" in helper.exits(2)
    assert "Its env is shop.py:Stall, and the run's is shop.py:Shop" in other.exits(2)
    learner.train_on()
    assert returns_of(learner) == {2: {100}}


def test_a_learner_without_the_file_holds_later_actors_to_the_first_ones(start):
    write_shop("one")
    write_shop("two", text=SHOP.replace("- FEE", "* -1"))
    learner = start("learner", *ENDLESS, *SHOP_AT_100)
    first = join(start, learner, "one/shop.py:Shop")
    learner.train_on()
    first.kill()
    assert "two/shop.py differs from that of Actor 1" in join(
        start, learner, "two/shop.py:Shop"
    ).exits(2)


def test_the_actors_of_another_rank_are_held_to_the_same_code(start):
    write_shop("one")
    write_shop("two", fee=5)
    leader, _ = start_ranks(start, 2, UNHURRIED, "--updates=1e9", *SHOP_AT_100)
    join(start, leader, "one/shop.py:Shop")
    leader.train_on()
    said = join(start, leader, "two/shop.py:Shop").exits(2)
    assert "Its copy of tariff.py differs from that of rank 0's actors" in said
    leader.expect("Rank 1: .*tariff.py differs")


def test_mixed_envs_train_together_and_have_their_returns_kept_apart(start):
    write_shop()
    write_shop("dearer", fee=5)
    learner = start("learner", *ENDLESS, *SHOP_AT_100, *sets(mixed_envs="true"))
    for env in ("shop.py:Shop", "shop.py:Stall", "dearer/shop.py:Shop"):
        learner.wait_for_steps_from(join(start, learner, env))

    def apart():
        return {k.partition("@")[0]: v for k, v in learner.metrics().items() if "/return/" in k}

    wait_until(lambda: len(apart()) == 2)
    assert apart() == {
        "rollcast_custom/return/shop.py:Stall": -7,
        "rollcast_custom/return/dearer/shop.py:Shop": 95,
    }
    assert returns_of(learner) == {1: {100}}
    assert summary_of("run")["mean_return"] == 100
