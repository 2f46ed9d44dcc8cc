"""Several learners on gloo, with real actors. Everything listens on loopback alone."""

import signal

import numpy as np
import pytest

import rollcast
from rollcast_learner.storage.finding import find_checkpoint
from support.cases import cases
from support.paths import EXAMPLES
from support.processes import UNHURRIED, sets, summary_of, wait_until
from support.ranks import ALIKE, RUN, start_ranks
from support.replays import saved_rows


def spread(leader):
    return [rank["actors"] for rank in leader.status()["ranks"]]


def test_a_rank_without_actors_holds_nobody_up_and_a_lost_one_ends_the_rest(start):
    crowd = sets(
        env="toy_agents:Crowd",
        envs=4,
        algo="{unroll_length: 8, batch_size: 64, epochs: 2}",
        policies="{dogs: {agents: 'dog_*'}}",
        curricula="{pay: {parameters: {bonus: [0, 100]}, thresholds: [-1], min_lesson_length: 5}}",
        checkpoint__every_updates=10,
    )
    start("rollcast", "train", *RUN, *crowd, "--updates=2").exits()
    leader, follower = start_ranks(start, 2, UNHURRIED, "--updates=1e9")

    def actor():
        return start("actor", "--learner", leader.address, "--trust-learner")

    first = actor()
    leader.train_on(10)
    assert spread(leader) == [1, 0]
    actor()
    wait_until(lambda: spread(leader) == [1, 1] and leader.metric("actors") == 2, "both actors")
    first.kill()
    before = leader.metrics()
    leader.train_on(12)
    for name in ("steps_total/dogs", "steps_total/default", "episodes_total/dogs"):
        assert leader.metric(f"policy_{name}") > before[f"rollcast_policy_{name}"]
    wait_until(lambda: leader.metric("mean_return") > 100, "the lesson to reach rank 1's actor")

    follower.signal(signal.SIGKILL)
    output = leader.exits(1)
    assert "Another rank of the learner is gone" in output
    assert "Traceback" not in output and "drifted" not in output
    assert all(
        np.isfinite(t).all() for t in find_checkpoint("run").policies["dogs"].tensors.values()
    )


def test_every_ranks_replay_is_saved_and_comes_back(start):
    replay = sets(algo="{name: q, replay: {save: true, warmup: 100, ratio: 0.01}}", envs=4)
    ranks = start_ranks(start, 2, UNHURRIED, *replay, "--steps=1e9")
    start("actor", "--learner", ranks[0].address, "--processes=2")
    wait_until(lambda: spread(ranks[0]) == [1, 1], "both actors")
    ranks[0].train_on(4)
    ranks[1].signal(signal.SIGTERM)
    assert ALIKE in ranks[0].exits() and not ranks[1].exits()

    def rows_of_ranks():
        (state,) = find_checkpoint("run", best=False, with_data=True).policies.values()
        return [saved_rows(shard) for shard in state.data]

    assert len(rows := rows_of_ranks()) == 2 and min(rows) > 256
    ranks = start_ranks(start, 2, f"--updates={summary_of('run')['updates'] + 1}")
    start("actor", "--learner", ranks[0].address)
    assert "Rank 1: The replay goes on with" in ranks[0].exits()
    assert all(now >= then for now, then in zip(rows_of_ranks(), rows, strict=True))
    assert sum(rows_of_ranks()) > sum(rows)


def test_weights_that_the_leaders_callback_loads_reach_every_rank(start):
    twins = sets(
        env="toy_agents:Twins",
        envs=4,
        algo="{unroll_length: 8, batch_size: 64, epochs: 2}",
        policies="{player: {agents: a}, opponent: {agents: b, frozen: true}}",
        callbacks=f"[{{'{EXAMPLES}/past_selves.py:PastSelves': {{every: 4, keep: 1}}}}]",
    )
    leader, follower = start_ranks(start, 2, *twins, "--updates=8")
    start("actor", "--learner", leader.address, "--trust-learner")
    output = leader.exits()
    follower.exits()
    assert ALIKE in output and "drifted" not in output
    player, opponent = (find_checkpoint("run").policies[name] for name in ("player", "opponent"))
    model = [key for key in player.tensors if key.startswith("policy.")]
    assert model and all(np.array_equal(player.tensors[k], opponent.tensors[k]) for k in model)


def test_a_followers_actors_get_the_pool_and_their_results_count_also_after_a_resume(start):
    game = sets(env="toy_games:Higher", envs=16, self_play="{pool: 3}")
    start("rollcast", "train", *RUN, *game, "--updates=5").exits()
    leader, _ = start_ranks(start, 2, UNHURRIED, "--updates=1e9")
    first = start("actor", "--learner", leader.address, "--trust-learner")
    leader.train_on(1)
    start("actor", "--learner", leader.address, "--trust-learner")
    wait_until(lambda: spread(leader) == [1, 1], "both actors")
    first.kill()
    leader.train_on(10)
    games = leader.metric("games_total")
    wait_until(lambda: leader.metric("games_total") > games + 2000, "rank 1's games")
    assert leader.metric("opponents") == 4


@cases("algo", {"bc": "bc", "ppo": "{unroll_length: 8, batch_size: 64, epochs: 1}", "sac": "sac"})
def test_ranks_stay_alike_on_demonstrations(start, algo):
    pytest.importorskip("minari")
    rollcast.evaluate("random", 6, env="CartPole-v1", record="shown")
    gail = "false" if algo == "bc" else "true"
    shown = f"{{path: shown, gail: {gail}, cloning: {{pretrain_steps: 1000}}}}"
    ranks = start_ranks(start, 2, *sets(algo=algo, demonstrations=shown, envs=4), "--updates=40")
    if algo != "bc":
        start("actor", "--learner", ranks[0].address, "--processes=2")
    assert ALIKE in ranks[0].exits() and summary_of("run")["updates"] == 40
