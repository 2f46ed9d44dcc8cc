"""Several learners on gloo, with real actors. Everything listens on loopback alone."""

import re
import signal
import sys
from pathlib import Path

import numpy as np

from rollcast_learner.storage.finding import find_checkpoint
from support.processes import UNHURRIED, sets, summary_of, wait_until
from support.ranks import ALIKE, RUN, start_ranks


def spread(leader):
    return [rank["actors"] for rank in leader.status()["ranks"]]


def test_two_ranks_under_torchrun_solve_cartpole_and_one_learner_goes_on(start, tmp_path):
    # With these, torchrun opens no port of its own, which it would on every interface.
    meeting = ("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1")
    ranks = start(
        "torchrun",
        *(*meeting, f"--rdzv-endpoint={tmp_path / 'meeting'}", "--nproc-per-node=2", "--no-python"),
        Path(sys.executable).with_name("learner"),
        *RUN,
        "--stop-at=475",
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
    actors = [start("actor", "--learner", ranks.address, "--envs=8") for _ in range(2)]
    output = ranks.exits()
    assert [actor.exits().count("finished") for actor in actors] == [1, 1]
    assert f"All 2 {ALIKE}" in output and "drifted" not in output
    assert re.search(r"Rank 1: Actor 2 .* joined", Path("run/log.txt").read_text())
    summary, (state,) = summary_of("run"), find_checkpoint("run").policies.values()
    assert summary["stop_reason"] == "stop_at" and summary["steps"] > 1024 * summary["updates"]
    # Each batch's rows are its steps, and the last rows of its episodes.
    seen = state.tensors["policy.features.normalizer.count"]
    assert seen % 1024 == 0 and summary["steps"] < seen < 1.05 * summary["steps"]

    start("rollcast", "train", *RUN, "--stop-at=999", f"--updates={summary['updates'] + 2}").exits()
    assert summary["steps"] < summary_of("run")["steps"] <= summary["steps"] + 2048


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

    def saved_rows():
        (state,) = find_checkpoint("run", with_data=True).policies.values()
        return [len(shard["replay/kind"]) for shard in state.data]

    assert len(rows := saved_rows()) == 2 and min(rows) > 256
    ranks = start_ranks(start, 2, f"--updates={summary_of('run')['updates'] + 1}")
    start("actor", "--learner", ranks[0].address)
    assert "Rank 1: The replay goes on with" in ranks[0].exits()
    assert all(now >= then for now, then in zip(saved_rows(), rows, strict=True))
    assert sum(saved_rows()) > sum(rows)
